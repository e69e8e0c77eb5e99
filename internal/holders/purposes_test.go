package holders

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// underRules returns a node of five GPUs, of which the last is excluded, and whose device plugin's config shares each GPU in two.
func underRules(text string) *snapshot.Snapshot {
	s := &snapshot.Snapshot{GPUs: []discovery.GPU{
		{Index: 0, UUID: "GPU-a", Name: "T4"},
		{Index: 1, UUID: "GPU-b", Name: "A100", MIGMode: true, MIG: []discovery.MIGDevice{{UUID: "MIG-b", Profile: "7g.80gb"}}},
		{Index: 2, UUID: "GPU-c", Name: "L4"},
		{Index: 3, UUID: "GPU-d", Name: "L40"},
		{Index: 4, UUID: "GPU-e", Name: "T4"},
	}}
	set := rules.Set{Default: rules.Limit, Rules: rules.Exclusions([]string{"gpu-e"})}
	set.Rules = append(set.Rules, tools.Must(rules.Parse([]byte(text))).Rules...)
	set.Rules = append(set.Rules, rules.Rule{Source: "the config", ForResource: rules.GPUResource, Settings: rules.Settings{Shares: 2}})
	for _, gpu := range s.GPUs {
		s.Assignments = append(s.Assignments, set.Assign(snapshot.ForRules(gpu)))
	}
	return s
}

func TestEachSettingIsShownWithItsRule(t *testing.T) {
	s := underRules(`
- {match: {model: T4}, shares: 4, resource: t4}
- {match: {model: A100}, mig: [7g.80gb]}
- {match: {model: L4}, offer: claim}
- {match: {model: [T4, A100]}, powerLimitWatts: 70}`)
	s.RuleChecks = map[string]rules.Check{"GPU-b": {PowerFailure: "it takes 100 to 400"}}
	s.Assignments[0].Phase = rules.Pending
	s.Assignments[0].Holders = []string{"ml/job"}
	s.Assignments[0].Offers = []rules.Offer{{UUID: "GPU-a", By: rules.Limit, Resource: rules.GPUResource}}

	var text strings.Builder
	Purposes(s).WriteText(&text)
	require.Equal(t, `GPU  OFFERED AS                RULES
0    nvidia.com/gpu            rule 1: resource nvidia.com/t4, shares 4; rule 4: powerLimitWatts 70
1    its MIG devices           rule 2: mig [7g.80gb]; rule 4: powerLimitWatts 70 (failed)
1:0  nvidia.com/mig-7g.80gb
2    a claim                   rule 3: offer claim
3    nvidia.com/gpu, 2 shares  the config: shares 2
4    -                         --exclude-gpus: offer none
GPU 0: a change waits for ml/job.
`, text.String())
}

func TestWithoutRulesNothingIsShown(t *testing.T) {
	require.Empty(t, Purposes(underRules("")))
	require.Empty(t, Purposes(underRules("- {match: {model: H100}, shares: 4}")))
	require.Empty(t, Purposes(&snapshot.Snapshot{}))
}
