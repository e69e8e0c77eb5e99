//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
)

// installRules installs the built-in plugin with a values file.
func (c *cluster) installRules(values string) {
	c.t.Helper()
	c.Dir.Write("rules.yaml", values)
	c.install("{}", builtin, "--values", c.Dir.Path("rules.yaml"))
}

// awaitPhases waits until the GPUs, in their order, are in these phases.
func (c *cluster) awaitPhases(want ...rules.Phase) {
	c.t.Helper()
	c.until(fmt.Sprintf("the phases are %q", want), func() error {
		s := snapshot.Load(rundir.At(string(c.Host)))
		if s == nil {
			return fmt.Errorf("there is no snapshot")
		}
		var phases []rules.Phase
		for _, a := range s.Assignments {
			phases = append(phases, a.Phase)
		}
		if !slices.Equal(phases, want) {
			return fmt.Errorf("the assignments are %+v", s.Assignments)
		}
		return nil
	})
}

// TestRules begins with the values that the manual's page on rules begins with.
func TestRules(t *testing.T) {
	t.Parallel()
	const (
		shared, big      = "nvidia.com/gpu.shared", "nvidia.com/l40s"
		mig2, mig3, mig7 = "nvidia.com/mig-2g.20gb", "nvidia.com/mig-3g.40gb", "nvidia.com/mig-7g.80gb"
		applied, pending = rules.Applied, rules.Pending
		changed          = `gpus:
  - {match: {model: "*A4000*"}, resource: example.com/video}
  - {match: {model: "*L40S*"}, resource: nvidia.com/l40s, shares: 2, powerLimitWatts: 300}
  - {match: {model: "*A100*"}, mig: [7g.80gb]}
  - {match: {node: "gpu-*", model: "*T4"}, offer: none}
  - {match: {model: H100}, shares: 2}
`
	)
	_, recipes, _ := strings.Cut(repo.Read("docs/rules.md"), "```yaml\n")
	recipes, _, _ = strings.Cut(recipes, "```")
	machine := simgpu.NewMachine(4)
	gpus := machine.GPUs
	for i, name := range []string{"NVIDIA RTX A4000", "NVIDIA L40S", "NVIDIA A100-SXM4-80GB", "Tesla T4"} {
		gpus[i].Name = name
		gpus[i].NoMIG = i != 2
	}
	gpus[2].Architecture = nvml.DEVICE_ARCH_AMPERE
	c := newClusterOn(t, node.Options{Machine: &machine})

	awaitRecipes := func() (ids []string) {
		for _, offer := range []struct {
			resource string
			count    int
		}{{shared, 4}, {big, 1}, {mig3, 1}, {mig2, 2}, {gpuResource, 1}} {
			c.awaitOffered(offer.resource, offer.count)
			ids = append(ids, c.offered(offer.resource)...)
		}
		return slices.Sorted(slices.Values(ids))
	}
	start := func(name, resource string) {
		c.apply(pod(name, "", []string{c.container("main", limit(resource, 1))}))
	}

	t.Log("one GPU is shared, one kept whole, and one cut in three")
	c.installRules(recipes)
	ids := awaitRecipes()
	require.Equal(t, 250, c.GPUState(gpus[1]).Watts)
	for name, resource := range map[string]string{"first": shared, "second": shared, "model": big, "part": mig3, "desk": gpuResource} {
		start(name, resource)
	}
	c.requireGPUs("first", "main", gpus[0].UUID)
	c.requireGPUs("second", "main", gpus[0].UUID)
	c.requireGPUs("model", "main", gpus[1].UUID)
	c.requireGPUs("part", "main", c.offered(mig3)...)
	c.requireGPUs("desk", "main", gpus[3].UUID)
	cut := c.GPUState(gpus[2])
	c.requirePluginShowsRecipes()

	t.Log("each rule changes under its pods")
	requireWaits := func() {
		c.awaitPhases(pending, pending, pending, rules.Releasing)
		c.awaitOffered(gpuResource, 0)
		c.awaitOffered(shared, 4)
		c.awaitOffered(big, 1)
		c.awaitOffered(mig2, 2)
		require.Empty(t, c.offered("example.com/video"))
		require.Equal(t, cut, c.GPUState(gpus[2]))
	}
	c.installRules(changed)
	requireWaits()
	for _, holders := range []string{"default/first, default/second", "default/model", "default/part"} {
		c.awaitDoctor("because it is held by " + holders)
	}
	require.Equal(t, 300, c.GPUState(gpus[1]).Watts, "a power limit applies at once")
	c.requirePluginShowsChanges()
	start("third", shared)
	c.requireGPUs("third", "main", gpus[0].UUID)

	t.Log("they wait across a restart, also one that finds no word of the old rules, and across a rollback")
	restart := c.processOf("nri-gpu\x00run")
	restart(syscall.SIGSTOP)
	c.Host.Remove(rundir.Path + "/" + rundir.StatusFile)
	restart(syscall.SIGKILL)
	c.awaitPhases(pending, pending, pending, rules.Releasing)
	c.awaitOffered(big, 1)
	require.Empty(t, c.offered("example.com/video"))
	c.must("helm", "rollback", "nri-gpu", "1", "--namespace", "nri-gpu")
	c.awaitRollout()
	c.awaitPhases(applied, applied, applied, applied)
	require.Equal(t, ids, awaitRecipes())
	c.installRules(changed)
	requireWaits()
	require.Equal(t, strings.Repeat("Running0", 6), c.kubectl("get", "pods", "-o", "jsonpath={range .items[*]}{.status.phase}{.status.containerStatuses[0].restartCount}{end}"))

	t.Log("a pod keeps a GPU that is no longer offered, also when its container starts again")
	c.killContainer("desk")
	c.awaitOutput("1", "get", "pod", "desk", "-o", "jsonpath={.status.containerStatuses[?(@.ready==true)].restartCount}")
	c.requireGPUs("desk", "main", gpus[3].UUID)

	t.Log("each change applies by itself when its holders have gone")
	c.kubectl("delete", "pods", "--all", "--now")
	awaitChanged := func() []string {
		c.awaitPhases(applied, applied, applied, applied)
		c.awaitOffered("example.com/video", 1)
		c.awaitOffered(big, 2)
		c.awaitOffered(mig7, 1)
		require.Empty(t, slices.Concat(c.offered(shared), c.offered(mig2), c.offered(mig3), c.offered(gpuResource)))
		require.NotContains(t, c.Host.Read("/run/cdi/nri-gpu.json"), gpus[3].UUID)
		require.Equal(t, 300, c.GPUState(gpus[1]).Watts)
		return slices.Sorted(slices.Values(slices.Concat(c.offered("example.com/video"), c.offered(big), c.offered(mig7))))
	}
	ids = awaitChanged()

	t.Log("the node comes back the same after a reboot")
	c.Reboot()
	require.Empty(t, c.GPUState(gpus[2]).Instances)
	c.start()
	require.Equal(t, ids, awaitChanged())
	start("video", "example.com/video")
	start("large", mig7)
	c.requireGPUs("video", "main", gpus[0].UUID)
	c.requireGPUs("large", "main", c.offered(mig7)...)
	require.NotContains(t, c.inPod("doctor").Stdout, "rule-")
}
