package simgpu

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// useDir is the host folder through which a test steers what NVML says of use.
const useDir = "/dev/simulated-use/"

// UseHold is the host path of a file that makes each reading of use hang while it exists.
const UseHold = useDir + "hold"

// Use is what the GPUs do. Unlike a Machine, it reaches a process that has NVML open.
type Use struct {
	// Devices is by the UUID of a GPU or a MIG device. One that is missing rests, at 70 W and 31 C.
	Devices map[string]DeviceUse
	// OldDriver lists every process to a caller in a pod's own PID namespace. A newer one lists none there.
	OldDriver bool
}

// DeviceUse is what one GPU or MIG device does.
type DeviceUse struct {
	Percent, EncoderPercent, Watts, Celsius int
	// SlowedByHeat is a GPU that has lowered its clocks.
	SlowedByHeat bool
	// FewSensors is a card that knows neither its power, nor its memory's heat or faults, and has no performance counters.
	FewSensors bool
	// NVLinkKiB is what it sends in a second, and also what it receives.
	NVLinkKiB int
	Processes []Process
}

// Process is one that has a device open.
type Process struct {
	// Pid is its ID on the node.
	Pid, MemoryMiB, Percent int
	// AlsoDraws lists it among the graphics processes too.
	AlsoDraws bool
}

// Write steers the GPUs of a running node.
func (u Use) Write(host tools.Tree) {
	var text strings.Builder
	if !u.OldDriver {
		namespace := tools.Must(os.Stat(host.Path("/proc/1/ns/pid")))
		fmt.Fprintln(&text, "pid-namespace", namespace.Sys().(*syscall.Stat_t).Ino)
	}
	number := map[bool]int{true: 1}
	for uuid, d := range u.Devices {
		fmt.Fprintln(&text, "device", uuid, d.Percent, d.EncoderPercent, d.Watts, d.Celsius, number[d.SlowedByHeat], number[d.FewSensors], d.NVLinkKiB)
		for _, p := range d.Processes {
			fmt.Fprintln(&text, "process", uuid, p.Pid, p.MemoryMiB, p.Percent, number[p.AlsoDraws])
		}
	}
	host.Write(useDir+"use", text.String())
}

// Measured returns, for each process that has read a Use, the UUIDs of the GPUs that it could open.
func Measured(host tools.Tree) (processes [][]string) {
	for line := range strings.Lines(host.Read(useDir + "opened")) {
		processes = append(processes, strings.Fields(line))
	}
	return processes
}
