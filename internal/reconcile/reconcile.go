// Package reconcile decides what the node's snapshot is, and when the host must be looked at again.
//
// Step is all of it. It does no I/O and reads no clock, so any order of events can be tested as a table.
package reconcile

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	// retryEvery is the time between passes while the driver is unusable, and after a pass that was inconclusive.
	retryEvery = 8 * time.Second
	// recheckEvery is the time between passes while a GPU has failed.
	recheckEvery = 30 * time.Second
	// xidPassEvery is the least time between passes for Xids, because any pod can cause those.
	xidPassEvery = 5 * time.Second
	// damagePassEvery is the least time between passes for damage, in case a pass cannot repair it.
	damagePassEvery = 2 * time.Second
	// maxRecentXids bounds what a flood of errors costs. One that needs an action always finds room.
	maxRecentXids = 256
)

// InconclusiveWarning is the line of the log for a pass that does not count.
const InconclusiveWarning = "NVML did not answer; the GPUs stay in service unless it fails again"

// Start is what an instance knows before its first pass.
type Start struct {
	// Interval is the time between passes while all is well.
	Interval time.Duration
	Owner    bool
	// Inherited is the usable snapshot that an earlier instance left, or nil. It serves until a pass of our own counts.
	Inherited *snapshot.Snapshot
	// Xids holds the errors that earlier instances have seen.
	Xids  snapshot.Xids
	Rules rules.Set
	// Handover is nil if the instance does not hold the lock.
	Handover *Handover
}

// State is all that the reconciler remembers. It is a value: Step changes nothing that an older one refers to.
type State struct {
	// Snapshot is what the node can give: unassigned, with the rules applied. It is nil while nothing is known.
	Snapshot *snapshot.Snapshot
	// Xids holds the errors that no pass has shown to be over.
	Xids snapshot.Xids

	interval time.Duration
	owner    bool

	// found is the result of the last pass that counted.
	found *snapshot.Snapshot
	// unassigned is found, with the Xids and a reset applied.
	unassigned *snapshot.Snapshot
	// fingerprint is the host's from before the last pass, whether that counted or not.
	fingerprint string
	// inconclusive is set if NVML hung or crashed in the last pass.
	inconclusive bool

	// passRunning is set while a pass runs. passOutdated is set if the module has gone since it started.
	passRunning, passOutdated bool
	// startedAt is when the last pass started.
	startedAt time.Time
	// nextPass is when a pass is due. It is the zero time while one runs and nothing has called for another.
	nextPass time.Time
	// mustAskNVML is set if the next pass may not reuse an answer. askedAt is when the last such pass started.
	mustAskNVML bool
	askedAt     time.Time
	// recentXids holds each error that has come since the last pass started, and which that pass therefore cannot clear.
	recentXids []XidLogged

	reset reset
	rules ruleState
}

// Actions is what the caller of Step must do next, besides publishing State.Snapshot if that is a new one.
type Actions struct {
	// Pass, unless it is nil, is to be started. Its result must come back as PassEnded.
	Pass *Pass
	// WakeAt is when to send Timer. It is the zero time while a pass runs.
	WakeAt time.Time
	// LogXid is set if the event was an error that is worth a line in the log.
	LogXid bool
	// LogInconclusive is set if a pass did not count, because NVML did not answer.
	LogInconclusive bool
}

// Pass says how to look at the host.
type Pass struct {
	// Owner lets the pass replace the hook and the driver root.
	Owner bool
	// Previous is the result of the last pass that counted, or nil.
	Previous *snapshot.Snapshot
	// AskNVML forbids the reuse of the answer in Previous.
	AskNVML bool
	// ChangeMIG holds the UUIDs of the GPUs that are withdrawn and free, and are to get the profiles of their rules.
	ChangeMIG []string
}

// New returns the first state. Its first Timer starts a pass.
func New(start Start, now time.Time) State {
	s := State{
		Xids:     start.Xids,
		interval: start.Interval,
		owner:    start.Owner,
		found:    start.Inherited,
		nextPass: now,
		rules:    ruleState{set: start.Rules},
	}
	s.rules.takeOver(start.Handover, now)
	s.updateSnapshot(State{}, now)
	return s
}

// Step returns the state after an event, and what to do about it.
func Step(old State, event Event, now time.Time) (State, Actions) {
	s := old
	var actions Actions
	switch event := event.(type) {
	case PassEnded:
		actions.LogInconclusive = s.endPass(event, now)
	case HostPolled:
		s.compareHost(event, now)
	case XidLogged:
		actions.LogXid = s.noteXid(event, now)
	case XidsLost:
		s.askNVMLSoon(now)
	case FilesDamaged:
		s.passBy(s.startedAt.Add(damagePassEvery))
	case OwnerChanged:
		s.owner = event.Owner
		s.rules.takeOver(event.Handover, now)
		// The last owner may have found a fault since our last answer.
		s.mustAskNVML = s.mustAskNVML || event.Owner
		s.passBy(now)
	case HoldsRead:
		s.rules.noteHolds(event.Holds, s.interval)
	case ResetBegan:
		s.reset = reset{busID: event.BusID, phase: resetAsked, passesWaitUntil: now.Add(ResetWithin)}
	case ResetEnded:
		s.endReset(event, now)
	}
	if !s.passRunning {
		s.reset.advance(resetAsked, resetRunning)
	}
	s.updateSnapshot(old, now)
	if !s.passRunning && len(s.rules.readyToCut(s.unassigned)) > 0 {
		// A pass can fail before it gets to the change, and must then not be repeated at once.
		s.passBy(now.Add(max(0, retryEvery-now.Sub(s.rules.cutAt))))
	}
	switch {
	case s.passRunning:
	case now.Before(s.reset.passesWaitUntil):
		actions.WakeAt = s.reset.passesWaitUntil
	case now.Before(s.nextPass):
		actions.WakeAt = s.nextPass
	default:
		actions.Pass = s.startPass(now)
	}
	return s, actions
}

// updateSnapshot makes a new snapshot only if it would differ from that of the old state.
func (s *State) updateSnapshot(old State, now time.Time) {
	gpusChanged := !maps.Equal(s.Xids, old.Xids) || s.reset.withdrawn() != old.reset.withdrawn()
	if s.found != old.found || gpusChanged {
		s.unassigned = s.found.WithXids(s.Xids).WithReset(s.reset.withdrawn())
	}
	s.rules.assign(s.unassigned, s.owner, now)
	rulesChanged := s.rules.offers != old.rules.offers || !reflect.DeepEqual(s.rules.assignments, old.rules.assignments)
	if s.unassigned != old.unassigned || rulesChanged {
		s.Snapshot = s.unassigned.WithAssignments(s.rules.assignments, !s.rules.offers)
	}
}

// passBy has a pass start at that time or before. If one is running, the next starts once it has ended.
func (s *State) passBy(due time.Time) {
	if s.nextPass.IsZero() || due.Before(s.nextPass) {
		s.nextPass = due
	}
}

func (s *State) askNVMLSoon(now time.Time) {
	s.mustAskNVML = true
	s.passBy(now.Add(max(0, xidPassEvery-now.Sub(s.askedAt))))
}

func (s *State) startPass(now time.Time) *Pass {
	pass := &Pass{Owner: s.owner, Previous: s.found, AskNVML: s.mustAskNVML || len(s.Xids) > 0}
	pass.ChangeMIG = s.rules.startPass(s.unassigned, now)
	pass.AskNVML = pass.AskNVML || pass.ChangeMIG != nil
	if pass.AskNVML {
		s.askedAt = now
	}
	s.reset.advance(resetOver, resetChecking)
	s.startedAt = now
	s.passRunning = true
	s.passOutdated = false
	s.nextPass = time.Time{}
	s.mustAskNVML = false
	s.recentXids = nil
	return pass
}

// endPass takes the result of a pass. It reports whether it set the result aside as inconclusive.
func (s *State) endPass(pass PassEnded, now time.Time) (setAside bool) {
	s.passRunning = false
	s.rules.cutting = nil
	s.fingerprint = pass.Fingerprint
	if s.passOutdated {
		return false
	}

	// Not knowing is not failing: one bad GPU can hang or crash a pass, and that alone must not take the others away.
	isRepeat := s.inconclusive
	s.inconclusive = pass.Snapshot.Inconclusive()
	if s.inconclusive && !isRepeat && s.found.Usable() {
		s.mustAskNVML = true
		s.passBy(now.Add(min(retryEvery, s.interval)))
		return true
	}

	// Nobody has read the kernel's log since another process got this answer. It serves while NVML is asked again.
	if pass.ReusedAnswer && s.found.Inherited {
		s.askNVMLSoon(now)
	}
	if s.reset.phase == resetChecking {
		s.reset = reset{}
	}
	s.found = pass.Snapshot
	s.rules.countPass(pass, now)
	s.Xids = s.Xids.After(pass.Snapshot)
	for _, recent := range s.recentXids {
		s.Xids = s.Xids.With(recent.BusID, recent.Xid)
	}
	s.passBy(now.Add(s.timeToNextPass(now)))
	return false
}

func (s *State) timeToNextPass(now time.Time) time.Duration {
	current := s.found.WithXids(s.Xids)
	interval := s.interval
	switch {
	case current.NoCard():
		return interval
	case current.Waiting():
		return min(retryEvery, interval)
	case current.HasGPU(discovery.Failed):
		interval = min(recheckEvery, interval)
	}
	// An answer that was reused has aged already.
	age := max(0, now.Sub(current.AskedAt))
	return max(0, interval-age)
}

// compareHost withdraws the driver as soon as its module goes. Any other change waits for a pass.
func (s *State) compareHost(host HostPolled, now time.Time) {
	hasGPUs := s.found != nil && len(s.found.GPUs) > 0
	switch {
	case hasGPUs && host.DriverVersion != s.found.DriverVersion:
		s.found = &snapshot.Snapshot{
			Kernel:   s.found.Kernel,
			Cards:    s.found.Cards,
			Findings: diagnose.Findings{diagnose.ModuleUnloaded.With(s.found.DriverVersion)},
		}
		// If another module is there already, an error may be that one's.
		if host.DriverVersion == "" {
			s.Xids = s.Xids.After(s.found)
		}
		s.passOutdated = true
		s.passBy(now)
	case s.passRunning:
		// The first poll after the pass will show whether that has seen the host as it is.
	case host.Fingerprint != s.fingerprint:
		s.passBy(now)
	}
}

// noteXid applies an error at once, whatever a pass is doing. It reports whether the error is news.
func (s *State) noteXid(event XidLogged, now time.Time) (isNews bool) {
	s.Xids = s.Xids.With(event.BusID, event.Xid)
	s.askNVMLSoon(now)
	hasRoom := len(s.recentXids) < maxRecentXids || event.Xid.Action() != ""
	if !hasRoom || slices.Contains(s.recentXids, event) {
		return false
	}
	s.recentXids = append(slices.Clip(s.recentXids), event)
	return true
}
