package deviceplugin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

func TestThePrintedRuleDoesWhatTheConfigMeant(t *testing.T) {
	gpus := []discovery.GPU{
		{Index: 0, UUID: "GPU-5e1f0000-0000-4000-8000-00000000abcd", Name: "NVIDIA A100-SXM4-80GB"},
		{Index: 1, UUID: "GPU-5e1f0001-0000-4000-8000-00000000abcd", Name: "Tesla T4"},
	}
	type offered struct {
		resource string
		shares   int
	}
	whole := offered{resource: "nvidia.com/gpu"}
	inFour := offered{resource: "nvidia.com/gpu", shares: 4}
	renamed := offered{resource: "nvidia.com/gpu.shared", shares: 4}
	shared := slicing("name: gpu, replicas: 4")
	const sharedAndRenamed = "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 4}]}}"
	for _, test := range []struct {
		config string
		// label is the node's nvidia.com/device-plugin.config.
		label string
		want  [2]offered
	}{
		{config: slicing(`name: gpu, replicas: 4, devices: ["1"]`), want: [2]offered{whole, inFour}},
		{config: slicing("name: gpu, replicas: 4, devices: 1"), want: [2]offered{inFour, whole}},
		{config: slicing("name: gpu, replicas: 4, devices: [0, " + gpus[1].UUID + "]"), want: [2]offered{inFour, inFour}},
		{config: slicing("name: gpu, replicas: 4, rename: gpu.shared"), want: [2]offered{renamed, renamed}},
		{config: slicing("name: gpu, replicas: 4, rename: nvidia.com/gpu.shared, devices: [0]"), want: [2]offered{renamed, whole}},
		{config: strings.Replace(sharedAndRenamed, "4", "4, devices: [1]", 1), want: [2]offered{whole, renamed}},
		{config: "resources: {gpus: [{pattern: A100, name: a100}]}", want: [2]offered{{resource: "nvidia.com/a100"}, whole}},
		{config: "map: {only: '" + shared + "'}", want: [2]offered{inFour, inFour}},
		{config: "data: {only: '" + shared + "'}", want: [2]offered{whole, whole}},
		{config: "data: {only: '" + shared + "'}", label: "only", want: [2]offered{inFour, inFour}},
		{config: "{default: a, map: {a: '" + sharedAndRenamed + "', b: 'version: v1'}}", want: [2]offered{renamed, renamed}},
		{config: "{default: a, map: {a: '" + sharedAndRenamed + "', b: 'version: v1'}}", label: "b", want: [2]offered{whole, whole}},
		{config: "{a: {" + shared + "}, b: {" + sharedAndRenamed + "}}", label: "b", want: [2]offered{renamed, renamed}},
	} {
		_, findings, err := parseConfig([]byte(test.config), false)
		require.NoError(t, err, test.config)
		var printed string
		for _, finding := range FillInUUIDs(findings, gpus) {
			if _, patch, hasPatch := strings.Cut(finding.Fix, "\n"); hasPatch {
				printed = patch
			}
		}
		if test.label != "" {
			printed = strings.ReplaceAll(printed, `"NODES-OF-`+test.label+`"`, "node-1")
		}
		file, err := rules.Parse([]byte(printed))
		require.NoError(t, err, printed)
		require.NotEmpty(t, file.Rules, test.config)
		set := rules.Set{Node: "node-1", Rules: file.Rules, Default: rules.Limit}
		for i, gpu := range gpus {
			offer := set.Assign(rules.GPU{UUID: gpu.UUID, Model: gpu.Name}).Offers[0]
			require.Equal(t, test.want[i], offered{resource: offer.Resource, shares: offer.Shares}, "%s\n%s", test.config, printed)
		}
	}
}

func TestNoRuleIsPrintedThatWouldDoSomethingElse(t *testing.T) {
	for _, config := range []string{
		"flags: {migStrategy: mixed}\n" + slicing("name: mig-1g.10gb, replicas: 2, rename: small"),
		slicing(`name: gpu, replicas: 2, devices: ["0:1"]`),
		slicing("name: gpu, replicas: 2, devices: 1000000"),
		"map: {a: 'flags: {migStrategy: mixed}'}",
	} {
		_, findings, err := parseConfig([]byte(config), false)
		require.NoError(t, err, config)
		require.Len(t, findings, 1, config)
		require.NotContains(t, findings[0].Fix, "\n", config)
	}
}
