package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
)

// cutInThree fits only with its 3g.40gb in the GPU's second half.
const cutInThree = "mig: [3g.40gb, 2g.20gb, 2g.20gb]"

var threeProfiles = []string{"2g.20gb", "2g.20gb", "3g.40gb"}

// gpuRules returns the flag for a file that gives the node's GPUs, in their order, these settings. An empty one gives none.
func gpuRules(n *node.Node, settings ...string) string {
	lines := []string{"gpus:"}
	for i, setting := range settings {
		if setting != "" {
			lines = append(lines, fmt.Sprintf("  - {match: {uuid: %s}, %s}", n.Machine.GPUs[i].UUID, setting))
		}
	}
	n.Dir.Write("gpus.yaml", strings.Join(lines, "\n"))
	return "--gpu-rules=" + n.Dir.Path("gpus.yaml")
}

// awaitRules waits until NVML has been asked since a time, and no change is under way.
func awaitRules(t *testing.T, n *node.Node, since time.Time) (s *snapshot.Snapshot) {
	t.Helper()
	require.NoError(t, node.Await(2*time.Minute, func() error {
		s = snapshot.Load(rundir.At(string(n.Host)))
		if s == nil || s.AskedAt.Before(since) {
			return errors.New("NVML has not been asked")
		}
		if len(s.Assignments) == 0 || slices.ContainsFunc(s.Assignments, func(a rules.Assignment) bool { return a.Phase != rules.Applied }) {
			return fmt.Errorf("the assignments are %+v, and the findings %v", s.Assignments, s.Findings)
		}
		return nil
	}))
	return s
}

// applyRules starts an instance, and returns when it has done what it can.
func applyRules(t *testing.T, n *node.Node, flags ...string) (*node.Plugin, *snapshot.Snapshot) {
	t.Helper()
	node.WriteAllocations(n.Host)
	since := time.Now()
	plugin := n.SpawnPlugin(flags...)
	return plugin, awaitRules(t, n, since)
}

// ruleFailure returns the finding rule-failed of a GPU, with its fix.
func ruleFailure(s *snapshot.Snapshot, gpu simgpu.GPU) string {
	for _, finding := range s.Findings {
		if finding.Code == "rule-failed" && strings.Contains(finding.Message, gpu.UUID) {
			return finding.Message + ". " + finding.Fix
		}
	}
	return ""
}

func requireCut(t *testing.T, n *node.Node, gpu simgpu.GPU, profiles ...string) {
	t.Helper()
	state := n.GPUState(gpu)
	require.Equal(t, profiles, state.Profiles())
	require.Len(t, state.Instances, len(profiles))
	require.Equal(t, len(profiles) > 0, state.MIGMode)
	require.Equal(t, state.MIGMode, state.PendingMIGMode)
	for _, instance := range state.Instances {
		require.Contains(t, n.Host.Read(specFile), instance.UUID)
	}
}

func TestMIGDevicesAreMadeKeptAndRemoved(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(3)
	gpus := machine.GPUs
	gpus[1].HidesProfiles = true
	gpus[2].MIG = []string{simgpu.UUID("MIG", 0)}
	n := node.New(t, node.Options{Machine: &machine})

	plugin, s := applyRules(t, n, gpuRules(n, cutInThree, "mig: [1g.10gb+me, 4g.40gb, 1g.20gb]"))
	require.Empty(t, s.Findings)
	requireCut(t, n, gpus[0], threeProfiles...)
	requireCut(t, n, gpus[1], "1g.10gb+me", "1g.20gb", "4g.40gb")
	require.Empty(t, n.GPUState(gpus[2]).Changes, "no rule speaks of it")
	cut := n.GPUState(gpus[0])

	t.Log("the same list in another order changes nothing, while other GPUs change")
	plugin.Stop(syscall.SIGTERM)
	secondRules := gpuRules(n, "mig: [2g.20gb, 3g.40gb, 2g.20gb]", "mig: []", "mig: [7g.80gb]")
	_, s = applyRules(t, n, secondRules)
	require.Empty(t, s.Findings)
	require.Equal(t, cut, n.GPUState(gpus[0]))
	requireCut(t, n, gpus[1])
	requireCut(t, n, gpus[2], "7g.80gb")

	t.Log("they come back after a reboot, and a container gets just its own")
	n.Reboot()
	require.Empty(t, n.GPUState(gpus[0]).Instances)
	plugin, _ = applyRules(t, n, secondRules)
	require.Equal(t, cut.Instances, n.GPUState(gpus[0]).Instances)
	require.NoError(t, node.Await(time.Minute, plugin.Ready))
	uuid := cut.Instances[1].UUID
	answers := run(t, trustedPod(n, uuid), node.ContainerSpec{Ask: []string{node.ListGPUs}})
	require.Equal(t, []string{gpus[0].UUID, uuid}, answers.GPUs())
}

func TestAGPUThatCannotHaveItsProfilesIsLeftAsItWas(t *testing.T) {
	t.Parallel()
	const tooMany = "mig: [4g.40gb, 3g.40gb, 1g.10gb]"
	machine := simgpu.NewMachine(6)
	gpus := machine.GPUs
	for _, i := range []int{0, 4} {
		gpus[i].MIG = []string{simgpu.UUID("MIG", i)}
	}
	gpus[1].NoMIG = true
	gpus[2].HidesProfiles = true
	gpus[4].RefusedProfile = "2g.20gb"
	n := node.New(t, node.Options{Machine: &machine})
	_, s := applyRules(t, n, gpuRules(n, tooMany, cutInThree, tooMany, "mig: [3g.20gb]", cutInThree, cutInThree))

	const profiles = "its profiles are 1g.10gb (up to 7), 1g.10gb+me (up to 1), 1g.20gb (up to 4), 2g.20gb (up to 3), 3g.40gb (up to 2), 4g.40gb (up to 1), 7g.80gb (up to 1)"
	require.Contains(t, ruleFailure(s, gpus[0]), "they do not fit on it together; "+profiles)
	require.Contains(t, ruleFailure(s, gpus[1]), "this card has no MIG")
	require.Contains(t, ruleFailure(s, gpus[2]), "they do not fit on it together; "+profiles)
	require.Contains(t, ruleFailure(s, gpus[3]), "it has no profile 3g.20gb; "+profiles)
	require.Contains(t, ruleFailure(s, gpus[4]), "would not create the GPU instance 2g.20gb: Insufficient Resources")
	for _, i := range []int{0, 1, 3} {
		require.Empty(t, n.GPUState(gpus[i]).Changes)
	}
	require.Equal(t, []string{"mode on", "mode off"}, n.GPUState(gpus[2]).Changes)
	requireCut(t, n, gpus[4], "1g.10gb")
	requireCut(t, n, gpus[5], threeProfiles...)
	requireGPUs(t, n, trustedPod(n, "1,2,3"), node.ContainerSpec{}, 1, 2, 3)
}

func TestAPendingMIGModeTakesAResetOrAReboot(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(3)
	gpus := machine.GPUs
	for i := range gpus {
		gpus[i].Architecture = nvml.DEVICE_ARCH_AMPERE
		gpus[i].CannotReset = i > 0
	}
	n := node.New(t, node.Options{Machine: &machine})
	// The power limit turns persistence mode on, which stands in the way of a reset.
	const withLimit = cutInThree + ", powerLimitWatts: 250"
	plugin, s := applyRules(t, n, gpuRules(n, withLimit, withLimit, cutInThree))
	requireCut(t, n, gpus[0], threeProfiles...)
	require.Contains(t, n.GPUState(gpus[0]).Changes, "reset")
	require.Regexp(t, "needs a reset, and nvidia-smi would not reset it: .*Not Supported. Drain and reboot the node$", ruleFailure(s, gpus[1]))
	for _, gpu := range gpus[:2] {
		require.Equal(t, 250, n.GPUState(gpu).Watts)
		require.True(t, n.GPUState(gpu).Persistent)
	}
	requireGPUs(t, n, trustedPod(n, "1"), node.ContainerSpec{}, 1)

	t.Log("an empty list cancels the pending mode")
	require.True(t, n.GPUState(gpus[2]).PendingMIGMode)
	plugin.Stop(syscall.SIGTERM)
	secondRules := gpuRules(n, cutInThree, cutInThree, "mig: []")
	applyRules(t, n, secondRules)
	requireCut(t, n, gpus[2])

	t.Log("a reboot completes the change")
	n.Reboot()
	_, s = applyRules(t, n, secondRules)
	require.Empty(t, s.Findings)
	requireCut(t, n, gpus[1], threeProfiles...)
	require.NotContains(t, n.GPUState(gpus[0]).Changes, "reset", "the mode outlives a reboot")
}

func TestAChangeOfMIGWaitsForAProgramOfTheHost(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(3)
	gpus := machine.GPUs
	gpus[0].MIG = []string{simgpu.UUID("MIG", 0), simgpu.UUID("MIG", 1)}
	gpus[0].InUse = gpus[0].MIG[1:]
	gpus[1].InUse = []string{gpus[1].UUID}
	gpus[2].InUse = []string{gpus[2].UUID}
	gpus[2].Architecture = nvml.DEVICE_ARCH_AMPERE
	n := node.New(t, node.Options{Machine: &machine})
	_, s := applyRules(t, n, gpuRules(n, cutInThree, cutInThree, cutInThree), "--nvml-interval=10s")
	require.Contains(t, ruleFailure(s, gpus[0]), "would not destroy its MIG device 1g.10gb: In use by another client. Stop the program")
	require.Contains(t, ruleFailure(s, gpus[1]), "would not turn MIG on: In use by another client. Stop the program")
	require.Contains(t, ruleFailure(s, gpus[2]), "In use by another client. Drain and reboot the node. Or stop what has the GPU open")
	requireCut(t, n, gpus[0], "1g.10gb", "1g.10gb")

	for i := range gpus {
		gpus[i].InUse = nil
	}
	n.SetMachine(machine)
	eventually(t, "all are cut", func() bool {
		return !slices.ContainsFunc(gpus, func(gpu simgpu.GPU) bool { return !slices.Equal(n.GPUState(gpu).Profiles(), threeProfiles) })
	})
	require.Empty(t, awaitRules(t, n, s.AskedAt).Findings)
}

func TestACrashDuringAChangeOfMIGHealsAtTheNextStart(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(2)
	gpus := machine.GPUs
	machine.CrashAfter = 1
	gpus[1].MIG = []string{simgpu.UUID("MIG", 0), simgpu.UUID("MIG", 1)}
	n := node.New(t, node.Options{Machine: &machine})
	flag := gpuRules(n, cutInThree, "mig: [1g.10gb]")
	plugin, s := applyRules(t, n, flag)
	require.Contains(t, ruleFailure(s, gpus[0]), "NVML failed during the change")
	require.Equal(t, []string{"mode on"}, n.GPUState(gpus[0]).Changes)
	require.Equal(t, []string{"1g.10gb"}, n.GPUState(gpus[1]).Profiles())
	require.Len(t, n.GPUState(gpus[1]).Instances, 2, "it has its list, and a bare instance")

	plugin.Stop(syscall.SIGKILL)
	machine.CrashAfter = 3
	n.SetMachine(machine)
	plugin, _ = applyRules(t, n, flag)
	require.Equal(t, []string{"3g.40gb"}, n.GPUState(gpus[0]).Profiles())
	require.Len(t, n.GPUState(gpus[0]).Instances, 2, "it has a part of its list, and a bare instance")
	requireCut(t, n, gpus[1], "1g.10gb")

	plugin.Stop(syscall.SIGKILL)
	machine.CrashAfter = 0
	n.SetMachine(machine)
	_, s = applyRules(t, n, flag)
	require.Empty(t, s.Findings)
	requireCut(t, n, gpus[0], threeProfiles...)
}

func TestANodesOnlyGPUIsCutWhenItBootsWithMIGOnAndNoDevices(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(1)
	machine.GPUs[0].Architecture = nvml.DEVICE_ARCH_AMPERE
	n := node.New(t, node.Options{Machine: &machine})
	for range 2 {
		plugin, _ := applyRules(t, n, gpuRules(n, cutInThree))
		require.NoError(t, node.Await(time.Minute, plugin.Ready))
		requireCut(t, n, machine.GPUs[0], threeProfiles...)
		n.Reboot()
		require.True(t, n.GPUState(machine.GPUs[0]).MIGMode)
	}
}
