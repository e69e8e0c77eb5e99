package e2e

import (
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/kube/labels"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// ourLabels runs nri-gpu until it has published, and returns the labels that nri-gpu-kube makes of that, but for those of each model.
func ourLabels(t *testing.T, n *node.Node, flags ...string) map[string]string {
	t.Helper()
	n.Host.Remove(rundir.Path + "/" + rundir.StatusFile)
	plugin := n.SpawnPlugin(flags...)
	defer plugin.Stop(syscall.SIGTERM)
	var ours labels.Labels
	eventually(t, "the labels are known", func() (known bool) {
		var s published.Snapshot
		rundir.At(string(n.Host)).Load(rundir.StatusFile, &s)
		ours, known = labels.For(&s, n.Machine.Product)
		return known
	})
	maps.DeleteFunc(ours, func(key, _ string) bool { return strings.HasPrefix(key, "product.nri-gpu.io/") })
	return ours
}

func TestTheLabelsAreThoseOfGPUFeatureDiscovery(t *testing.T) {
	t.Parallel()
	tools.Need(t, tools.Path("nvidia/gpu-feature-discovery"))
	const (
		shareGPUs = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}"
		rename    = "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: 4}]}}"
		shareMIG  = "sharing: {timeSlicing: {resources: [{name: nvidia.com/mig-1g.10gb, replicas: 2}]}}"
		single    = "flags: {migStrategy: single}\n"
		mixed     = "flags: {migStrategy: mixed}\n"
	)
	// setting is a config of the device plugin, with the rules that mean the same, if there are any.
	type setting struct{ config, rules, wantProduct string }
	for name, c := range map[string]struct {
		gpus     []simgpu.GPU
		settings []setting
	}{
		"whole GPUs in a fabric": {
			gpus: []simgpu.GPU{{Name: "NVIDIA GB200", Clique: 7}, {Name: "NVIDIA GB200", Clique: 7}},
			settings: []setting{
				{wantProduct: "NVIDIA-GB200"},
				{config: shareGPUs, rules: "gpus: [{shares: 4}]", wantProduct: "NVIDIA-GB200-SHARED"},
				{config: rename, rules: "gpus: [{shares: 4, resource: nvidia.com/gpu.shared}]", wantProduct: "NVIDIA-GB200"},
			},
		},
		"a card without MIG": {
			gpus: []simgpu.GPU{{
				Name: "NVIDIA GeForce RTX(TM)  4090", MemoryMiB: 24564, NoMIG: true, Architecture: nvml.DEVICE_ARCH_ADA, ComputeCapability: [2]int{8, 9},
			}},
			settings: []setting{{config: single, wantProduct: "NVIDIA-GeForce-RTXTM-4090"}},
		},
		"GPUs that are cut alike": {
			gpus: []simgpu.GPU{{Profiles: []string{"3g.40gb", "3g.40gb"}}, {Profiles: []string{"3g.40gb"}}},
			settings: []setting{
				{wantProduct: "Simulated-GPU"},
				{config: single, wantProduct: "Simulated-GPU-MIG-3g.40gb"},
				{config: single + shareGPUs, wantProduct: "Simulated-GPU-MIG-3g.40gb-SHARED"},
			},
		},
		"a GPU that is cut, beside a whole one": {
			gpus: []simgpu.GPU{{Profiles: []string{"3g.40gb", "1g.10gb", "1g.10gb"}}, {}},
			settings: []setting{
				{config: mixed, rules: "gpus: [{match: {uuid: " + simgpu.UUID("GPU", 0) + "}, mig: [3g.40gb, 1g.10gb, 1g.10gb]}]", wantProduct: "Simulated-GPU"},
				{config: mixed + shareMIG, wantProduct: "Simulated-GPU"},
				{config: single, wantProduct: "Simulated-GPU-MIG-INVALID"},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			machine := simgpu.Machine{Version: simgpu.Version, Product: "Standard PC (Q35 + ICH9, 2009)"}
			for i, gpu := range c.gpus {
				gpu.UUID, gpu.Minor = simgpu.UUID("GPU", i), i
				for j := range gpu.Profiles {
					gpu.MIG = append(gpu.MIG, simgpu.UUID("MIG", 8*i+j))
				}
				machine.GPUs = append(machine.GPUs, gpu)
			}
			n := node.New(t, node.Options{Machine: &machine})
			config, rules := n.Dir.Path("config.yaml"), n.Dir.Path("rules.yaml")
			for _, s := range c.settings {
				n.Dir.Write("config.yaml", "version: v1\n"+s.config)
				builtin := ourLabels(t, n, "--device-plugin", "--device-plugin-config", config)
				theirs := n.DiscoverFeatures(config)
				require.Equal(t, s.wantProduct, theirs["nvidia.com/gpu.product"])
				require.Equal(t, theirs, builtin, "with the built-in device plugin and %q", s.config)
				require.Equal(t, theirs, ourLabels(t, n, "--nvidia-plugin-config", config), "with NVIDIA's device plugin and %q", s.config)
				if s.rules != "" {
					n.Dir.Write("rules.yaml", s.rules)
					require.Equal(t, theirs, ourLabels(t, n, "--device-plugin", "--gpu-rules", rules), "with %q", s.rules)
				}
			}
		})
	}
}
