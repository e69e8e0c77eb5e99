package deviceplugin

import (
	"cmp"
	"slices"

	"github.com/NVIDIA/go-gpuallocator/gpuallocator"
)

// maxCandidates bounds the GPUs that go-gpuallocator is given, because it tries every way to divide them.
// For 16 that is millions, and the kubelet would wait.
const maxCandidates = 10

// prefer picks size of the available IDs, the required ones among them. It picks fewer if there are not enough.
func (o *offer) prefer(c Config, resource string, available, required []string, size int) []string {
	free := slices.Sorted(slices.Values(available))
	free = slices.DeleteFunc(free, func(id string) bool { return slices.Contains(required, id) })
	size = min(size, len(required)+len(free))
	if size <= len(required) {
		return required
	}
	// Rules can put whole GPUs, shares and MIG devices under one name.
	isPart := func(id string) bool { return isReplica(id) || o.parents[id] != "" }
	if slices.ContainsFunc(free, isPart) || slices.ContainsFunc(required, isPart) {
		return o.spread(resource, free, required, size, c.Packed)
	}
	return o.bestLinked(free, required, size)
}

// spread takes each ID from a device that this request does not have yet, because a second share of one adds nothing.
// Of those it takes the device that has the fewest taken, and then goes by their GPUs. With packed, it takes the device that has the most.
func (o *offer) spread(resource string, free, required []string, size int, packed bool) []string {
	load := o.loadOf(resource, free)
	uuids, freeIDs := groupByDevice(free)
	picked := slices.Clone(required)
	timesPicked := map[string]int{}
	for _, id := range required {
		timesPicked[uuidOf(id)]++
	}
	compare := func(a, b string) int {
		byRequest := cmp.Compare(timesPicked[a], timesPicked[b])
		byDevice := cmp.Compare(load.ofDevice(a), load.ofDevice(b))
		byGPU := cmp.Compare(load.ofGPU(a), load.ofGPU(b))
		if packed {
			return cmp.Or(-byDevice, byRequest, -byGPU)
		}
		return cmp.Or(byRequest, byDevice, byGPU)
	}
	for len(picked) < size {
		best := slices.MinFunc(uuids, compare)
		picked = append(picked, freeIDs[best][0])
		timesPicked[best]++
		load.add(best, 1)
		freeIDs[best] = freeIDs[best][1:]
		if len(freeIDs[best]) == 0 {
			uuids = slices.DeleteFunc(uuids, func(uuid string) bool { return uuid == best })
		}
	}
	return picked
}

// groupByDevice returns the UUIDs in the order of their first ID, and the IDs of each.
func groupByDevice(ids []string) (uuids []string, idsOf map[string][]string) {
	idsOf = map[string][]string{}
	for _, id := range ids {
		uuid := uuidOf(id)
		if idsOf[uuid] == nil {
			uuids = append(uuids, uuid)
		}
		idsOf[uuid] = append(idsOf[uuid], id)
	}
	return uuids, idsOf
}

// load counts the IDs that are taken. Its methods take the UUID of a GPU or of a MIG device.
type load struct {
	parents  map[string]string
	byDevice map[string]int
	byGPU    map[string]int
}

// loadOf counts each ID of the resource as taken, unless it is free.
func (o *offer) loadOf(resource string, free []string) load {
	l := load{parents: o.parents, byDevice: map[string]int{}, byGPU: map[string]int{}}
	for _, device := range o.resources[resource] {
		l.add(uuidOf(device.GetID()), 1)
	}
	for _, id := range free {
		l.add(uuidOf(id), -1)
	}
	return l
}

func (l load) add(uuid string, count int) {
	l.byDevice[uuid] += count
	l.byGPU[l.gpuOf(uuid)] += count
}

func (l load) ofDevice(uuid string) int { return l.byDevice[uuid] }

func (l load) ofGPU(uuid string) int { return l.byGPU[l.gpuOf(uuid)] }

func (l load) gpuOf(uuid string) string { return cmp.Or(l.parents[uuid], uuid) }

// bestLinked picks the whole GPUs that have the best links to each other.
func (o *offer) bestLinked(free, required []string, size int) []string {
	candidates := o.shortlist(free, required, max(size, maxCandidates))
	if len(candidates) == size {
		return candidates
	}
	devices := o.allocatorDevices(candidates)
	// The shortlist begins with the required GPUs.
	requiredDevices := devices[:len(required)]
	var picked []string
	for _, device := range gpuallocator.NewBestEffortPolicy().Allocate(devices, requiredDevices, size) {
		picked = append(picked, candidates[device.Index])
	}
	return picked
}

// shortlist adds to the required GPUs, one by one, the GPU that is best linked to those that it has.
func (o *offer) shortlist(free, required []string, count int) []string {
	list := slices.Clone(required)
	// A better kind of link has a higher number.
	strength := func(uuid string) (sum uint) {
		for _, other := range list {
			for _, kind := range o.links[uuid][other] {
				sum += kind
			}
		}
		return sum
	}
	for len(list) < count && len(free) > 0 {
		best := slices.MaxFunc(free, func(a, b string) int { return cmp.Compare(strength(a), strength(b)) })
		list = append(list, best)
		free = slices.DeleteFunc(free, func(uuid string) bool { return uuid == best })
	}
	return list
}

// allocatorDevices describes GPUs to go-gpuallocator. A device's Index is its place in uuids.
func (o *offer) allocatorDevices(uuids []string) []*gpuallocator.Device {
	devices := make([]*gpuallocator.Device, len(uuids))
	for i := range devices {
		devices[i] = &gpuallocator.Device{Index: i, Links: map[int][]gpuallocator.P2PLink{}}
	}
	for i, from := range uuids {
		for j, to := range uuids[:i] {
			// The library panics unless both directions agree, so both are made from one.
			for _, kind := range o.links[from][to] {
				addLink(devices[i], devices[j], kind)
				addLink(devices[j], devices[i], kind)
			}
		}
	}
	return devices
}

func addLink(from, to *gpuallocator.Device, kind uint) {
	link := gpuallocator.P2PLink{GPU: to}
	setLinkType(&link.Type, kind)
	from.Links[to.Index] = append(from.Links[to.Index], link)
}

// setLinkType is generic because the library does not export the field's type.
func setLinkType[T ~uint](field *T, kind uint) { *field = T(kind) }
