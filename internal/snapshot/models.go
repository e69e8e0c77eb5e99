package snapshot

import (
	"cmp"
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
)

// KeepModels returns a copy of the GPUs in which one that has failed is still the model that the previous snapshot knew.
// NVML no longer describes it, and the node's labels must not change with its health. previous may be nil.
func KeepModels(gpus []discovery.GPU, previous *Snapshot) []discovery.GPU {
	gpus = slices.Clone(gpus)
	if previous == nil {
		return gpus
	}
	for i := range gpus {
		gpu := &gpus[i]
		old, found := previous.gpuAt(gpu.BusID)
		if gpu.State() != discovery.Failed || !found || old.UUID != gpu.UUID {
			continue
		}
		gpu.Name = cmp.Or(gpu.Name, old.Name)
		gpu.MemoryMiB = cmp.Or(gpu.MemoryMiB, old.MemoryMiB)
		gpu.Brand = cmp.Or(gpu.Brand, old.Brand)
		gpu.Architecture = cmp.Or(gpu.Architecture, old.Architecture)
		gpu.ComputeCapability = cmp.Or(gpu.ComputeCapability, old.ComputeCapability)
		gpu.PCIClass = cmp.Or(gpu.PCIClass, old.PCIClass)
		gpu.Clique = cmp.Or(gpu.Clique, old.Clique)
		gpu.MIGCapable = gpu.MIGCapable || old.MIGCapable
		gpu.Virtual = gpu.Virtual || old.Virtual
	}
	return gpus
}
