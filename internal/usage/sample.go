// Package usage measures what each GPU and each container on it does, for the metrics and for `top`.
//
// NVML runs in a child, the sampler, for the reasons of package probe. Unlike a probe, the sampler keeps NVML open.
package usage

import (
	"time"

	"github.com/nri-gpu/nri-gpu/discovery"
)

// Field is one figure of a device. Its name and unit are those of its series.
type Field string

// The fields that dcgm-exporter has by default.
const (
	smClock           Field = "DCGM_FI_DEV_SM_CLOCK"
	memoryClock       Field = "DCGM_FI_DEV_MEM_CLOCK"
	memoryTemperature Field = "DCGM_FI_DEV_MEMORY_TEMP"
	temperature       Field = "DCGM_FI_DEV_GPU_TEMP"
	power             Field = "DCGM_FI_DEV_POWER_USAGE"
	energy            Field = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
	pcieReplays       Field = "DCGM_FI_DEV_PCIE_REPLAY_COUNTER"
	gpuUse            Field = "DCGM_FI_DEV_GPU_UTIL"
	memoryUse         Field = "DCGM_FI_DEV_MEM_COPY_UTIL"
	encoderUse        Field = "DCGM_FI_DEV_ENC_UTIL"
	decoderUse        Field = "DCGM_FI_DEV_DEC_UTIL"
	memoryFree        Field = "DCGM_FI_DEV_FB_FREE"
	memoryUsed        Field = "DCGM_FI_DEV_FB_USED"
	memoryReserved    Field = "DCGM_FI_DEV_FB_RESERVED"
	nvlinkRate        Field = "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"
	vgpuLicensed      Field = "DCGM_FI_DEV_VGPU_LICENSE_STATUS"
	uncorrectableRows Field = "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"
	correctableRows   Field = "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS"
	remapFailed       Field = "DCGM_FI_DEV_ROW_REMAP_FAILURE"
	engineActive      Field = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
	tensorActive      Field = "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"
	memoryActive      Field = "DCGM_FI_PROF_DRAM_ACTIVE"
	pcieSendRate      Field = "DCGM_FI_PROF_PCIE_TX_BYTES"
	pcieReceiveRate   Field = "DCGM_FI_PROF_PCIE_RX_BYTES"
)

// The fields that it lacks.
const (
	powerLimit      Field = "nri_gpu_power_limit_watts"
	thermalSlowdown Field = "nri_gpu_thermal_slowdown"
)

const mebibyte = 1 << 20

// Request is the sampler's input.
type Request struct {
	HostRoot string
	// Library is the local path of libnvidia-ml.
	Library string
	// GPUs holds the only GPUs that the sampler can open.
	GPUs []Target
	// Every is the time between samples.
	Every time.Duration
}

// Target is a GPU to measure.
type Target struct {
	UUID    string
	Minor   int
	MIGMode bool
	MIG     []discovery.MIGDevice
}

// Sample holds a reading of each GPU and MIG device that has answered, by UUID.
type Sample map[string]Reading

// Reading is what NVML says of one device.
type Reading struct {
	// Values lacks each field that the device does not have.
	Values map[Field]float64
	// Processes is nil if they are not known, and empty if there are none.
	Processes []Process
	// HasProcessUse is set if the driver says how busy each process keeps the device.
	HasProcessUse bool
}

// Process is one that has the device open.
type Process struct {
	// ContainerIDs holds the IDs in its cgroup's path. There are several if it runs a runtime of its own.
	ContainerIDs []string
	// MemoryMiB is nil if the driver does not say.
	MemoryMiB  *float64
	UsePercent float64
}

// value returns nil for a field that the device does not have.
func (r Reading) value(field Field) *float64 {
	value, known := r.Values[field]
	if !known {
		return nil
	}
	return &value
}
