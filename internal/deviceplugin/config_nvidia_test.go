package deviceplugin

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	nvidia "github.com/NVIDIA/k8s-device-plugin/api/config/v1"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

var errRefusedOnPurpose = errors.New("the built-in device plugin refuses this on purpose")

func isTrue(value *bool) bool { return value != nil && *value }

// readAsNVIDIA returns the settings that NVIDIA's package finds in a file.
func readAsNVIDIA(data []byte) (Config, error) {
	var document map[string]any
	var file nvidia.Config
	if err := cmp.Or(yaml.Unmarshal(data, &document), yaml.Unmarshal(data, &file)); err != nil {
		return Config{}, err
	}
	if err := nvidia.AssertChannelIDsValid(file.Imex.ChannelIDs); err != nil {
		return Config{}, err
	}
	flags := file.Flags
	plugin := cmp.Or(flags.Plugin, &nvidia.PluginCommandLineFlags{})
	ids := *cmp.Or(plugin.DeviceIDStrategy, new(nvidia.DeviceIDStrategyUUID))
	policy := *cmp.Or(plugin.SharedDevicesAllocationPolicy, new(nvidia.AllocationPolicyDistributed))
	slicing := file.Sharing.TimeSlicing
	c := Config{
		MIGStrategy: *cmp.Or(flags.MigStrategy, new(nvidia.MigStrategyNone)),
		Replicas:    map[string]int{},
		Rename:      slicing.RenameByDefault,
		OnlyOne:     isTrue(slicing.FailRequestsGreaterThanOne),
		Packed:      policy == nvidia.AllocationPolicyPacked,
		IMEX:        len(file.Imex.ChannelIDs) > 0,
		NeedIMEX:    len(file.Imex.ChannelIDs) > 0 && file.Imex.Required,
		IndexIDs:    ids == nvidia.DeviceIDStrategyIndex,
	}
	for name, enabled := range map[string]*bool{"gds": flags.GDSEnabled, "gdrcopy": flags.GDRCopyEnabled, "mofed": flags.MOFEDEnabled} {
		if isTrue(enabled) {
			c.Extras = append(c.Extras, name)
		}
	}
	slices.Sort(c.Extras)
	mostReplicas := 0
	for _, r := range slicing.Resources {
		// NVIDIA's plugin adds the replicas of each entry to one set of IDs.
		c.Replicas[string(r.Name)] = max(c.Replicas[string(r.Name)], r.Replicas)
		mostReplicas = max(mostReplicas, r.Replicas)
	}
	needs := []bool{
		document["kind"] != "ConfigMap",
		cmp.Or(file.Version, nvidia.Version) == nvidia.Version,
		file.Sharing.MPS == nil,
		slices.Contains([]string{nvidia.MigStrategyNone, nvidia.MigStrategySingle, nvidia.MigStrategyMixed}, c.MIGStrategy),
		slices.Contains([]string{"auto", "nvml"}, *cmp.Or(flags.DeviceDiscoveryStrategy, new("auto"))),
		c.IndexIDs || ids == nvidia.DeviceIDStrategyUUID,
		c.Packed || policy == nvidia.AllocationPolicyDistributed,
		mostReplicas <= maxReplicas,
	}
	if slices.Contains(needs, false) {
		return Config{}, errRefusedOnPurpose
	}
	return c, nil
}

// requireSameAsNVIDIA allows two differences. We refuse a file that is not YAML to its end, of which NVIDIA's package reads the start.
// And we accept a fault in a part that has no effect, with a finding.
func requireSameAsNVIDIA(t *testing.T, text string) {
	t.Helper()
	if _, err := yamlfile.Documents([]byte(text)); err != nil {
		return
	}
	got, findings, err := parseConfig([]byte(text), false)
	want, theirErr := readAsNVIDIA([]byte(text))
	switch {
	case err != nil:
		require.Error(t, theirErr, "only we refuse %q: %v", text, err)
	case theirErr != nil:
		require.NotEmpty(t, findings, "only NVIDIA refuses %q: %v", text, theirErr)
	default:
		require.Equal(t, want, got, text)
	}
}

func TestEachExampleMeansWhatItDoesToNVIDIA(t *testing.T) {
	requireSameAsNVIDIA(t, sampleText)
	for _, test := range configTests {
		requireSameAsNVIDIA(t, test.text)
	}
}

// A random document is made from these: a section has some of its keys, a list some entries, and a choice one of its values.
type (
	randomSection map[string]any
	randomList    struct{ entry any }
	randomChoice  []string
)

var (
	randomBool    = randomChoice{"true", "false", "yes", "off"}
	randomWrong   = randomChoice{"null", `""`, "0", "1", "-1", "2.5", `"4"`, `"true"`, "true", "word", "[]", "[null]", "[1]", "{}", "{a: b}"}
	randomSharing = randomSection{
		"renameByDefault":            randomBool,
		"failRequestsGreaterThanOne": randomBool,
		"resources": randomList{randomSection{
			"name":     randomChoice{"gpu", "nvidia.com/gpu", "mig-1g.5gb", "nvidia.com/mig-2g.10gb", "gpus", strings.Repeat("a", 52), "a..b", "nvidia.com/nvidia.com/gpu"},
			"replicas": randomChoice{"2", "4", "4.0", "0x10", "16384", "100000"},
			"rename":   randomChoice{"shared"},
			"devices":  randomChoice{"all", "2", `["0"]`},
		}},
	}
	randomConfig = randomSection{
		"version":   randomChoice{"v1"},
		"resources": randomSection{"gpus": randomChoice{"[{pattern: a, name: b}]"}},
		"imex":      randomSection{"channelIDs": randomChoice{"[]", "[0]"}, "required": randomBool},
		"sharing":   randomSection{"timeSlicing": randomSharing, "mps": randomChoice{"null"}},
		"flags": randomSection{
			"migStrategy":             randomChoice{"none", "single", "mixed"},
			"deviceDiscoveryStrategy": randomChoice{"auto", "nvml"},
			"gdsEnabled":              randomBool,
			"gdrcopyEnabled":          randomBool,
			"mofedEnabled":            randomBool,
			"failOnInitError":         randomBool,
			"gfd":                     randomSection{"sleepInterval": randomChoice{"60s", "infinite"}},
			"plugin": randomSection{
				"deviceIDStrategy":              randomChoice{"uuid", "index"},
				"sharedDevicesAllocationPolicy": randomChoice{"distributed", "packed"},
				"deviceListStrategy":            randomChoice{"envvar", "[cdi-cri]"},
			},
		},
	}
)

// randomYAML now and then gives a wrong value, leaves out a key, or repeats it in other letter case.
func randomYAML(random *rand.Rand, shape any) string {
	if random.IntN(40) == 0 {
		shape = randomWrong
	}
	var parts []string
	switch shape := shape.(type) {
	case randomChoice:
		return shape[random.IntN(len(shape))]
	case randomList:
		for range 1 + random.IntN(2) {
			parts = append(parts, randomYAML(random, shape.entry))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case randomSection:
		for _, key := range slices.Sorted(maps.Keys(shape)) {
			if random.IntN(8) > 0 {
				parts = append(parts, key+": "+randomYAML(random, shape[key]))
			}
			if random.IntN(8) == 0 {
				parts = append(parts, strings.ToUpper(key)+": "+randomYAML(random, shape[key]))
			}
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func TestRandomFilesMeanWhatTheyDoToNVIDIA(t *testing.T) {
	const files = 2000
	random := rand.New(rand.NewPCG(1, 2))
	accepted := 0
	for range files {
		text := randomYAML(random, randomConfig)
		requireSameAsNVIDIA(t, text)
		if _, _, err := parseConfig([]byte(text), false); err == nil {
			accepted++
		}
	}
	require.InDelta(t, files/2, accepted, files*0.4, "many files are accepted, and many refused")
}
