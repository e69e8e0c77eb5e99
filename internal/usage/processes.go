package usage

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

// procFolder is the host's /proc.
//
// An older driver names each process by its PID on the host. A newer one uses the caller's PID namespace, and leaves out
// each process that is not in it. So in the host's namespace both give the host's PIDs. In a pod's own, where nothing
// uses a GPU, any PID is still the host's, but an empty list shows nothing.
type procFolder struct {
	local string
	// isOwn is set if this process is in the host's PID namespace.
	isOwn bool
}

func openProc(host hostfs.Root) (procFolder, error) {
	local, err := host.Local("/proc")
	return procFolder{local: local, isOwn: HasHostPIDs(host)}, err
}

// HasHostPIDs reports whether this process is in the host's PID namespace.
func HasHostPIDs(host hostfs.Root) bool {
	// The line has a PID for each namespace from the host's down to our own.
	return len(strings.Fields(host.Fields("/proc/self/status", ":")["NSpid"])) == 1
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// containersOf returns the IDs in the paths of a process's cgroups, whichever cgroup driver has named those.
// The outermost comes first, because a container can give any name to a cgroup below its own.
func (p procFolder) containersOf(pid uint32) []string {
	cgroups, _ := os.ReadFile(filepath.Join(p.local, strconv.Itoa(int(pid)), "cgroup"))
	var ids []string
	for _, id := range containerID.FindAllString(string(cgroups), -1) {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// readProcesses returns nil if they are not known.
func (m *meter) readProcesses(now time.Time) (_ []Process, hasUse bool) {
	listed, known := m.listProcesses()
	if !known || (len(listed) == 0 && !m.proc.isOwn) {
		return nil, false
	}
	use, hasUse := m.readProcessUse(now)
	processes := []Process{}
	for _, pid := range slices.Sorted(maps.Keys(listed)) {
		process := Process{ContainerIDs: m.proc.containersOf(pid), UsePercent: use[pid]}
		const notAvailable = math.MaxUint64
		if bytes := listed[pid]; bytes != notAvailable {
			process.MemoryMiB = new(float64(bytes) / mebibyte)
		}
		processes = append(processes, process)
	}
	return processes, hasUse
}

// listProcesses returns each one's bytes of memory, by PID. A process that is in two lists has all of its memory in each.
func (m *meter) listProcesses() (_ map[uint32]uint64, known bool) {
	compute, ret := m.device.GetComputeRunningProcesses()
	if ret != nvml.SUCCESS {
		return nil, false
	}
	// Most MIG devices cannot draw, and most cards have no MPS clients, so these two may fail.
	graphics, _ := m.device.GetGraphicsRunningProcesses()
	var mpsClients []nvml.ProcessInfo
	if m.lib.has("nvmlDeviceGetMPSComputeRunningProcesses_v2") {
		mpsClients, _ = m.device.GetMPSComputeRunningProcesses()
	}
	listed := map[uint32]uint64{}
	for _, process := range slices.Concat(mpsClients, graphics, compute) {
		listed[process.Pid] = process.UsedGpuMemory
	}
	return listed, true
}

// readProcessUse returns the mean of each process's use since the last reading, by PID. A process that has done nothing is not in it.
func (m *meter) readProcessUse(now time.Time) (_ map[uint32]float64, known bool) {
	// The driver has no such figure for a MIG device.
	if m.parent != nil {
		return nil, false
	}
	since := m.readAt
	if since.IsZero() {
		since = now.Add(-time.Second)
	}
	samples, ret := m.device.GetProcessUtilization(uint64(since.UnixMicro()))
	if ret != nvml.SUCCESS && ret != nvml.ERROR_NOT_FOUND {
		return nil, false
	}
	use := map[uint32]float64{}
	count := map[uint32]float64{}
	for _, sample := range samples {
		// A percentage above 100 is no measurement.
		if sample.SmUtil <= 100 {
			use[sample.Pid] += float64(sample.SmUtil)
			count[sample.Pid]++
		}
	}
	for pid := range use {
		use[pid] /= count[pid]
	}
	return use, true
}
