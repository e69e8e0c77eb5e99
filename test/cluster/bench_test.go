//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

var (
	benchIdle      = flag.Duration("idle", 5*time.Minute+10*time.Second, "how long each benchmark watches the idle pods")
	benchProviders = flag.String("providers", "nvidia,builtin", "which providers it measures; builtin must be the last")
	benchRules     = flag.String("gpus", "[]", "the value gpus, as JSON; it must leave 8 of nvidia.com/gpu")
	benchRuns      = flag.Int("runs", 5, "how often it repeats each event")
)

// BenchmarkProviders prints a table. Run it once: -benchtime 1x.
func BenchmarkProviders(b *testing.B) {
	machine := simgpu.NewMachine(8)
	machine.NamesActions = true
	c := newClusterOn(b, node.Options{Machine: &machine})
	// until asks the kubelet every 20 ms, which is within its limit on requests.
	until := func(start time.Time, count int) time.Duration {
		for len(c.offered(gpuResource)) != count {
			time.Sleep(20 * time.Millisecond)
			if time.Since(start) > 2*time.Minute {
				b.Fatalf("the kubelet never had %d GPUs", count)
			}
		}
		return time.Since(start)
	}
	fmt.Println("| Provider | Event | Median, s | Worst, s |\n|---|---|---|---|")
	var idle []string
	for provider := range strings.SplitSeq(*benchProviders, ",") {
		set := fmt.Sprintf("--set-json=devicePlugin.provider=%q,gpus=%s", provider, *benchRules)
		repeat := func(event string, measure func(run int) time.Duration) {
			var took []time.Duration
			for run := range *benchRuns {
				took = append(took, measure(run))
			}
			slices.Sort(took)
			fmt.Printf("| %s | %s | %.2f | %.2f |\n", provider, event, took[len(took)/2].Seconds(), took[len(took)-1].Seconds())
		}
		repeat("From the apply until offered", func(int) time.Duration {
			c.try("helm", "uninstall", "nri-gpu", "--namespace", "nri-gpu", "--cascade=foreground")
			c.await("the pods are gone", "-n", "nri-gpu", "wait", "--for=delete", "daemonsets", "--all")
			until(time.Now(), 0)
			c.Host.Remove("/var/nri-gpu", "/run/nri-gpu", "/run/cdi/nri-gpu.json")
			c.upgrade("{}", set)
			return until(time.Now(), 8)
		})
		c.awaitRollout()
		repeat("From a new kubelet's socket until offered", func(int) time.Duration {
			const socket = "/var/lib/kubelet/device-plugins/kubelet.sock"
			c.kubelet.Stop(syscall.SIGKILL)
			c.Host.Remove(socket)
			c.startKubelet()
			for !c.Host.Has(socket) {
				time.Sleep(time.Millisecond)
			}
			return until(time.Now(), 8)
		})
		repeat("Without GPUs in an upgrade", func(run int) (gap time.Duration) {
			done := make(chan struct{})
			go func() {
				defer close(done)
				c.install("{}", set, fmt.Sprint("--set-string=podLabels.run=", run))
			}()
			for {
				select {
				case <-done:
					return gap
				case <-time.After(20 * time.Millisecond):
					if start := time.Now(); len(c.offered(gpuResource)) != 8 {
						gap += until(start, 8)
					}
				}
			}
		})
		idle = append(idle, fmt.Sprintf("| %s | %s |", provider, c.idleUse()))
	}
	fmt.Printf("| builtin | From Xid 79 until withdrawn | %.2f | |\n", func() float64 {
		machine.GPUs[0].Lost = true
		c.SetMachine(machine)
		c.LogKernel(machine.GPUs[0].XidLine(79))
		return until(time.Now(), 7).Seconds()
	}())
	fmt.Println("\n| Provider | Pods | Resident, MiB | Share of a core |\n|---|---|---|---|\n" + strings.Join(idle, "\n"))
}

// idleUse is for pods that the kubelet probes, while nri-gpu is scraped every 30 s.
func (c *cluster) idleUse() string {
	procs := c.processes("nri-gpu", "nvidia-device-plugin")
	before := procs.cpuSeconds()
	start := time.Now()
	for time.Since(start) < *benchIdle {
		c.metrics()
		time.Sleep(min(30*time.Second, *benchIdle-time.Since(start)))
	}
	percent := 100 * (procs.cpuSeconds() - before) / time.Since(start).Seconds()
	return fmt.Sprintf("%d | %.1f | %.3f%%", len(procs), procs.mebibytes("Rss"), percent)
}

// BenchmarkStandalone prints what the README's install costs, with a pod on each of 8 GPUs and a scrape every 15 s.
// Then it does the same for two of NVIDIA's programs. Run it once: -benchtime 1x.
func BenchmarkStandalone(b *testing.B) {
	c := newClusterOn(b, node.Options{Machine: new(simgpu.NewMachine(8))})
	c.install("{}", "--values", tools.Repo("deploy/values/standalone/nri-gpu.yaml"))
	c.awaitOffered(gpuResource, 8)
	c.keepGPUsBusy()
	prometheus := c.startPrometheus("15s")
	c.awaitValue(prometheus, "count(nri_gpu_container_memory_used_bytes)", 8)

	fmt.Println("| Program | Resident, MiB | Shared pages divided, MiB | Share of a core |\n|---|---|---|---|")
	c.printCosts("nri-gpu run", "nri-gpu sample", "nri-gpu-kube")
	over := func(function, series string) float64 {
		query := fmt.Sprintf("%s%s[%ds])", function, series, int(benchIdle.Seconds()))
		return tools.Must(strconv.ParseFloat(tools.Must(prometheus.Query(query))[0].Value, 64))
	}
	scrapes := fmt.Sprintf("A scrape of %.0f series takes %.1f ms, and at worst %.1f ms.", over("max_over_time(", "scrape_samples_scraped"),
		1000*over("quantile_over_time(0.5, ", "scrape_duration_seconds"), 1000*over("max_over_time(", "scrape_duration_seconds"))
	prometheus.Stop(syscall.SIGKILL)

	c.install("{}", "--set=devicePlugin.provider=nvidia")
	c.startFeatureDiscovery()
	c.printCosts("nvidia-device-plugin", "gpu-feature-discovery")
	fmt.Println("\n" + scrapes)
}

// keepGPUsBusy gives each GPU a pod, with a process on it.
func (c *cluster) keepGPUsBusy() {
	for i := range c.Machine.GPUs {
		c.apply(pod(fmt.Sprint("job-", i), "", []string{c.container("main", oneGPU)}))
	}
	use := simgpu.Use{Devices: map[string]simgpu.DeviceUse{}}
	for i := range c.Machine.GPUs {
		name := fmt.Sprint("job-", i)
		gpu := c.allocated(name, "main")[0]
		process := simgpu.Process{Pid: c.pidOf(name), MemoryMiB: 40 << 10, Percent: 90}
		use.Devices[gpu] = simgpu.DeviceUse{Percent: 90, Watts: 500, Celsius: 70, NVLinkKiB: 1 << 20, Processes: []simgpu.Process{process}}
	}
	use.Write(c.Host)
}

// startFeatureDiscovery runs NVIDIA's program beside the node. It writes its labels to a file, so Node Feature Discovery is not counted.
func (c *cluster) startFeatureDiscovery() {
	// A run to its end gives the cards the files that the program needs.
	c.Dir.Write("features.yaml", "version: v1\n")
	c.DiscoverFeatures(c.Dir.Path("features.yaml"))
	const withHostsView = `for dir in /proc/driver /sys /dev; do mount --rbind "$0$dir" "$dir"; done; exec "$@"`
	program := exec.Command("unshare", "--mount", "sh", "-ec", withHostsView, c.Root, tools.Path("nvidia/gpu-feature-discovery"),
		"--use-node-feature-api=false", "--device-discovery-strategy=nvml", "--output-file", c.Dir.Path("labels"))
	program.Env = []string{"LD_LIBRARY_PATH=" + c.Root + "/var/nri-gpu/driver/usr/lib64"}
	c.Spawn(program)
	c.until("GPU Feature Discovery has written its labels", func() error {
		_, err := os.Stat(c.Dir.Path("labels"))
		return err
	})
}

// printCosts watches some programs, and prints a row for each and one for their sum.
func (c *cluster) printCosts(commands ...string) {
	rows := map[string]processes{"**Together**": c.processes(commands...)}
	for _, command := range commands {
		rows[command] = c.processes(command)
		require.Len(c.t, rows[command], 1, command)
	}
	before := map[string]float64{}
	for name, procs := range rows {
		before[name] = procs.cpuSeconds()
	}
	time.Sleep(*benchIdle)
	for _, name := range append(commands, "**Together**") {
		procs := rows[name]
		percent := 100 * (procs.cpuSeconds() - before[name]) / benchIdle.Seconds()
		fmt.Printf("| %s | %.1f | %.1f | %.3f%% |\n", name, procs.mebibytes("Rss"), procs.mebibytes("Pss"), percent)
	}
}

// processes holds their folders in /proc.
type processes []tools.Tree

// processes returns those of the node that run one of the commands. A command is a program's name, and may go on with its arguments.
func (c *cluster) processes(commands ...string) (procs processes) {
	for _, dir := range tools.Must(filepath.Glob(c.Host.Path("/proc/[0-9]*"))) {
		args := strings.Split(tools.Tree(dir).Read("cmdline"), "\x00")
		args[0] = filepath.Base(args[0])
		if slices.ContainsFunc(commands, func(command string) bool { return strings.HasPrefix(strings.Join(args, " "), command+" ") }) {
			procs = append(procs, tools.Tree(dir))
		}
	}
	return procs
}

// cpuSeconds counts their children that have ended too.
func (procs processes) cpuSeconds() (sum float64) {
	const ticksPerSecond = 100
	for _, proc := range procs {
		for _, ticks := range strings.Fields(proc.Read("stat"))[13:17] {
			sum += tools.Must(strconv.ParseFloat(ticks, 64)) / ticksPerSecond
		}
	}
	return sum
}

// mebibytes takes Rss, or Pss, which divides each page among the processes that have it.
func (procs processes) mebibytes(field string) (sum float64) {
	for _, proc := range procs {
		_, rest, _ := strings.Cut(proc.Read("smaps_rollup"), "\n"+field+":")
		sum += tools.Must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
	}
	return sum
}
