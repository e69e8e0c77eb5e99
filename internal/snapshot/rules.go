package snapshot

import (
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// ForRules returns what rules need to know of a GPU.
func ForRules(gpu discovery.GPU) rules.GPU {
	described := rules.GPU{UUID: gpu.UUID, PCI: gpu.BusID, Model: gpu.Name, MIGMode: gpu.MIGMode}
	for _, mig := range gpu.MIG {
		described.MIG = append(described.MIG, rules.MIGDevice{UUID: mig.UUID, Profile: mig.Profile})
	}
	return described
}
