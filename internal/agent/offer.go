package agent

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	// recheckOfferEvery is for a kubelet's folder that cannot be written yet.
	recheckOfferEvery = 8 * time.Second
	// handOverWithin is how long an instance that is ending keeps its registration for its successor's sake.
	handOverWithin = 3 * time.Second
	handOverPoll   = 5 * time.Millisecond
)

// offerer runs the built-in device plugin while this instance holds the lock of the node.
// The kubelet gives out the GPUs of one plugin a resource, and before 1.37 the end of either of two drops both.
type offerer struct {
	// plugin is nil without --device-plugin. Every method but run allows for that.
	plugin *deviceplugin.Plugin
	// needsCDI is set if the plugin or the built-in DRA driver runs. A spec that containerd cannot read stops both.
	needsCDI bool
	dir      rundir.Dir
	presence *rundir.Presence
	snapshot latest.Reader[*snapshot.Snapshot]
	role     latest.Reader[rundir.Role]
	report   reportFunc

	// blocker is why containerd could not serve a container of the plugin, or nil.
	blocker latest.Value[*diagnose.Finding]

	// mu guards the two inputs of the offer, which come from the reconciler and from the publisher.
	mu          sync.Mutex
	last        *snapshot.Snapshot
	copyFailure *diagnose.Finding
}

func (o *offerer) run(ctx context.Context, beat func()) error {
	o.plugin.OnRegistered = func() { o.presence.SetSuccessor(false) }
	for ctx.Err() == nil {
		beat()
		role, roleChanged := o.role.Watch()
		s, snapshotChanged := o.snapshot.Watch()
		canOffer := o.check() == nil
		o.presence.SetSuccessor(canOffer)
		hasTakenOver := role != rundir.Standby && s != nil && !s.Standby
		if hasTakenOver && canOffer {
			o.runUntilStandby(ctx, beat)
			// At the end of the process, leave takes over.
			if ctx.Err() == nil {
				o.plugin.Leave(ctx)
			}
			continue
		}
		select {
		case <-ctx.Done():
		case <-roleChanged:
		case <-snapshotChanged:
		case <-time.After(recheckOfferEvery):
		}
	}
	return nil
}

func (o *offerer) runUntilStandby(ctx context.Context, beat func()) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		for ctx.Err() == nil {
			role, changed := o.role.Watch()
			if role == rundir.Standby {
				return
			}
			sleep(ctx, time.Hour, changed)
		}
	}()
	o.plugin.Run(ctx, beat)
}

// leave is for after the loops, when the instance has written its last file.
// If a successor waits, it gets the lock and registers while our registration still stands.
func (o *offerer) leave(ctx context.Context) {
	if o.plugin == nil {
		return
	}
	if o.plugin.Registered() == nil && o.presence.Others(rundir.Successor) {
		o.presence.Leave()
		if o.awaitSuccessor(ctx) {
			o.plugin.GiveWay()
			return
		}
	}
	o.plugin.Leave(ctx)
}

// awaitSuccessor reports whether the successor has registered in time. One that has ended lowers its flag too, but holds no lock.
func (o *offerer) awaitSuccessor(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, handOverWithin)
	defer cancel()
	for o.dir.Any(rundir.Successor) && ctx.Err() == nil {
		sleep(ctx, handOverPoll, nil)
	}
	return ctx.Err() == nil && o.dir.HasOwner()
}

func (o *offerer) update(s *snapshot.Snapshot) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last = s
	o.apply()
}

func (o *offerer) setCopyFailure(failure *diagnose.Finding) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if (failure == nil) != (o.copyFailure == nil) {
		o.copyFailure = failure
		o.apply()
	}
}

// apply offers no GPU whose spec containerd cannot read. A pod would take it, and then wait for ever or start without it.
func (o *offerer) apply() {
	s := o.last
	if !o.needsCDI || s == nil {
		return
	}
	blockers := s.OfferBlockers()
	blocker := cmp.Or(blockers.Blocker(), o.copyFailure)
	o.blocker.Set(blocker)
	o.report(blockers...)
	if o.plugin == nil {
		return
	}
	offered := deviceplugin.Snapshot{Spec: s.ForPlugin().Spec, GPUs: s.GPUs, Assignments: s.Assignments, Links: s.Links}
	offered.Standby = s.Standby
	offered.MayBeEmpty = s.Usable() && s.MayOfferNoLimit()
	if blocker != nil {
		offered.Spec = nil
	}
	o.plugin.Update(offered)
}

// blockedError is an error that is already a finding.
type blockedError struct{ finding diagnose.Finding }

func (e blockedError) Error() string { return e.finding.String() }

func isBlocked(err error) bool { return errors.As(err, &blockedError{}) }

// check says why the plugin could not offer the GPUs if this instance held the lock.
func (o *offerer) check() error {
	if blocker := o.blocker.Get(); blocker != nil {
		return blockedError{*blocker}
	}
	if o.plugin == nil {
		return nil
	}
	return o.plugin.Check()
}

// checkRegistered returns nil if the plugin offers the GPUs, or only waits for the lock.
func (o *offerer) checkRegistered() error {
	if o.plugin == nil || o.role.Get() == rundir.Standby {
		return o.check()
	}
	return cmp.Or(o.check(), o.plugin.Registered())
}

// registerAgain is for a kubelet that has no GPU, although the plugin believes itself registered.
func (o *offerer) registerAgain() {
	if o.plugin != nil && o.plugin.Registered() == nil {
		o.plugin.RegisterAgain()
	}
}
