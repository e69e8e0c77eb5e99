package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// poll returns the milliseconds until a condition holds.
func poll(holds func() bool) float64 {
	start := time.Now()
	for !holds() {
		if time.Since(start) > time.Minute {
			panic(errors.New("the condition never held"))
		}
		time.Sleep(time.Millisecond)
	}
	return since(start)
}

func repeat(what string, times int, measure func() float64) {
	var samples []float64
	for range times {
		samples = append(samples, measure())
	}
	fmt.Printf("| %s | %s | %.1f |\n", what, summarize(samples), slices.Max(samples))
}

func measurePlugin(n *node.Node, plugin *node.Plugin, idle time.Duration) {
	ready := func() bool { return plugin.Ready() == nil }
	fmt.Println("\n| Event | Time, ms | Worst |\n|---|---|---|")
	repeat("Restart with the driver staged, until ready", 20, func() float64 {
		plugin.Stop(syscall.SIGTERM)
		start := time.Now()
		plugin = n.SpawnPlugin()
		poll(ready)
		if strings.Contains(plugin.Log(), "staged the driver") {
			panic("the restart copied the driver")
		}
		return since(start)
	})
	repeat("From the NRI socket's return until connected", 20, func() float64 {
		n.StopContainerd(syscall.SIGKILL)
		n.Host.Remove("/run/nri/nri.sock")
		poll(func() bool { return !ready() })
		time.Sleep(300 * time.Millisecond)
		n.SpawnContainerd()
		poll(func() bool { return n.Host.Has("/run/nri/nri.sock") })
		defer n.AwaitContainerd()
		return poll(ready)
	})
	const file = "/run/nvidia/validations/driver-ready"
	exists := func() bool { return n.Host.Has(file) }
	repeat("A deleted validator file returns", 5, func() float64 {
		n.Host.Remove(file)
		return poll(exists)
	})
	loaded := *n.Machine
	var arrivals []float64
	repeat("The driver goes, until its files are withdrawn", 5, func() float64 {
		n.SetMachine(simgpu.Machine{GPUs: loaded.GPUs})
		took := poll(func() bool { return !exists() })
		n.SetMachine(loaded)
		arrivals = append(arrivals, poll(exists))
		return took
	})
	fmt.Printf("| The driver returns, until it is served | %s | %.1f |\n", summarize(arrivals), slices.Max(arrivals))

	fmt.Printf("\nWatching the idle plugin for %s...\n", idle)
	fmt.Println("Connected:", usage(plugin, idle))
	n.StopContainerd(syscall.SIGTERM)
	fmt.Println("While containerd is away:", usage(plugin, idle/10))
}

// usage asks /readyz and /metrics as often as the chart and Prometheus would. Children that have ended count too.
func usage(plugin *node.Plugin, d time.Duration) string {
	proc := tools.Tree(fmt.Sprint("/proc/", plugin.Pid()))
	ticks := func() (sum float64) {
		for _, field := range strings.Fields(proc.Read("stat"))[13:17] {
			sum += tools.Must(strconv.ParseFloat(field, 64))
		}
		return sum
	}
	before, start := ticks(), time.Now()
	for i := 0; time.Since(start) < d; i++ {
		time.Sleep(5 * time.Second)
		if _ = plugin.Ready(); i%6 == 0 {
			tools.Must(plugin.Get("/metrics"))
		}
	}
	// A tick is a hundredth of a second.
	percent := (ticks() - before) / time.Since(start).Seconds()
	return fmt.Sprintf("%.2f%% of a core, %.1f MiB resident", percent, plugin.Metric("process_resident_memory_bytes")/(1<<20))
}
