package report

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
)

// Devices lists GPUs and their MIG devices, with no holders yet.
func Devices(gpus []discovery.GPU) []Device {
	devices := []Device{}
	for _, gpu := range gpus {
		whole := Device{UUID: gpu.UUID, BusID: gpu.BusID, Model: gpu.Name, MemoryMiB: gpu.MemoryMiB, Healthy: true, State: Free}
		if gpu.Index >= 0 {
			whole.Index = strconv.Itoa(gpu.Index)
		}
		if gpu.Excluded {
			whole.State = Excluded
		} else if gpu.Fault != "" {
			whole.Healthy, whole.State, whole.Fault = false, Unhealthy, gpu.Fault
		}
		devices = append(devices, whole)
		if len(gpu.MIG) > 0 || gpu.MIGMode && whole.State == Free {
			devices[len(devices)-1].State = Divided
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
