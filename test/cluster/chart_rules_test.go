//go:build cluster

package cluster

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const withBothAllocators = "devicePlugin: {provider: builtin}\ndra: {enabled: true}\n"

// chartsRules returns the rules that a pod gets from Helm values.
func chartsRules(t *testing.T, values string) []rules.Rule {
	t.Helper()
	pod, variables := agentOf(t, values)
	require.Equal(t, "/rules/gpus.yaml", variables["NRI_GPU_GPU_RULES"])
	file, err := rules.Parse([]byte(pod.Annotations["nri-gpu.io/gpu-rules"]))
	require.NoError(t, err)
	return file.Rules
}

func TestRulesMeanTheSameThroughTheChart(t *testing.T) {
	values := withBothAllocators + repo.Read("internal/rules/testdata/gpus.yaml") + `
  - &sloppy {shares: "1024", resource: A100, powerLimitWatts: 250W}
  - {<<: *sloppy, shares: 1, powerLimitWatts: 10000}
  - {match: {}, mig: 1G.10GB, powerLimitWatts: 250.00 W}
  - {mig: [MIG 1g.10gb+me, nvidia.com/mig-1g.24gb-me, 1g.24gb+gfx], offer: claim, shares: 2}
  - {resource: EXAMPLE.COM/TRANSCODER, offer: limit}
  - {resource: example.com/Transcoder_1}
  - {shares: 2, match: {pci: [3b:00.0, 01:00.0, "00000000:3B:00.0", 0000:01:00.0, "3b:*", "*:0[0-3]:00.0"]}}
  - {shares: 2, match: {uuid: [5E1F0000-0000-4000-8000-00000000ABCD, "GPU-5e1f*", "*abcd"]}}
  - {shares: 2, match: {model: [Quadro RTX 6000/8000, NVIDIA-A100-SXM4-80GB, "*RTX [34]090*"], node: ["*", "123", "no", "a.b-[!0-3]"]}}
`
	asFile := tools.Must(rules.Parse([]byte(values))).Rules
	require.Len(t, asFile, 13)
	require.Equal(t, asFile, chartsRules(t, values))
	require.Equal(t, []string{}, asFile[3].MIG, "an empty list turns MIG off, and must survive Helm")
}

func TestTheChartAndTheDaemonRefuseTheSameRules(t *testing.T) {
	// One call of Helm lists all that the schema refuses.
	bySchema := []string{
		"share: 4", "node: a, shares: 4", "shares: 0", "shares: 1025", "shares: '1025'", "shares: 2.5", "shares: null", "offer: dra",
		"powerLimitWatts: 250000", "powerLimitWatts: 80%", "resource: my gpu", "resource: a/b/c", "resource: ''", "resource: " + strings.Repeat("a", 64),
		"mig: [1g10gb]", "mig: off", "mig: null", "mig: {1g.10gb: 7}", "mig: [" + strings.Repeat("1g.10gb,", 17) + "]", "match: null, shares: 2",
	}
	for _, match := range []string{
		"name: a", "node: []", "node: ''", "node: null", "node: 'a[0-'", "node: ['a[]']", "node: 'a,b'", "node: '^a.+$'", "node: " + strings.Repeat("a", 254),
		"model: '.*A100.*'", "model: ' '", "model: 'a|b'", "uuid: '0'", "uuid: MIG-5e1f0000-0000-4000-8000-00000000abcd", "pci: '10de:20b5'", "pci: 'x*'",
	} {
		bySchema = append(bySchema, "shares: 2, match: {"+match+"}")
	}
	rendered, err := renderValues(t, withBothAllocators+"gpus: [{"+strings.Join(bySchema, "}, {")+"}]")
	require.Error(t, err)
	for i, rule := range bySchema {
		_, err := rules.Parse([]byte("gpus: [{" + rule + "}]"))
		assert.Error(t, err, rule)
		assert.Regexp(t, fmt.Sprintf(`gpus[./]%d\b`, i), rendered, rule)
	}

	for _, rule := range []string{"match: {node: a}", "offer: claim, resource: a", "offer: none, shares: 2", "resource: a.kubernetes.io/b", "resource: requests.a/b"} {
		values := withBothAllocators + "gpus: [{shares: 2}, {" + rule + "}]"
		_, daemons := rules.Parse([]byte(values))
		require.Error(t, daemons, rule)
		rendered, err := renderValues(t, values)
		require.Error(t, err, rule)
		message := daemons.Error()
		require.Contains(t, rendered, "gpus, rule 2: ")
		require.Contains(t, rendered, message[len(message)-50:], "both give the same fix")
	}
}

func TestTheChartRefusesRulesThatNothingWouldServe(t *testing.T) {
	const (
		both    = "devicePlugin: {provider: both}"
		none    = "devicePlugin: {enabled: false}"
		builtin = "devicePlugin: {provider: builtin}"
		dra     = "dra: {enabled: true}"
	)
	for _, test := range []struct{ values, rule, wantErr string }{
		{rule: "powerLimitWatts: 250"},
		{values: none, rule: "powerLimitWatts: 250"},
		{rule: "shares: 2", wantErr: "gpus, rule 1: shares needs the built-in device plugin alone, or dra.enabled; set devicePlugin.provider: builtin"},
		{rule: "mig: []", wantErr: "mig needs the built-in device plugin alone"},
		{rule: "offer: none", wantErr: "name the GPU in excludeGPUs"},
		{values: both, rule: "resource: a", wantErr: "resource needs the built-in device plugin alone; finish the switch"},
		{values: none, rule: "shares: 2", wantErr: "set devicePlugin.enabled: true"},
		{values: builtin, rule: "shares: 2, resource: a, mig: [], offer: limit"},
		{values: builtin, rule: "offer: claim", wantErr: "set dra.enabled: true"},
		{values: dra, rule: "shares: 2, mig: [], offer: claim}, {offer: none"},
		{values: dra, rule: "resource: a", wantErr: "resource needs the built-in device plugin alone"},
		{values: dra, rule: "offer: limit", wantErr: "offer: limit needs the built-in device plugin alone"},
	} {
		rendered, err := renderValues(t, test.values+"\ngpus: [{"+test.rule+"}]")
		if test.wantErr == "" {
			require.NoError(t, err, rendered)
			continue
		}
		require.Error(t, err, test)
		require.Contains(t, rendered, test.wantErr)
	}
}

// A test in internal/deviceplugin shows that the daemon's rules do what the configs meant.
func TestTheChartPrintsTheDaemonsRulesForNamedConfigs(t *testing.T) {
	const (
		shared  = "{sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}"
		renamed = "{sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 8}]}}}"
	)
	for _, config := range []string{
		"{map: {only: '" + shared + "'}}",
		"{create: true, name: slicing, data: {any: '" + shared + "'}}",
		"{default: b, map: {a: 'version: v1', b: '" + renamed + "', c: '" + shared + "'}}",
		"{a100: " + shared + ", t4: " + renamed + "}",
	} {
		rendered, err := renderValues(t, "devicePlugin: {config: "+config+"}")
		require.Error(t, err)
		printed := regexp.MustCompile(`(?m)^gpus:(\n  .*)+`).FindString(rendered)
		require.NotEmpty(t, printed, rendered)

		dir := tools.Tree(t.TempDir())
		dir.Write("config.yaml", config)
		require.Contains(t, fixesOf(deviceplugin.CheckNVIDIAsConfig(dir.Path("config.yaml"))), printed+"\n")
		require.NotEmpty(t, chartsRules(t, "devicePlugin: {provider: builtin}\n"+printed), "the chart takes what it has printed")
	}
}

func fixesOf(findings diagnose.Findings) string {
	var fixes strings.Builder
	for _, finding := range findings {
		fmt.Fprintln(&fixes, finding.Fix)
	}
	return fixes.String()
}

func TestNewValuesWithNoEffectReachTheAgent(t *testing.T) {
	for values, want := range map[string]string{
		"dra: {enabled: true}": "",
		"{dra: {enabled: true}, devicePlugin: {config: {flags: {migStrategy: mixed}}}}":     "devicePlugin.config has no effect: NVIDIA's plugin does not run under dra.enabled",
		"{gpus: [{powerLimitWatts: 70}], env: [{name: NRI_GPU_GPU_RULES, value: /host/a}]}": "gpus has no effect: NRI_GPU_GPU_RULES in env wins over it",
	} {
		_, variables := agentOf(t, values)
		require.Equal(t, want, variables["NRI_GPU_IGNORED_VALUES"], values)
	}
}
