package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
)

func TestAPowerLimitIsAppliedAndAppliedAgain(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(4)
	gpus := machine.GPUs
	gpus[2].FixedPower = true
	n := node.New(t, node.Options{Machine: &machine})
	flag := gpuRules(n, "powerLimitWatts: 250", "powerLimitWatts: 100", "powerLimitWatts: 250", "powerLimitWatts: 700")
	plugin, s := applyRules(t, n, flag, "--nvml-interval=2s")
	require.Empty(t, ruleFailure(s, gpus[0]))
	require.Contains(t, ruleFailure(s, gpus[1]), "100 W is outside its range of 200 to 700 W")
	require.Contains(t, ruleFailure(s, gpus[2]), "this card has no power limit that can be set")
	require.NoError(t, node.Await(time.Minute, plugin.Ready))
	requireGPUs(t, n, trustedPod(n, "all"), node.ContainerSpec{}, 0, 1, 2, 3)

	t.Log("only a limit that differs is set, however often NVML is asked")
	awaitRules(t, n, time.Now())
	require.Equal(t, []string{"limit 250000", "persistence 1"}, n.GPUState(gpus[0]).Changes)
	for _, gpu := range gpus[1:] {
		require.Empty(t, n.GPUState(gpu).Changes)
	}

	n.LosePowerLimit(gpus[0])
	eventually(t, "the limit is back", func() bool { return n.GPUState(gpus[0]).Watts == 250 })

	t.Log("without the key the limit stays, until a reboot")
	plugin.Stop(syscall.SIGTERM)
	applyRules(t, n, gpuRules(n, "", "powerLimitWatts: 300"))
	require.Equal(t, 250, n.GPUState(gpus[0]).Watts)
	n.Reboot()
	applyRules(t, n, gpuRules(n, "", "powerLimitWatts: 300"))
	require.Equal(t, simgpu.DefaultWatts, n.GPUState(gpus[0]).Watts)
	require.Equal(t, 300, n.GPUState(gpus[1]).Watts)
}

func TestOnlyTheOwnerChangesAGPU(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	gpus := n.Machine.GPUs
	owner, _ := applyRules(t, n, gpuRules(n, "powerLimitWatts: 250"))
	require.NoError(t, node.Await(time.Minute, owner.Ready))
	n.LosePowerLimit(gpus[0])
	before := []simgpu.State{n.GPUState(gpus[0]), n.GPUState(gpus[1])}

	n.StartPlugin(gpuRules(n, "powerLimitWatts: 300", cutInThree))
	require.NoError(t, n.Exec(n.Command("init")).Err())
	require.True(t, examine(t, n).Ready)
	require.Equal(t, before, []simgpu.State{n.GPUState(gpus[0]), n.GPUState(gpus[1])})

	handedOver := time.Now()
	owner.Stop(syscall.SIGTERM)
	eventually(t, "the new owner has set its limit", func() bool { return n.GPUState(gpus[0]).Watts == 300 })
	eventually(t, "and cut its GPU", func() bool { return len(n.GPUState(gpus[1]).Profiles()) == 3 })
	awaitRules(t, n, handedOver)
	requireCut(t, n, gpus[1], threeProfiles...)
}
