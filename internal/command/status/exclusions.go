package status

import (
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// unmatchedExclusions returns the entries of --exclude-gpus that are known to name nothing on this node.
// It asks the kernel's cards too, because NVML does not list a card that the driver cannot run, which is a usual reason to exclude one.
func unmatchedExclusions(ids []string, cards []discovery.Card, gpus []discovery.GPU) []string {
	uuidAt := map[string]string{}
	for _, card := range cards {
		uuidAt[card.BusID] = card.UUID
	}
	for _, gpu := range gpus {
		if uuidAt[gpu.BusID] == "" {
			uuidAt[gpu.BusID] = gpu.UUID
		}
	}
	mayMatch := func(id string) bool {
		exclusion := rules.Set{Rules: rules.Exclusions([]string{id})}
		isUUID := names.BusID(id) == ""
		for busID, uuid := range uuidAt {
			if exclusion.Excludes(uuid, busID) || (isUUID && uuid == "") {
				return true
			}
		}
		return false
	}
	return slices.DeleteFunc(slices.Clone(ids), mayMatch)
}
