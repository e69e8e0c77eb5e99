package agent

import (
	"context"
	"maps"
	"runtime/debug"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// eventQueue takes events to the reconciler. It has no buffer to overflow: the reconciler waits for nothing, so a sender hardly waits.
type eventQueue chan reconcile.Event

func (q eventQueue) send(ctx context.Context, event reconcile.Event) {
	select {
	case q <- event:
	case <-ctx.Done():
	}
}

// reconciler feeds reconcile.Step with events and the time, and does what that says.
type reconciler struct {
	log    logrus.FieldLogger
	start  reconcile.Start
	events <-chan reconcile.Event

	// passes has room for one, and only one pass is ever asked for at a time.
	passes chan<- reconcile.Pass
	xids   *latest.Value[snapshot.Xids]
	// publish gets each new snapshot, and must not block.
	publish func(*snapshot.Snapshot)
}

func (r *reconciler) run(ctx context.Context, beat func()) error {
	state := reconcile.New(r.start, time.Now())
	var published *snapshot.Snapshot
	defer func() { generationOf(published).Release() }()

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		// The host poller's events keep this beating.
		beat()
		var event reconcile.Event
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C:
			event = reconcile.Timer{}
		case event = <-r.events:
		}

		var actions reconcile.Actions
		state, actions = reconcile.Step(state, event, time.Now())
		r.logEvent(event, actions)
		if !maps.Equal(state.Xids, r.xids.Get()) {
			r.xids.Set(state.Xids)
		}
		if state.Snapshot != published {
			r.publish(state.Snapshot)
			state.Snapshot.LogChanges(r.log, published)
		}
		releaseUnless(state.Snapshot, published)
		if ended, isPass := event.(reconcile.PassEnded); isPass {
			releaseUnless(state.Snapshot, ended.Snapshot)
		}
		published = state.Snapshot

		if actions.Pass != nil {
			r.passes <- *actions.Pass
		}
		if !actions.WakeAt.IsZero() {
			timer.Reset(time.Until(actions.WakeAt))
		}
	}
}

func (r *reconciler) logEvent(event reconcile.Event, actions reconcile.Actions) {
	if actions.LogInconclusive {
		r.log.Warn(reconcile.InconclusiveWarning)
	}
	if logged, isXid := event.(reconcile.XidLogged); isXid && actions.LogXid {
		r.log.WithFields(logrus.Fields{
			"pci":       logged.BusID,
			"xid":       int(logged.Xid),
			"meaning":   logged.Xid.Meaning(),
			"byProgram": logged.Xid.ByProgram(),
		}).Warn("the kernel reports an error of a GPU")
	}
}

// releaseUnless ends a snapshot's hold on its generation, unless the one in service has that same hold.
func releaseUnless(inService, s *snapshot.Snapshot) {
	if generationOf(s) != generationOf(inService) {
		generationOf(s).Release()
	}
}

func generationOf(s *snapshot.Snapshot) *stage.Generation {
	if s == nil {
		return nil
	}
	return s.Generation
}

// passWithin is how long a pass may wait for the disk, besides NVML's deadlines: for a gigabyte of ours, and one of another instance's.
const passWithin = 15 * time.Minute

// passRunner does the slow work beside the reconciler.
type passRunner struct {
	preparer *prepare.Preparer
	passes   <-chan reconcile.Pass
	events   eventQueue
}

func (r passRunner) run(ctx context.Context, beat func()) error {
	// Only at the start: loading them again would get in the way of whoever is changing the driver.
	r.preparer.LoadModules(ctx)
	for {
		beat()
		select {
		case <-ctx.Done():
			return nil
		case <-idle.After(beatEvery):
		case pass := <-r.passes:
			ended := r.preparer.Prepare(ctx, pass)
			// A pass that was interrupted would pass for one that has failed.
			if ctx.Err() == nil {
				r.events.send(ctx, ended)
				debug.FreeOSMemory()
			}
		}
	}
}
