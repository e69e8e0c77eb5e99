//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var claimRounds = flag.Int("claim-rounds", 2, "how many disturbances the soak of claims makes")

// claimDisturbances begins with the two that the test's other steps do not make. Unlike a limit's, a claim's pod must be admitted under each.
func (c *claimsCluster) claimDisturbances() []soakDisturbance {
	upgrades := 0
	return []soakDisturbance{
		{name: "the DRA driver killed", do: func() { c.processOf("nri-gpu-kube\x00")(syscall.SIGKILL) }},
		{name: "nri-gpu killed", do: func() { c.processOf("nri-gpu\x00run")(syscall.SIGKILL) }},
		{name: "nri-gpu upgraded", do: func() {
			upgrades++
			c.installDRA("", fmt.Sprint("--set-string=podAnnotations.release=", upgrades))
		}},
		{name: "the API server killed", do: func() {
			c.apiServer.Stop(syscall.SIGKILL)
			c.startAPIServer()
		}},
		{name: "a GPU lost for a while", mayFailWith: []string{podNotStarted}, do: func() {
			c.setLost(c.small, true)
			c.awaitPublished(c.all(c.small)...)
			c.setLost(c.small, false)
		}},
		{name: "the kubelet killed", mayFailWith: []string{podNotStarted}, do: func() {
			c.kubelet.Stop(syscall.SIGKILL)
			c.startKubelet()
		}},
		{name: "containerd killed", mayFailWith: []string{podNotStarted}, do: func() {
			c.StopContainerd(syscall.SIGKILL)
			c.StartContainerd()
		}},
	}
}

// soak keeps all four places for a whole GPU taken. Each round replaces two or more of the pods under a disturbance.
func (c *claimsCluster) soak(t *testing.T) {
	places := c.all(c.mig...)
	disturbances := c.claimDisturbances()
	random := rand.New(rand.NewPCG(1, 0))
	// holders holds the pods that run. gpuOf holds what each of them sees.
	var holders []string
	gpuOf := map[string]string{}
	var served, failed int
	for round := range *claimRounds {
		d := disturbances[round%len(disturbances)]
		random.Shuffle(len(holders), func(i, j int) { holders[i], holders[j] = holders[j], holders[i] })
		staying := min(len(holders), random.IntN(3))
		leaving := slices.Clone(holders[staying:])
		holders = holders[:staying]
		undisturbed := c.containerIDs(holders...)

		// The new pods come first, so that they race the old ones for their GPUs.
		var arriving []string
		var manifest strings.Builder
		for i := range len(places) - staying {
			name := fmt.Sprint("r", round, "-", i)
			arriving = append(arriving, name)
			manifest.WriteString(claim(name, gpuClass, "") + c.claimPod(name, `"restartPolicy": "Never"`))
		}
		c.apply(manifest.String())
		c.deletePods(leaving...)
		time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
		d.do()

		for _, name := range arriving {
			if outcome := c.awaitOutcome(name); outcome != podServed {
				require.Contains(t, d.mayFailWith, outcome, "%s: %s", d.name, c.kubectl("describe", "pod", name))
				failed++
				c.deletePods(name)
				continue
			}
			served++
			gpuOf[name] = c.requireGPUs(name, "main", c.claimed(name)...).GPUs()[0]
			holders = append(holders, name)
		}
		require.Equal(t, undisturbed, c.containerIDs(holders[:staying]...), d.name)
		free := slices.Clone(places)
		for _, name := range holders {
			i := slices.Index(free, gpuOf[name])
			require.NotEqual(t, -1, i, "%s: %s has %s, which others of %q have too", d.name, name, gpuOf[name], holders)
			free = slices.Delete(free, i, i+1)
		}
	}
	t.Logf("%d pods were served, and %d failed to start", served, failed)
	require.LessOrEqual(t, failed, served/4)
}

func (c *claimsCluster) deletePods(names ...string) {
	c.t.Helper()
	if len(names) > 0 {
		c.kubectl(append([]string{"delete", "pods", "--wait=false"}, names...)...)
	}
}
