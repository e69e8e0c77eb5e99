package labels

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// test/e2e compares the usual cases with GPU Feature Discovery. These are the ones in which that has no answer, or another.

var (
	a100  = discovery.GPU{UUID: "GPU-a", Name: "NVIDIA A100", MemoryMiB: 40960}
	l4    = discovery.GPU{UUID: "GPU-l", Name: "NVIDIA L4", MemoryMiB: 23034}
	l4Too = discovery.GPU{UUID: "GPU-m", Name: "NVIDIA L4", MemoryMiB: 23034}
)

func snapshotOf(gpus []discovery.GPU, assignments ...rules.Assignment) *published.Snapshot {
	return &published.Snapshot{DriverVersion: "580.65", GPUs: gpus, Assignments: assignments, PluginConfig: &rules.PluginConfig{}}
}

func offered(uuid, resource string, shares int) rules.Assignment {
	return rules.Assignment{
		GPU: uuid, Settings: rules.Settings{Offer: rules.Limit},
		Offers: []rules.Offer{{UUID: uuid, By: rules.Limit, Resource: resource, Shares: shares}},
	}
}

func TestWhatTheLabelsSay(t *testing.T) {
	const absent = "(absent)"
	for name, c := range map[string]struct {
		snapshot *published.Snapshot
		want     Labels
	}{
		"of two models, the product is the more numerous, and each has its own label": {
			snapshot: snapshotOf([]discovery.GPU{a100, l4, l4Too}),
			want: Labels{
				"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/gpu.count": "2", "nvidia.com/gpu.memory": "23034",
				"product.nri-gpu.io/NVIDIA-L4": "2", "product.nri-gpu.io/NVIDIA-A100": "1",
			},
		},
		"the product is the model that nvidia.com/gpu gives": {
			snapshot: snapshotOf([]discovery.GPU{l4, l4Too, a100},
				offered("GPU-l", "example.com/l4", 4), offered("GPU-m", "example.com/l4", 4), offered("GPU-a", "nvidia.com/gpu", 0)),
			want: Labels{"nvidia.com/gpu.product": "NVIDIA-A100", "nvidia.com/gpu.replicas": "1"},
		},
		"the product is shared if a limit can get a share": {
			snapshot: snapshotOf([]discovery.GPU{l4, l4Too}, offered("GPU-l", "nvidia.com/gpu", 0), offered("GPU-m", "nvidia.com/gpu", 3)),
			want:     Labels{"nvidia.com/gpu.product": "NVIDIA-L4-SHARED", "nvidia.com/gpu.replicas": "3"},
		},
		"a rule that waits for a pod is not in service": {
			snapshot: snapshotOf([]discovery.GPU{l4}, rules.Assignment{
				GPU: "GPU-l", Settings: rules.Settings{Offer: rules.Limit, Shares: 4, MIG: []string{"1g.6gb"}},
				Offers: []rules.Offer{{UUID: "GPU-l", By: rules.Limit, Resource: "nvidia.com/gpu"}},
				Phase:  rules.Pending, ChangesMIG: true, Holders: []string{"ml/job"},
			}),
			want: Labels{"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/gpu.sharing-strategy": "none", "nvidia.com/mig.strategy": absent},
		},
		"a failed GPU counts, and one that is kept from pods does not": {
			snapshot: snapshotOf([]discovery.GPU{
				l4, {UUID: "GPU-m", Name: "NVIDIA L4", Fault: "GPU is lost"}, {UUID: "GPU-a", Name: "NVIDIA A100", Fault: "excluded", Excluded: true},
			}),
			want: Labels{"nvidia.com/gpu.count": "2", "product.nri-gpu.io/NVIDIA-A100": absent},
		},
		"a long name keeps its suffix": {
			snapshot: snapshotOf([]discovery.GPU{{UUID: "GPU-a", Name: strings.Repeat("x", 70)}}, offered("GPU-a", "nvidia.com/gpu", 2)),
			want:     Labels{"nvidia.com/gpu.product": strings.Repeat("x", 56) + "-SHARED", "product.nri-gpu.io/" + strings.Repeat("x", 63): "1"},
		},
		"our own pods are not placed by a label of ours": {
			snapshot: snapshotOf([]discovery.GPU{l4}),
			want:     Labels{"nvidia.com/gpu.present": absent},
		},
	} {
		got, known := For(c.snapshot, "server")
		require.True(t, known, name)
		for key, want := range c.want {
			if want == absent {
				require.NotContains(t, got, key, name)
			} else {
				require.Equal(t, want, got[key], "%s: %s", name, key)
			}
		}
	}
}

func TestWhenTheLabelsStayAsTheyAre(t *testing.T) {
	unusable := snapshotOf(nil)
	unusable.Findings = diagnose.Findings{{Code: "modules-not-loaded", Severity: diagnose.Error}}
	for name, s := range map[string]*published.Snapshot{
		"before the first snapshot": nil,
		"for a snapshot of init":    {GPUs: []discovery.GPU{l4}},
		"while the driver is away":  unusable,
		"until a free GPU is cut":   snapshotOf([]discovery.GPU{a100}, rules.Assignment{GPU: "GPU-a", Phase: rules.Pending, ChangesMIG: true}),
	} {
		_, known := For(s, "server")
		require.False(t, known, name)
	}

	noCard := snapshotOf(nil)
	noCard.Findings = diagnose.Findings{diagnose.AllExcluded.With()}
	labels, known := For(noCard, "server")
	require.True(t, known)
	require.Empty(t, labels)
}

// withAllLabels returns the labels of a node that has every kind, and whose driver gives this text for each name.
func withAllLabels(text, strategy string) Labels {
	s := snapshotOf([]discovery.GPU{{
		UUID: "GPU-a", Name: text, MemoryMiB: 1, Architecture: text, ComputeCapability: "9." + text, CUDAVersion: text, Clique: text, MIGMode: true,
		MIG: []discovery.MIGDevice{{UUID: "MIG-a", Profile: text, Attributes: discovery.MIGAttributes{MemoryMiB: 1}}},
	}})
	s.DriverVersion = text
	s.PluginConfig.MIGStrategy = strategy
	labels, _ := For(s, text)
	return labels
}

func requireValid(t *testing.T, text string) {
	t.Helper()
	for _, strategy := range []string{single, mixed} {
		for key, value := range withAllLabels(text, strategy) {
			require.Empty(t, validation.IsQualifiedName(key), "%q", text)
			require.Empty(t, validation.IsValidLabelValue(value), "%q in %s", text, key)
		}
	}
}

func TestAnyTextBecomesValidLabels(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"NVIDIA", " ", "-", ".", "_", "+", "/", "\n", "\x00", "\xff", "é", "(R)", strings.Repeat("x", 30)}
	for range 500 {
		var text strings.Builder
		for range random.IntN(8) {
			text.WriteString(parts[random.IntN(len(parts))])
		}
		requireValid(t, text.String())
	}
}

func FuzzAnyTextBecomesValidLabels(f *testing.F) {
	f.Add("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition.")
	f.Fuzz(requireValid)
}

func TestTheChartsPolicyAllowsEachLabel(t *testing.T) {
	_, variable, _ := strings.Cut(tools.Tree(tools.Repo()).Read("deploy/helm/nri-gpu/templates/kube-node.yaml"), "name: ourLabels")
	variable, _, _ = strings.Cut(variable, "validations:")
	var pattern strings.Builder
	for _, literal := range regexp.MustCompile(`'(.*)'`).FindAllStringSubmatch(variable, -1) {
		pattern.WriteString(literal[1])
	}
	require.NotRegexp(t, pattern.String(), "nvidia.com/gpu.present")
	for _, strategy := range []string{single, mixed} {
		labels := withAllLabels("1g.10gb+me", strategy)
		require.Greater(t, len(labels), 30)
		for key := range labels {
			require.Regexp(t, pattern.String(), key)
		}
	}
}
