package snapshot

import (
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// ForRules returns what rules need to know of a GPU.
func ForRules(gpu discovery.GPU) rules.GPU {
	described := rules.GPU{UUID: gpu.UUID, PCI: gpu.BusID, Model: gpu.Name, MIGMode: gpu.MIGMode}
	for _, mig := range gpu.MIG {
		described.MIG = append(described.MIG, rules.MIGDevice{UUID: mig.UUID, Profile: mig.Profile})
	}
	return described
}

// AssignmentOf returns the zero value for a GPU that has none.
func (s *Snapshot) AssignmentOf(uuid string) rules.Assignment {
	if i := slices.IndexFunc(s.Assignments, func(a rules.Assignment) bool { return a.GPU == uuid }); i >= 0 {
		return s.Assignments[i]
	}
	return rules.Assignment{}
}

// AwaitsHolders reports whether a change of rules depends on who holds a GPU.
func (s *Snapshot) AwaitsHolders() bool {
	return s != nil && !s.Standby && slices.ContainsFunc(s.Assignments, rules.Assignment.AwaitsHolders)
}

// MayOfferNoLimit reports whether the rules explain a device plugin that has nothing to offer:
// each healthy GPU is for claims, for nobody, or on its way to a new rule.
func (s *Snapshot) MayOfferNoLimit() bool {
	return len(s.Assignments) > 0 && !slices.ContainsFunc(s.GPUs, func(gpu discovery.GPU) bool {
		a := s.AssignmentOf(gpu.UUID)
		isForOthers := a.Settings.Offer == rules.Claim || a.Settings.Offer == rules.None
		return gpu.State() == discovery.Healthy && !isForOthers && a.Phase == rules.Applied
	})
}

// WithAssignments returns a copy that says what each GPU is for. Its spec lacks those that the rules withhold, and its findings say what waits or has failed.
//
// A standby has only what its rules want. It withholds nothing, because its refusal would fail a container that the owner serves.
func (s *Snapshot) WithAssignments(assignments []rules.Assignment, standby bool) *Snapshot {
	if s == nil || len(assignments)+len(s.Assignments) == 0 {
		return s
	}
	next := new(*s)
	next.Assignments = assignments
	next.Standby = standby
	next.Findings = s.Findings.Without(diagnose.RulePending.Code, diagnose.MIGImpossible.Code, diagnose.MIGOfferedWhole.Code)
	gpus := slices.Clone(s.GPUs)
	withheldAny := false
	for i, gpu := range gpus {
		a := next.AssignmentOf(gpu.UUID)
		// Only offer: none makes a fault of no concern.
		faultMustShow := gpu.HasFault() && a.Settings.Offer != rules.None
		if !standby && a.Withholds() && gpu.State() != discovery.Withheld && !faultMustShow {
			gpus[i].SetState(discovery.Withheld, whyWithheld(a))
			withheldAny = true
		}
	}
	if withheldAny {
		next = next.WithGPUs(gpus)
	}
	next.addRuleFindings()
	return next
}

func whyWithheld(a rules.Assignment) string {
	if a.IsBeingCut() {
		return "its MIG devices are being changed"
	}
	return a.Sources["offer"] + " has offer: none"
}

func (s *Snapshot) addRuleFindings() {
	var beingCut, others diagnose.Findings
	for _, gpu := range s.GPUs {
		a := s.AssignmentOf(gpu.UUID)
		others = append(others, explainRules(gpu, a, s.RuleChecks[gpu.UUID])...)
		if !a.IsBeingCut() || gpu.HasFault() {
			continue
		}
		finding := diagnose.RuleApplying.With(gpu, a.Sources["mig"])
		if s.Usable() {
			finding = finding.AsWarning()
		}
		beingCut = append(beingCut, finding)
	}
	// A node whose last GPU is being cut is not one without GPUs.
	if len(beingCut) > 0 {
		s.Findings = s.Findings.Without(diagnose.AllExcluded.Code)
	}
	s.Findings = slices.Concat(s.Findings, beingCut, others)
}

func explainRules(gpu discovery.GPU, a rules.Assignment, check rules.Check) (findings diagnose.Findings) {
	switch {
	case a.Phase != rules.Pending:
	case a.HoldersError != "":
		findings = append(findings, diagnose.RuleAwaitsKubelet.With(gpu, a.HoldersError))
	case len(a.Holders) > 0:
		findings = append(findings, diagnose.RulePending.With(gpu, a.Holders))
	}
	switch {
	case a.Settings.MIG == nil:
	case check.MIGImpossible != "":
		findings = append(findings, diagnose.MIGImpossible.With(gpu, a.Sources["mig"], check.MIGImpossible))
	case a.Failure != nil:
		findings = append(findings, diagnose.MIGChangeFailed.With(gpu, a.Sources["mig"], a.Failure.Reason, a.Failure.Fix))
	}
	isOfferedWhole := slices.ContainsFunc(a.Offers, func(offer rules.Offer) bool { return offer.UUID == gpu.UUID })
	if gpu.MIGMode && isOfferedWhole && a.Phase == rules.Applied {
		findings = append(findings, diagnose.MIGOfferedWhole.With(gpu))
	}
	if a.Settings.PowerLimitWatts != 0 && check.PowerFailure != "" {
		findings = append(findings, diagnose.PowerLimitFailed.With(gpu, a.Sources["powerLimitWatts"], check.PowerFailure))
	}
	return findings
}
