package holders

import (
	"cmp"
	"slices"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// Purposes says what each of the Devices is for. It returns nil where that is only what the exclusions and the device plugin's config say.
func Purposes(s *snapshot.Snapshot) (purposes report.Purposes) {
	if !slices.ContainsFunc(s.Assignments, isWorthShowing) {
		return nil
	}
	for _, d := range Devices(s.GPUs) {
		gpu := cmp.Or(d.Parent, d.UUID)
		if a := s.AssignmentOf(gpu); a.GPU != "" {
			purposes = append(purposes, report.NewPurpose(d, a, s.RuleChecks[gpu]))
		}
	}
	return purposes
}

func isWorthShowing(a rules.Assignment) bool {
	return a.Sources.AnyFromFile() || a.Phase == rules.Pending || a.Settings.Offer == rules.Claim
}
