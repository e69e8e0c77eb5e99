package holders

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// Devices lists GPUs and their MIG devices, with no holders yet.
func Devices(gpus []discovery.GPU) []report.Device {
	devices := []report.Device{}
	for _, gpu := range gpus {
		whole := report.Device{UUID: gpu.UUID, BusID: gpu.BusID, Model: gpu.Name, MemoryMiB: gpu.MemoryMiB, Healthy: true, State: report.Free}
		if gpu.Index >= 0 {
			whole.Index = strconv.Itoa(gpu.Index)
		}
		if gpu.Excluded {
			whole.State = report.Excluded
		} else if gpu.Fault != "" {
			whole.Healthy, whole.State, whole.Fault = false, report.Unhealthy, gpu.Fault
		}
		devices = append(devices, whole)
		if len(gpu.MIG) > 0 || gpu.MIGMode && whole.State == report.Free {
			devices[len(devices)-1].State = report.Divided
		}
		for _, mig := range gpu.MIG {
			part := whole
			part.Index, part.UUID, part.Parent = cmp.Or(whole.Index, "?")+":"+strconv.Itoa(mig.Index), mig.UUID, gpu.UUID
			part.Model, part.MemoryMiB = strings.TrimSpace("MIG "+mig.Profile), mig.MemoryMiB
			devices = append(devices, part)
		}
	}
	return devices
}
