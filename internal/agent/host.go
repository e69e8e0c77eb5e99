package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/dirwatch"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	pollEvery = 10 * time.Second
	// pollUnsettledEvery is for a node that waits for its driver or has a failed GPU. A reload of the module must not slip between two polls there.
	pollUnsettledEvery = time.Second
)

// hostPoller is the one timer for what gives no events: proc, sys, dev, containerd's config and the driver's own files.
type hostPoller struct {
	poll     func(context.Context, *snapshot.Snapshot) reconcile.HostPolled
	interval time.Duration
	snapshot latest.Reader[*snapshot.Snapshot]
	events   eventQueue
}

func (p hostPoller) run(ctx context.Context, beat func()) error {
	for ctx.Err() == nil {
		beat()
		s, changed := p.snapshot.Watch()
		p.events.send(ctx, p.poll(ctx, s))
		wait := pollEvery
		if s != nil && !s.Settled() && !s.NoCard() {
			wait = pollUnsettledEvery
		}
		sleep(ctx, min(wait, p.interval), changed)
	}
	return nil
}

var errDetached = errors.New("the state folder was deleted, and this container's mount with it; ending, so that the next container gets a new one")

// storeWatcher tells the reconciler of damage to the state folder.
type storeWatcher struct {
	preparer *prepare.Preparer
	snapshot latest.Reader[*snapshot.Snapshot]
	events   eventQueue
}

func (w storeWatcher) run(ctx context.Context, beat func()) error {
	store := w.preparer.Store
	watcher := dirwatch.New(ctx)
	for ctx.Err() == nil {
		s, snapshotChanged := w.snapshot.Watch()
		var folderChanged <-chan struct{}
		if generation := generationOf(s); generation != nil {
			folderChanged = watcher.Watch(store.Folders(generation))
		}
		if store.Detached() {
			return errDetached
		}
		if w.preparer.Damaged(s) {
			w.events.send(ctx, reconcile.FilesDamaged{})
		}
		awaitEither(ctx, beat, snapshotChanged, folderChanged)
	}
	return nil
}

// awaitEither keeps beating until one of the channels fires, or ctx ends.
func awaitEither(ctx context.Context, beat func(), a, b <-chan struct{}) {
	for {
		beat()
		select {
		case <-idle.After(beatEvery):
			continue
		case <-ctx.Done():
		case <-a:
		case <-b:
		}
		return
	}
}
