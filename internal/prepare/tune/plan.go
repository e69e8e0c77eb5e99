package tune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// profile is a kind of GPU instance that a card has.
type profile struct {
	// name is that of its MIG device, such as 3g.40gb. It is empty for a profile that go-nvlib does not know.
	name       string
	info       nvml.GpuInstanceProfileInfo
	placements []nvml.GpuInstancePlacement
}

// instance is a GPU instance, as it is or as it should be.
type instance struct {
	profile   profile
	placement nvml.GpuInstancePlacement
	// computeSlices holds the size of each of its compute instances, sorted. Each is one MIG device.
	computeSlices []uint32
}

func wholeInstance(p profile, placement nvml.GpuInstancePlacement) instance {
	return instance{profile: p, placement: placement, computeSlices: []uint32{p.info.SliceCount}}
}

// isWhole reports whether the instance is one MIG device, which has all of it.
func (i instance) isWhole() bool {
	return slices.Equal(i.computeSlices, []uint32{i.profile.info.SliceCount})
}

// isBare reports whether the instance takes room, and is no MIG device.
func (i instance) isBare() bool { return len(i.computeSlices) == 0 }

func (i instance) overlaps(placement nvml.GpuInstancePlacement) bool {
	return i.placement.Start < placement.Start+placement.Size && placement.Start < i.placement.Start+i.placement.Size
}

// plan returns the instances that give a card the named profiles. The order of the names makes no difference.
// The error is a clause that says why there are none, and names the profiles that the card has.
func plan(card []profile, names []string) ([]instance, error) {
	counts := map[string]uint32{}
	var wanted []profile
	for _, name := range slices.Sorted(slices.Values(names)) {
		i := slices.IndexFunc(card, func(p profile) bool { return p.name == name })
		if i < 0 {
			return nil, fmt.Errorf("it has no profile %s; %s", name, describe(card))
		}
		counts[name]++
		if counts[name] > card[i].info.InstanceCount {
			return nil, fmt.Errorf("the list has %s more often than it fits; %s", name, describe(card))
		}
		wanted = append(wanted, card[i])
	}
	// The large ones have the fewest places, so a search that starts with them ends soonest.
	slices.SortStableFunc(wanted, func(a, b profile) int { return cmp.Compare(b.info.MemorySizeMB, a.info.MemorySizeMB) })
	placed, fits := place(wanted, nil)
	if !fits {
		return nil, fmt.Errorf("they do not fit on it together; %s", describe(card))
	}
	return placed, nil
}

// place tries each placement of each wanted profile beside those that are placed, so it finds a way if there is one.
func place(wanted []profile, placed []instance) (all []instance, fits bool) {
	if len(wanted) == 0 {
		return placed, true
	}
	for _, placement := range wanted[0].placements {
		isTaken := slices.ContainsFunc(placed, func(other instance) bool { return other.overlaps(placement) })
		if isTaken {
			continue
		}
		all, fits = place(wanted[1:], append(placed, wholeInstance(wanted[0], placement)))
		if fits {
			return all, true
		}
	}
	return nil, false
}

// matching returns the instances that are MIG devices, if those have just the named profiles.
func matching(present []instance, names []string) (devices []instance, matches bool) {
	devices = slices.DeleteFunc(slices.Clone(present), instance.isBare)
	var found []string
	for _, device := range devices {
		if !device.isWhole() {
			return nil, false
		}
		found = append(found, device.profile.name)
	}
	slices.Sort(found)
	return devices, slices.Equal(found, slices.Sorted(slices.Values(names)))
}

// describe lists a card's profiles from the smallest on.
func describe(card []profile) string {
	sorted := slices.SortedFunc(slices.Values(card), func(a, b profile) int {
		return cmp.Or(cmp.Compare(a.info.SliceCount, b.info.SliceCount), cmp.Compare(a.info.MemorySizeMB, b.info.MemorySizeMB), strings.Compare(a.name, b.name))
	})
	var entries []string
	for _, p := range sorted {
		if p.name != "" {
			entries = append(entries, fmt.Sprintf("%s (up to %d)", p.name, p.info.InstanceCount))
		}
	}
	return "its profiles are " + cmp.Or(strings.Join(entries, ", "), "unknown")
}
