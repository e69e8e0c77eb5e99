package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// Handover is what an instance reads as it gets the lock of the node, and with it the right to offer GPUs.
type Handover struct {
	// Assignments is what the last holder of the lock had in service, if it has left word.
	Assignments []rules.Assignment
	// Holds is from the kubelet's records alone.
	Holds rules.Holds
}

// ruleState follows each GPU from what is in service to what the rules want.
type ruleState struct {
	set rules.Set
	// offers is set while this instance holds the lock.
	offers      bool
	assignments []rules.Assignment
	holds       rules.Holds
	// The last holder of the lock may have cut a GPU until it left. So isCurrent is set only once a pass has counted
	// that began under our own lock, and passIsCurrent while the running pass is such a one.
	isCurrent, passIsCurrent bool
	// cutting holds the GPUs whose MIG devices the running pass changes. cutAt is when the last such pass started.
	cutting []string
	cutAt   time.Time
	// failures is by UUID. A GPU with one is not cut again, and serves as it is.
	failures map[string]failure
}

type failure struct {
	rules.Failure
	at time.Time
}

// takeOver takes nil for an instance that does not hold the lock.
func (r *ruleState) takeOver(handover *Handover, now time.Time) {
	wasOffering := r.offers
	r.offers = handover != nil
	if handover == nil || wasOffering {
		return
	}
	r.isCurrent = false
	r.passIsCurrent = false
	r.holds = handover.Holds
	r.assignments = nil
	for _, a := range handover.Assignments {
		r.assignments = append(r.assignments, a.TakeOver(now))
	}
}

// noteHolds also forgets each failure that may have passed, so that its change is tried again.
func (r *ruleState) noteHolds(holds rules.Holds, retryAfter time.Duration) {
	r.holds = r.holds.Then(holds)
	r.failures = maps.Clone(r.failures)
	maps.DeleteFunc(r.failures, func(_ string, f failure) bool { return f.MayPass && holds.ReadAt.Sub(f.at) >= retryAfter })
}

// startPass returns the GPUs that the pass is to cut. It takes the same snapshot as assign.
func (r *ruleState) startPass(s *snapshot.Snapshot, now time.Time) []string {
	r.passIsCurrent = r.offers
	r.cutting = r.readyToCut(s)
	if r.cutting != nil {
		r.cutAt = now
	}
	return r.cutting
}

// countPass takes the result of a pass that counts.
func (r *ruleState) countPass(pass PassEnded, now time.Time) {
	r.isCurrent = r.passIsCurrent
	failures := map[string]failure{}
	// Without the driver, nothing is known of a failure's cause.
	if len(pass.Snapshot.GPUs) > 0 {
		maps.Copy(failures, r.failures)
	}
	for uuid, reported := range pass.MIGFailures {
		failures[uuid] = failure{Failure: reported, at: now}
	}
	r.failures = failures
}

// assign takes the snapshot before any rule has been applied to it. While that lists no GPU, the assignments stay.
func (r *ruleState) assign(s *snapshot.Snapshot, owner bool, now time.Time) {
	if s == nil || len(s.GPUs) == 0 {
		return
	}
	var assignments []rules.Assignment
	for _, gpu := range s.GPUs {
		a := r.next(s, gpu, owner, now)
		hasRules := a.Settings.Offer != "" || len(a.Sources) > 0
		if gpu.UUID != "" && hasRules {
			assignments = append(assignments, a)
		}
	}
	r.assignments = assignments
}

func (r *ruleState) next(s *snapshot.Snapshot, gpu discovery.GPU, owner bool, now time.Time) rules.Assignment {
	wanted := r.wanted(s, gpu)
	isExcluded := r.set.Excludes(gpu.UUID, gpu.BusID)
	if isExcluded || !r.offers {
		if wanted.ChangesMIG {
			wanted.Phase = rules.Pending
		}
		return wanted
	}

	change := rules.Change{GPU: snapshot.ForRules(gpu), Wanted: wanted, Holds: r.holds}
	i := slices.IndexFunc(r.assignments, func(a rules.Assignment) bool { return a.GPU == gpu.UUID })
	if i >= 0 {
		change.Last = r.assignments[i]
	}
	// A GPU that does not answer may no longer give its model or its MIG devices. To keep it from pods needs neither.
	isHealthy := gpu.State() == discovery.Healthy
	hasFacts := r.isCurrent && (isHealthy || wanted.Settings.Offer == rules.None)
	switch {
	case i < 0:
	case slices.Contains(r.cutting, gpu.UUID):
		return change.Last
	case !hasFacts && gpu.HasFault():
		return change.Last.Suspend()
	case !hasFacts:
		return change.Last
	}
	change.Stalled = !r.isCurrent || !isHealthy || (wanted.ChangesMIG && !owner)
	return change.Next(now)
}

func (r *ruleState) wanted(s *snapshot.Snapshot, gpu discovery.GPU) rules.Assignment {
	described := snapshot.ForRules(gpu)
	wanted := r.set.Assign(described)
	check := s.RuleChecks[gpu.UUID]
	isAsWanted := described.HasProfiles(wanted.Settings.MIG) && !check.MIGModePending && !check.MIGHalfMade
	if wanted.Settings.MIG == nil || isAsWanted || check.MIGImpossible != "" {
		return wanted
	}
	if failed, hasFailed := r.failures[gpu.UUID]; hasFailed {
		wanted.Failure = &failed.Failure
	} else {
		wanted.ChangesMIG = true
	}
	return wanted
}

// readyToCut returns the GPUs whose MIG devices a pass may change now. It takes the same snapshot as assign.
func (r *ruleState) readyToCut(s *snapshot.Snapshot) (uuids []string) {
	if s == nil || !r.offers {
		return nil
	}
	for _, a := range r.assignments {
		isHealthy := slices.ContainsFunc(s.GPUs, func(gpu discovery.GPU) bool { return gpu.UUID == a.GPU && gpu.State() == discovery.Healthy })
		if a.Phase == rules.Changing && isHealthy {
			uuids = append(uuids, a.GPU)
		}
	}
	return uuids
}
