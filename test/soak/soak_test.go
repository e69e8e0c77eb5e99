// Package soak creates containers while the plugin, containerd and the driver are disturbed at random.
package soak

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

var (
	containers = flag.Int("containers", 160, "how many containers to create")
	seed       = flag.Uint64("seed", 1, "the seed of the disturbances and the containers")
)

const perRound = 16

type soak struct {
	*node.Node
	t      *testing.T
	plugin *node.Plugin
	pod    *node.Pod
	gpus   []simgpu.GPU
	counts map[string]int
}

// attempt is one container. gpu is the index that it should get, or -1.
type attempt struct {
	gpu int
	ctr *node.Container
	err error
}

func (s *soak) create(kind int) attempt {
	a, spec := attempt{gpu: -1}, node.ContainerSpec{Name: "plain", Ask: []string{"load:libcuda.so.1", "stay"}}
	for _, gpu := range s.gpus {
		spec.Ask = append(spec.Ask, fmt.Sprintf("mknod:%d:%d", simgpu.Major, gpu.Minor))
	}
	switch {
	case kind < len(s.gpus):
		a.gpu, spec.Name, spec.Env = kind, "gpu-"+strconv.Itoa(kind), []string{"NVIDIA_VISIBLE_DEVICES=all"}
	case kind == len(s.gpus):
		spec.Env = []string{"NVIDIA_VISIBLE_DEVICES=all"}
	}
	a.ctr, a.err = s.pod.Create(spec)
	return a
}

// round creates containers while disturb runs, and then starts and judges each.
func (s *soak) round(random *rand.Rand, name string, disturb func()) {
	attempts := make([]attempt, perRound)
	var group sync.WaitGroup
	group.Go(disturb)
	var next atomic.Int32
	kinds := random.Perm(perRound)
	for range 2 {
		group.Go(func() {
			for i := next.Add(1) - 1; i < perRound; i = next.Add(1) - 1 {
				// Like the kubelet, try again when containerd itself is away.
				_ = node.Await(30*time.Second, func() error {
					if attempts[i] = s.create(kinds[i] % (len(s.gpus) + 2)); strings.Contains(fmt.Sprint(attempts[i].err), "nri-gpu: ") {
						return nil
					}
					return attempts[i].err
				})
				time.Sleep(15 * time.Millisecond)
			}
		})
	}
	group.Wait()
	require.NoError(s.t, node.Await(time.Minute, s.plugin.Ready), name)
	for _, a := range attempts {
		s.counts[name+": "+s.judge(name, a)]++
	}
}

func (s *soak) judge(round string, a attempt) string {
	if a.err != nil {
		require.ErrorContains(s.t, a.err, "nri-gpu: ", round)
		require.GreaterOrEqual(s.t, a.gpu, 0, "%s: we failed a plain container: %v", round, a.err)
		require.NotEqual(s.t, "hand-over", round, a.err)
		return "refused"
	}
	defer a.ctr.Remove()
	require.NoError(s.t, a.ctr.Start(), round)
	answers := tools.Must(a.ctr.Answers())
	var has []int
	for i, gpu := range s.gpus {
		if answers[fmt.Sprintf("mknod:%d:%d", simgpu.Major, gpu.Minor)] != "EPERM" {
			has = append(has, i)
		}
	}
	switch {
	case a.gpu < 0:
		require.Empty(s.t, has, "%s: a plain container has a GPU", round)
		return "plain"
	case has != nil:
		require.Equal(s.t, []int{a.gpu}, has, round)
		require.Contains(s.t, answers["load:libcuda.so.1"], "libcuda.so.")
		return "served"
	}
	require.Contains(s.t, []string{"plugin killed", "containerd restarted"}, round, "a container was missed")
	require.NoError(s.t, node.Await(time.Minute, func() error {
		for line := range strings.Lines(s.plugin.Log()) {
			if strings.Contains(line, "msg=missed") && strings.Contains(line, a.ctr.ID) {
				return nil
			}
		}
		return fmt.Errorf("%s: the miss of %s is not reported", round, a.ctr.ID)
	}))
	return "missed and reported"
}

func TestSoak(t *testing.T) {
	machine := simgpu.NewMachine(3)
	s := &soak{Node: node.New(t, node.Options{Machine: &machine}), t: t, gpus: machine.GPUs, counts: map[string]int{}}
	s.plugin, s.pod = s.StartPlugin(), s.RunPod(node.PodSpec{})
	var allocations []node.Allocation
	for i, gpu := range s.gpus {
		allocations = append(allocations, node.Allocation{PodUID: s.pod.UID, Container: "gpu-" + strconv.Itoa(i), Reply: node.EnvReply(gpu.UUID)})
	}
	node.WriteAllocations(s.Host, allocations...)
	drivers := []*simgpu.Driver{simgpu.Simulated("580.95.05"), s.Driver}
	// The first two end the plugin's process.
	names := []string{"plugin killed", "hand-over", "containerd restarted", "driver changed", "calm"}
	disturbances := []func(){
		func() {
			s.plugin.Stop(syscall.SIGKILL)
			s.plugin = s.SpawnPlugin()
		},
		func() {
			next := s.StartPlugin()
			s.plugin.Stop(syscall.SIGTERM)
			s.plugin = next
		},
		func() {
			s.StopContainerd(syscall.SIGTERM)
			s.StartContainerd()
		},
		func() {
			s.SetDriver(drivers[0])
			assert.NoError(t, node.Await(time.Minute, func() error {
				if !strings.Contains(s.Host.Read("/run/cdi/nri-gpu.json"), drivers[0].Version) {
					return fmt.Errorf("%s is not served", drivers[0].Version)
				}
				return nil
			}))
			slices.Reverse(drivers)
		},
		func() {},
	}

	// One process must live through the second half, or a leak could not show.
	random, rounds := rand.New(rand.NewPCG(*seed, 0)), (*containers+perRound-1)/perRound
	var order []int
	var samples [][3]float64
	for round := range rounds {
		skip := map[bool]int{true: 2}[round >= rounds/2]
		if len(order) == 0 || round == rounds/2 {
			order = random.Perm(len(names) - skip)
		}
		kind, delay := order[0]+skip, time.Duration(random.IntN(60))*time.Millisecond
		order = order[1:]
		s.round(random, names[kind], func() {
			time.Sleep(delay)
			disturbances[kind]()
		})
		if skip > 0 {
			samples = append(samples, [3]float64{s.plugin.Metric("go_goroutines"), s.plugin.Metric("process_open_fds"), s.plugin.Metric("go_memstats_next_gc_bytes") / (1 << 20)})
		}
		if round%10 == 9 {
			t.Logf("%d containers", (round+1)*perRound)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%5d %s", s.counts[key], key)
	}
	for i, name := range []string{"goroutines", "open files", "MiB of heap target"} {
		lowest := func(part [][3]float64) float64 {
			return slices.MinFunc(part, func(a, b [3]float64) int { return cmp.Compare(a[i], b[i]) })[i]
		}
		early, late := lowest(samples[:len(samples)/2]), lowest(samples[len(samples)/2:])
		t.Logf("%s: %.1f early, %.1f late", name, early, late)
		require.Positive(t, early)
		require.LessOrEqual(t, late, early+2, name)
	}
}
