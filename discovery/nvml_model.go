//go:build cgo

package discovery

import (
	"fmt"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// hasFunction must come before the call of a function that an old library may lack, because that call would end the process.
func hasFunction(lib nvml.Interface, name string) bool {
	return lib.Extensions().LookupSymbol(name) == nil
}

// queryModel fills in what pods select a GPU by. What NVML does not give is left empty, and is no fault.
func queryModel(lib nvml.Interface, handle nvml.Device, gpu *GPU) {
	device, err := nvlib.New(lib).NewDevice(handle)
	if err != nil {
		return
	}
	gpu.Brand, _ = device.GetBrandAsString()
	if hasFunction(lib, "nvmlDeviceGetArchitecture") {
		gpu.Architecture, _ = device.GetArchitectureAsString()
	}
	if hasFunction(lib, "nvmlDeviceGetCudaComputeCapability") {
		gpu.ComputeCapability, _ = device.GetCudaComputeCapabilityAsString()
	}
	if hasFunction(lib, "nvmlDeviceGetVirtualizationMode") {
		mode, ret := device.GetVirtualizationMode()
		gpu.Virtual = ret == nvml.SUCCESS && mode == nvml.GPU_VIRTUALIZATION_MODE_VGPU
	}
	gpu.CUDAVersion = cudaVersion(lib)
	gpu.Clique = clique(lib, device)
}

func cudaVersion(lib nvml.Interface) string {
	if !hasFunction(lib, "nvmlSystemGetCudaDriverVersion") {
		return ""
	}
	version, ret := lib.SystemGetCudaDriverVersion()
	if ret != nvml.SUCCESS {
		return ""
	}
	return fmt.Sprintf("%d.%d", version/1000, version%1000/10)
}

func clique(lib nvml.Interface, device nvlib.Device) string {
	if !hasFunction(lib, "nvmlDeviceGetGpuFabricInfo") {
		return ""
	}
	if attached, _ := device.IsFabricAttached(); !attached {
		return ""
	}
	info, ret := device.GetGpuFabricInfo()
	if ret != nvml.SUCCESS {
		return ""
	}
	id := info.ClusterUuid
	return fmt.Sprintf("%x-%x-%x-%x-%x.%d", id[:4], id[4:6], id[6:8], id[8:10], id[10:], info.CliqueId)
}

// migAttributes needs no check for its function, which is as old as MIG.
func migAttributes(mig nvml.Device) MIGAttributes {
	a, ret := mig.GetAttributes()
	if ret != nvml.SUCCESS {
		return MIGAttributes{}
	}
	return MIGAttributes{
		MemoryMiB:       int(a.MemorySizeMB),
		Multiprocessors: int(a.MultiprocessorCount),
		GPUSlices:       int(a.GpuInstanceSliceCount),
		ComputeSlices:   int(a.ComputeInstanceSliceCount),
		CopyEngines:     int(a.SharedCopyEngineCount),
		Decoders:        int(a.SharedDecoderCount),
		Encoders:        int(a.SharedEncoderCount),
		JPEGEngines:     int(a.SharedJpegCount),
		OFAEngines:      int(a.SharedOfaCount),
	}
}
