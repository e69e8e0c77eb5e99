//go:build cluster

package cluster

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
)

var soakRounds = flag.Int("rounds", 8, "how many disturbances TestSoakWithTheKubelet makes")

// The outcomes of a pod. A pod that failed has Kubernetes's reason as its outcome.
const (
	podServed = "served"
	// podNotAdmitted is the outcome of a pod that reaches the kubelet while no device plugin is registered there.
	podNotAdmitted = "UnexpectedAdmissionError"
	// podNotStarted is the outcome of a pod whose container containerd was starting when it, or the kubelet, ended.
	podNotStarted = "StartError"
)

type soakDisturbance struct {
	name string
	do   func()
	// mayFailWith holds the ways in which a pod may fail under this disturbance. If it is empty, every pod must run.
	mayFailWith []string
}

// soakDisturbances takes a function that installs the chart, with more arguments for Helm.
func (c *cluster) soakDisturbances(install func(args ...string)) []soakDisturbance {
	hang := func(signal func(syscall.Signal)) {
		signal(syscall.SIGSTOP)
		time.Sleep(3 * time.Second)
		signal(syscall.SIGCONT)
	}
	upgrades := 0
	hasRules := false
	return []soakDisturbance{
		{
			name: "nri-gpu killed",
			do:   func() { c.processOf("nri-gpu\x00run")(syscall.SIGKILL) },
			// The registration ends with the process.
			mayFailWith: []string{podNotAdmitted},
		},
		{
			name: "nri-gpu hung",
			do:   func() { hang(c.processOf("nri-gpu\x00run")) },
		},
		{
			name: "nri-gpu upgraded",
			do: func() {
				upgrades++
				install(fmt.Sprint("--set-string=podAnnotations.release=", upgrades), c.soakRules(hasRules))
			},
			// The new instance registers only when the old one has left.
			mayFailWith: []string{podNotAdmitted},
		},
		{
			name: "rules changed",
			do: func() {
				hasRules = !hasRules
				install(c.soakRules(hasRules))
				// This pod may get what is left under the old rules, or what has changed already. It need not fit.
				c.apply(pod("late", "", []string{c.container("main", oneGPU)}, `"restartPolicy": "Never"`, `"nodeName": "gpu-node"`))
				if c.awaitOutcome("late") == podServed {
					c.requireItsAllocation("late", "main")
				}
			},
			// Besides, a GPU that is free is withdrawn for a moment.
			mayFailWith: []string{podNotAdmitted},
		},
		{
			name: "containerd killed",
			do: func() {
				c.StopContainerd(syscall.SIGKILL)
				c.StartContainerd()
			},
			mayFailWith: []string{podNotStarted},
		},
		{
			name: "containerd hung",
			do:   func() { hang(c.SignalContainerd) },
		},
		{
			name: "kubelet killed",
			do: func() {
				c.kubelet.Stop(syscall.SIGKILL)
				c.startKubelet()
			},
			// A new kubelet admits the node's pods before any device plugin has registered with it.
			// The old one's end cancels the starts that it had asked containerd for.
			mayFailWith: []string{podNotAdmitted, podNotStarted},
		},
		{
			name: "kubelet hung",
			do:   func() { hang(c.kubelet.Signal) },
		},
	}
}

// soakRules returns one of two arguments for Helm. Under both the node has 8 devices, but each GPU has other ones.
func (c *cluster) soakRules(hasRules bool) string {
	if !hasRules {
		return `--set-json=gpus=[{"mig": []}]`
	}
	return fmt.Sprintf(`--set-json=gpus=[{"match": {"uuid": %q}, "shares": 4}, {"match": {"uuid": %q}, "mig": ["3g.40gb", "3g.40gb"]}, {"shares": 1, "resource": "nvidia.com/gpu"}]`,
		c.Machine.GPUs[0].UUID, c.Machine.GPUs[1].UUID)
}

// requireNoGPUGivenTwice goes by the kubelet's own list. Only shares of one device, or MIG devices of one GPU, may be with several pods.
func (c *cluster) requireNoGPUGivenTwice() {
	c.t.Helper()
	taken, err := kubelet.NewRecords(hostfs.Root(c.Host), kubelet.DefaultDir).TakenNow(c.t.Context())
	require.NoError(c.t, err)
	for _, gpu := range c.Machine.GPUs {
		var whole, parts int
		for _, offer := range taken {
			isMIGDevice := slices.ContainsFunc(c.GPUState(gpu).Instances, func(mig simgpu.Instance) bool { return mig.UUID == offer.UUID })
			switch {
			case offer.UUID == gpu.UUID && offer.Shares == 0:
				whole++
			case offer.UUID == gpu.UUID || isMIGDevice:
				parts++
			}
		}
		require.True(c.t, whole == 0 || whole+parts == 1, "%s is given twice: %+v", gpu.UUID, taken)
	}
}

// NRI is off, so that nothing but the CDI names gives a GPU, and nothing repairs a miss.
func TestSoakWithTheKubelet(t *testing.T) {
	t.Parallel()
	c := newClusterOn(t, node.Options{NoNRI: true, Machine: new(simgpu.NewMachine(4))})
	install := func(args ...string) {
		const twoReplicas = `{"sharing": {"timeSlicing": {"resources": [{"name": "gpu", "replicas": 2}]}}}`
		c.install(twoReplicas, append([]string{builtin}, args...)...)
	}
	install()
	disturbances := c.soakDisturbances(install)
	random := rand.New(rand.NewPCG(1, 0))
	counts := map[string]int{}
	var all, failed int
	for round := range *soakRounds {
		d := disturbances[round%len(disturbances)]
		c.awaitPhases(rules.Applied, rules.Applied, rules.Applied, rules.Applied)
		c.awaitOffered(gpuResource, 8)
		pods := c.createSoakPods(round)
		time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
		d.do()
		for _, name := range pods {
			outcome := c.awaitOutcome(name)
			counts[d.name+": "+outcome]++
			all++
			if outcome == podServed {
				c.requireItsAllocation(name, "main")
				continue
			}
			failed++
			if !slices.Contains(d.mayFailWith, outcome) {
				t.Errorf("%s: the pod %s failed with %s:\n%s", d.name, name, outcome, c.kubectl("describe", "pod", name))
			}
		}
		c.requireNoGPUGivenTwice()
		c.kubectl("delete", "pods", "--all", "--now")
	}
	for _, result := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d %s", counts[result], result)
	}
	require.Positive(t, all, "no pod was created")
	require.LessOrEqual(t, failed, all/5, "more than a fifth of the %d pods failed", all)
}

// createSoakPods creates four pods that are never restarted, with one GPU or two, and returns their names.
func (c *cluster) createSoakPods(round int) []string {
	var names []string
	var manifest strings.Builder
	for i, gpus := range []int{1, 2, 1, 2} {
		name := fmt.Sprint("r", round, "-", i)
		names = append(names, name)
		manifest.WriteString(pod(name, "", []string{c.container("main", limit(gpuResource, gpus))}, `"restartPolicy": "Never"`))
	}
	c.apply(manifest.String())
	return names
}

// awaitOutcome waits until a pod has run or failed.
func (c *cluster) awaitOutcome(name string) (outcome string) {
	c.until(name+" has run or failed", func() error {
		if _, err := node.ParseAnswers(c.try("kubectl", "logs", name).Stdout); err == nil {
			outcome = podServed
			return nil
		}
		const phaseAndReasons = "jsonpath={.status.phase} {.status.reason} {.status.containerStatuses[0].state.*.reason}"
		status := c.try("kubectl", "get", "pod", name, "-o", phaseAndReasons).Stdout
		reasons, hasFailed := strings.CutPrefix(status, "Failed ")
		if !hasFailed {
			return fmt.Errorf("it is %s", status)
		}
		// The pod's own reason comes first. Only a pod that was admitted has none, and then its container's counts.
		reason, _, _ := strings.Cut(strings.TrimSpace(reasons), " ")
		outcome = cmp.Or(reason, "no reason")
		return nil
	})
	return outcome
}
