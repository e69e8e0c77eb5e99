package deviceplugin

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

var sampleText = tools.Tree("testdata").Read("config.yaml")

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := Config{MIGStrategy: "mixed", Replicas: map[string]int{gpuResource: 4}, Rename: true, OnlyOne: true, IMEX: true, Extras: []string{"gds"}}
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	habits := []func(string) string{
		replace("version: v1\n", ""),
		replace("true", "yes"),
		replace("mixed", `"mixed" # why`),
		replace("nvidia.com/gpu", "gpu"),
		replace("migStrategy", "MIGStrategy"),
		func(s string) string { return "---\n# a title\n" + s + "\n---\n" },
		replace("\n", "  \n"),
		replace("\n", "\r\n"),
	}
	encodings := []func(string) string{
		replace(),
		func(s string) string { return "\ufeff" + s },
		func(s string) string {
			wide := []byte{0xff, 0xfe}
			for _, unit := range utf16.Encode([]rune(s)) {
				wide = append(wide, byte(unit), byte(unit>>8))
			}
			return string(wide)
		},
	}
	random := rand.New(rand.NewPCG(4, 4))
	for range 300 {
		text := sampleText
		for _, habit := range habits {
			if random.IntN(2) == 0 {
				text = habit(text)
			}
		}
		got, findings, err := parseConfig([]byte(encodings[random.IntN(len(encodings))](text)), false)
		require.NoError(t, err, text)
		require.Empty(t, findings, text)
		require.Equal(t, want, got, text)
	}
}

// slicing returns a config whose one shared resource has these keys.
func slicing(keys string) string { return "sharing: {timeSlicing: {resources: [{" + keys + "}]}}" }

// sampleWith returns the sample file with one change.
func sampleWith(old, changed string) string { return strings.Replace(sampleText, old, changed, 1) }

// configTests has files with the finding or the error that each must give. They are compared with NVIDIA's package too.
var configTests = []struct{ text, wantFinding, wantErr string }{
	{text: ""},
	{text: "flags: {migStrategy: single, plugin: {sharedDevicesAllocationPolicy: packed}, gdrcopyEnabled: true, mofedEnabled: true}"},
	{text: "flags: {migStrategy: mixed}\n" + slicing("name: mig-1g.5gb, replicas: 2")},
	{text: "sharing: {mps: null}"},
	{text: slicing("name: gpu, replicas: 16384")},
	{text: slicing("name: gpu, replicas: 2, devices: all")},
	{text: "flags: {migStrategy: mixed}\nsharing: {timeSlicing: {resources: [&a {name: gpu, replicas: 2}, {<<: *a, name: mig-1g.5gb}]}}"},
	{text: "flags: {<<: [{migStrategy: mixed}, {migStrategy: single, gdsEnabled: true}]}"},

	{text: "resources: {gpus: [{pattern: a, name: b}]}", wantFinding: "line 1: resources has no effect"},
	{text: slicing("name: gpu, replicas: 2, rename: a"), wantFinding: "rename has no effect: no resource gets that name. Remove that entry"},
	{text: slicing(`name: gpu, replicas: 2, devices: ["0"]`), wantFinding: "devices has no effect: every device of that resource is shared"},
	{text: sampleWith("nvidia.com/gpu", "nvidia.com/gpus"), wantFinding: "line 10: sharing.timeSlicing.resources.name is nvidia.com/gpus, which no node offers"},
	{text: slicing("name: mig-1g.5gb, replicas: 2"), wantFinding: "needs flags.migStrategy: mixed"},
	{text: slicing("name: gpu, replicas: 3}, {name: nvidia.com/gpu, replicas: 2"), wantFinding: "names nvidia.com/gpu twice"},
	{
		text:        sampleWith("timeSlicing", "time-slicing"),
		wantFinding: `line 6: "time-slicing" is not a key of sharing, so it has no effect. Check its spelling and its indentation. The keys there are timeSlicing, mps`,
	},
	{text: sampleWith("renameByDefault", "RenameByDefault"), wantFinding: `"RenameByDefault" is not a key of sharing.timeSlicing`},
	{text: "migStrategy: mixed", wantFinding: `"migStrategy" is not a key of the config`},
	{text: "flags: {plugin: {migStrategy: mixed}}", wantFinding: `"migStrategy" is not a key of flags.plugin`},
	{text: "map: {shared: 'sharing: {}'}", wantFinding: "There is one config for all nodes"},
	{text: "flags: {plugin: {deviceListStrategy: cdi-cri}}", wantFinding: "flags.plugin.deviceListStrategy has no effect"},
	{text: "flags: {failOnInitError: true, nvidiaDriverRoot: /, plugin: {passDeviceSpecs: false, deviceListStrategy: envvar, deviceIDStrategy: uuid}}"},
	{text: "version: v1\n---\nflags: [", wantFinding: "only the first YAML document counts"},
	{text: "flags: {failOnInitError: perhaps}", wantFinding: "flags.failOnInitError has no effect"},
	{text: "flags: {plugin: {sharedDevicesAllocationPolicy: packed}}", wantFinding: "has no effect while no GPU is shared or divided"},
	{text: "imex: {channelIDs: [], required: true}", wantFinding: "imex.required has no effect without a channel"},
	{text: "flags: {migStrategy: mixed}\nflags: {}", wantFinding: "line 2: flags is there twice, also on line 1"},
	{text: "flags: {migStrategy: mixed, <<: {migStrategy: single}}", wantFinding: "flags.migStrategy is there twice"},
	{
		text:        sampleText + "Sharing: {timeSlicing: {resources: [{name: gpu, replicas: 8}]}}",
		wantFinding: "line 14: sharing is there twice, also on line 5",
	},
	{text: "version: v1\n---\nflags: {migStrategy: mixed}", wantFinding: "line 3: only the first YAML document counts"},
	{text: "---\n---\nflags: {migStrategy: mixed}", wantFinding: "only the first YAML document counts"},

	{
		text:    "sharing: {mps: {resources: [{name: gpu, replicas: 2}]}}",
		wantErr: "sharing.mps: the built-in device plugin cannot do that; set devicePlugin.provider: nvidia",
	},
	{text: "flags: {deviceDiscoveryStrategy: tegra}", wantErr: "provider: nvidia"},
	{text: "flags: {migStrategy: Mixed}", wantErr: `line 1: flags.migStrategy must be one of none, single, mixed, not "Mixed"`},
	{text: "flags:\n  migStrategy:mixed", wantErr: "put a space after each colon"},
	{text: "sharing: |\n  timeSlicing: {}\n", wantErr: "line 1: sharing must be a section with keys, not a block of text"},
	{text: "sharing: {timeSlicing: {}}", wantErr: "line 1: sharing.timeSlicing has no resources; write resources: [{name: nvidia.com/gpu, replicas: 4}], or remove timeSlicing"},
	{text: "sharing: {timeSlicing: null}", wantErr: "sharing.timeSlicing has no resources"},
	{text: sampleWith("resources", "resource"), wantErr: `line 9: "resource" is not a key of sharing.timeSlicing, and resources is missing`},
	{text: sampleWith("- name", "  name"), wantErr: "line 9: sharing.timeSlicing.resources must be a list"},
	{text: sampleWith("- name", "- Name"), wantErr: `line 10: "Name" is not a key of sharing.timeSlicing.resources, and name is missing`},
	{text: sampleWith("replicas", "replica"), wantErr: `line 11: "replica" is not a key of sharing.timeSlicing.resources, and replicas is missing`},
	{text: sampleWith("replicas: 4", "replicas: 1"), wantErr: "line 11: sharing.timeSlicing.resources.replicas must be 2 or more"},
	{text: sampleWith("replicas: 4", "replicas: 2.5"), wantErr: `must be a whole number, not "2.5"`},
	{text: sampleWith("replicas: 4", `replicas: "4"`), wantErr: "without quotes"},
	{text: sampleWith("true", `"yes"`), wantErr: "line 4: flags.gdsEnabled must be true or false"},
	{
		text:    sampleWith("replicas: 4", "replicas: ${N}"),
		wantErr: `line 11: sharing.timeSlicing.resources.replicas must be a whole number, not "${N}"; nothing fills in a placeholder`,
	},
	{text: "\n" + slicing("name: gpu, replicas: ${N}"), wantErr: "line 2: nothing fills in a placeholder"},
	{text: slicing("name: gpu, replicas: 1000000000000"), wantErr: "too high even for one GPU"},
	{text: slicing("name: GPU, replicas: 2"), wantErr: "must be a name such as nvidia.com/gpu, in lower case"},
	{text: slicing("name: amd.com/gpu, replicas: 2"), wantErr: "must be a name such as nvidia.com/gpu"},
	{text: slicing("name: " + strings.Repeat("a", 53) + ", replicas: 2"), wantErr: "at most 63 characters"},
	{text: "imex: {channelIDs: [1]}", wantErr: "must be [] or [0]"},
	{text: "version: v2", wantErr: `version must be v1, not "v2"`},
	{text: "version: 1", wantErr: `version must be v1, not "1"`},
	{text: "kind: ConfigMap", wantErr: "under its data"},
	{text: "- flags", wantErr: "line 1: the config must be a section with keys"},
	{text: sampleWith("  gdsEnabled", "\tgdsEnabled"), wantErr: "line 4: YAML does not allow a tab at the start of a line; indent with spaces"},
	{text: "# a title\n " + sampleText, wantErr: "line 2: the config that begins here ends before the file does"},
	{text: "flags: &a {<<: *a}", wantErr: "its aliases"},
}

func TestNothingIsDroppedSilently(t *testing.T) {
	for _, test := range configTests {
		_, findings, err := parseConfig([]byte(test.text), false)
		if test.wantErr != "" {
			assert.ErrorContains(t, err, test.wantErr, test.text)
			continue
		}
		require.NoError(t, err, test.text)
		if test.wantFinding == "" {
			assert.Empty(t, findings, test.text)
			continue
		}
		require.Len(t, findings, 1, test.text)
		assert.Contains(t, findings[0].String(), test.wantFinding, test.text)
	}
}

func TestAnAliasBombIsRefused(t *testing.T) {
	oneLongString := "a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 10_000) + "]"
	var nested strings.Builder
	nested.WriteString("a0: &a0 {}\n")
	for i := range 60 {
		fmt.Fprintf(&nested, "a%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for _, bomb := range []string{oneLongString, nested.String() + "flags: *a60"} {
		_, _, err := parseConfig([]byte(bomb), false)
		require.ErrorContains(t, err, "its aliases (*name) stand for over 1 MiB")
	}
}

func TestAFileOfAnotherKindGivesFewFindings(t *testing.T) {
	_, findings, err := parseConfig([]byte(strings.Repeat("a: b\n", 10_000)), false)
	require.NoError(t, err)
	require.Len(t, findings, maxFindings)
}

func TestAFileThatNVIDIAsPluginServes(t *testing.T) {
	for _, test := range []struct{ text, wantFinding string }{
		{text: "flags: {failOnInitError: true, deviceDiscoveryStrategy: tegra, plugin: {deviceListStrategy: cdi-cri}}"},
		{text: "sharing: {mps: {resources: [{name: gpu, replicas: 2}]}}"},
		{text: sampleWith("timeSlicing", "time-slicing"), wantFinding: `"time-slicing" is not a key`},
		{text: slicing("name: gpu, replicas: 2, devices: [0]"), wantFinding: "every device of that resource is shared"},
		{text: sampleWith("replicas", "replica"), wantFinding: `will refuse its config, or leave a part of it out: line 11: "replica" is not a key`},
	} {
		dir := tools.Tree(t.TempDir())
		dir.Write("config.yaml", test.text)
		findings := CheckNVIDIAsConfig(dir.Path("config.yaml"))
		if test.wantFinding == "" {
			require.Empty(t, findings, test.text)
			continue
		}
		require.Len(t, findings, 1, test.text)
		require.Contains(t, findings[0].Message, test.wantFinding)
		require.Nil(t, findings.Blocker())
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(sampleText)
	for _, test := range configTests {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, _, err := parseConfig([]byte(text), false)
		if err != nil {
			require.Zero(t, c)
		}
		for resource, replicas := range c.Replicas {
			require.True(t, strings.HasPrefix(resource, "nvidia.com/"), resource)
			require.GreaterOrEqual(t, replicas, 2)
			require.LessOrEqual(t, replicas, maxReplicas)
		}
		requireSameAsNVIDIA(t, text)
	})
}
