// Package deviceplugin offers a snapshot's GPUs to the kubelet, under the resource names and IDs of NVIDIA's device plugin.
//
// It answers with the CDI names of our spec. containerd resolves those by itself,
// and refuses a container if it cannot, so no container starts without its GPU.
package deviceplugin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// Snapshot is what the node has. Spec is nil while the driver is unusable.
type Snapshot struct {
	Spec  *specs.Spec
	GPUs  []discovery.GPU
	Links probe.Links
	// Assignments says which devices to list, and under which names.
	Assignments []rules.Assignment
	// Standby is set if those are not in service, so that none may be given out.
	Standby bool
	// MayBeEmpty is set if it is no fault to have nothing to offer.
	MayBeEmpty bool
}

func (s Snapshot) specHas(device string) bool {
	return s.Spec != nil && slices.ContainsFunc(s.Spec.Devices, func(d specs.Device) bool { return d.Name == device })
}

const (
	imexChannel = "imex-0"
	// replicaSeparator stands between the UUID and the number in the ID of a replica.
	replicaSeparator = "::"
)

// offer is what the kubelet is told at one moment. It never changes.
type offer struct {
	// resources holds each resource's devices.
	resources map[string][]*pluginapi.Device
	// extras holds the other devices of the spec that go with each GPU.
	extras []string
	// gpus holds the last GPUs that were listed.
	gpus []discovery.GPU
	// assignments holds that of each GPU, under its own UUID and those of its MIG devices.
	assignments map[string]rules.Assignment
	// standby and mayBeEmpty are the snapshot's.
	standby, mayBeEmpty bool
	// parents maps the UUID of a MIG device to that of its GPU.
	parents map[string]string
	links   probe.Links
	// err says why the config cannot be met. Nothing is healthy then.
	err error
	// replaced is closed when there is a newer offer.
	replaced chan struct{}
}

// next returns the offer for a new snapshot. A GPU that cannot be used stays in the list, and unhealthy.
func (o *offer) next(c Config, s Snapshot) *offer {
	n := &offer{
		resources:   map[string][]*pluginapi.Device{},
		extras:      o.extras,
		gpus:        o.gpus,
		assignments: map[string]rules.Assignment{},
		standby:     s.Standby,
		mayBeEmpty:  s.MayBeEmpty,
		parents:     map[string]string{},
		links:       o.links,
		replaced:    make(chan struct{}),
	}
	// Whatever the snapshot does not know stays as it was.
	if s.Links != nil {
		n.links = s.Links
	}
	if len(s.GPUs) > 0 {
		n.gpus = s.GPUs
	}
	for _, a := range s.Assignments {
		n.noteAssignment(a)
	}
	if s.Spec != nil {
		n.extras = extrasOf(c, s)
		n.err = cmp.Or(checkIMEX(c, s), checkMIG(c.MIGStrategy, n.namedByConfig()))
	}
	// A resource that has lost all of its devices stays, with an empty list.
	for resource := range o.resources {
		n.resources[resource] = nil
	}
	listed := n.list(s)
	if err := checkListSize(listed); err != nil {
		n.err = err
		return n
	}
	for resource, devices := range listed {
		for _, device := range devices {
			n.resources[resource] = append(n.resources[resource], device.expand()...)
		}
	}
	return n
}

func (o *offer) noteAssignment(a rules.Assignment) {
	o.assignments[a.GPU] = a
	for _, mig := range o.gpu(a.GPU).MIG {
		o.assignments[mig.UUID] = a
		o.parents[mig.UUID] = a.GPU
	}
}

func (o *offer) gpu(uuid string) discovery.GPU {
	if i := slices.IndexFunc(o.gpus, func(gpu discovery.GPU) bool { return gpu.UUID == uuid }); i >= 0 {
		return o.gpus[i]
	}
	return discovery.GPU{}
}

// namedByConfig returns the healthy GPUs whose devices and names follow from the config's MIG strategy, and from no rule.
func (o *offer) namedByConfig() []discovery.GPU {
	return slices.DeleteFunc(slices.Clone(o.gpus), func(gpu discovery.GPU) bool {
		settings := o.assignments[gpu.UUID].Settings
		followsConfig := settings.Offer == rules.Limit && settings.MIG == nil && settings.Resource == ""
		return !followsConfig || gpu.State() != discovery.Healthy
	})
}

// extrasOf returns the configured extras that the node has.
// A required IMEX channel is named even while it is missing, so that no container starts without it.
func extrasOf(c Config, s Snapshot) []string {
	var extras []string
	for _, name := range c.Extras {
		if s.specHas(name) {
			extras = append(extras, name)
		}
	}
	wantedAndPresent := c.IMEX && s.specHas(imexChannel)
	if c.NeedIMEX || wantedAndPresent {
		extras = append(extras, imexChannel)
	}
	return extras
}

func checkIMEX(c Config, s Snapshot) error {
	if c.NeedIMEX && !s.specHas(imexChannel) {
		return errors.New("imex.required is set, and /dev/nvidia-caps-imex-channels/channel0 does not exist")
	}
	return nil
}

// checkMIG refuses what NVIDIA's plugin refuses.
func checkMIG(strategy string, gpus []discovery.GPU) error {
	switch strategy {
	case "single":
		return checkAllAlike(gpus)
	case "mixed":
		return checkProfilesKnown(gpus)
	}
	return nil
}

// checkAllAlike is for the single strategy, under which one resource name stands for every device.
func checkAllAlike(gpus []discovery.GPU) error {
	const emptyGPU = "a GPU in MIG mode with no MIG device"
	kinds := map[string]bool{}
	for _, gpu := range gpus {
		switch {
		case !gpu.MIGMode:
			kinds["a whole GPU"] = true
		case len(gpu.MIG) == 0:
			kinds[emptyGPU] = true
		}
		for _, mig := range gpu.MIG {
			kinds[mig.Profile] = true
		}
	}
	if len(kinds) > 1 || kinds[emptyGPU] {
		list := strings.Join(slices.Sorted(maps.Keys(kinds)), ", ")
		return fmt.Errorf("migStrategy single needs devices that are all alike, and this node has: %s; use mixed", list)
	}
	return nil
}

// checkProfilesKnown is for the mixed strategy, under which a MIG device's profile names its resource.
func checkProfilesKnown(gpus []discovery.GPU) error {
	for _, gpu := range gpus {
		for _, mig := range gpu.MIG {
			if mig.Profile == "" {
				return fmt.Errorf("NVML does not give the profile of %s", mig.UUID)
			}
		}
	}
	return nil
}

// listedDevice is a GPU or a MIG device before its shares are spelt out.
type listedDevice struct {
	uuid, health string
	topology     *pluginapi.TopologyInfo
	// shares is 0 for a device that is not shared.
	shares int
}

// list returns the devices by resource. One is healthy only if it may be given out, and containerd would find it in the spec.
func (o *offer) list(s Snapshot) map[string][]listedDevice {
	listed := map[string][]listedDevice{}
	for _, a := range s.Assignments {
		var topology *pluginapi.TopologyInfo
		if numaNode := o.gpu(a.GPU).NUMANode; numaNode != nil {
			topology = &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(*numaNode)}}}
		}
		for _, offer := range a.Offers {
			if offer.By != rules.Limit {
				continue
			}
			device := listedDevice{uuid: offer.UUID, health: pluginapi.Unhealthy, topology: topology, shares: offer.Shares}
			if a.Open() && s.specHas(offer.UUID) && o.err == nil {
				device.health = pluginapi.Healthy
			}
			listed[offer.Resource] = append(listed[offer.Resource], device)
		}
	}
	return listed
}

// expand returns the device once, or as its replicas.
func (d listedDevice) expand() []*pluginapi.Device {
	if d.shares == 0 {
		return []*pluginapi.Device{{ID: d.uuid, Health: d.health, Topology: d.topology}}
	}
	replicas := make([]*pluginapi.Device, d.shares)
	for number := range replicas {
		replicas[number] = d.replica(number)
	}
	return replicas
}

func (d listedDevice) replica(number int) *pluginapi.Device {
	return &pluginapi.Device{ID: d.uuid + replicaSeparator + strconv.Itoa(number), Health: d.health, Topology: d.topology}
}

// checkGiven refuses an ID that the kubelet picked a moment before its GPU was withdrawn for a change of rules.
// To grant it could give the GPU to two pods, or let the change take it from this one.
func (o *offer) checkGiven(resource, id string) error {
	a, isKnown := o.assignments[uuidOf(id)]
	if isKnown && (o.standby || !a.Gives(kubelet.TakenAs(resource, id))) {
		return fmt.Errorf("nri-gpu: %s has just been withdrawn from %s, because its rule has changed; create the pod again", uuidOf(id), resource)
	}
	return nil
}

// healthy counts the IDs that the kubelet may give out.
func (o *offer) healthy() (count int) {
	for _, devices := range o.resources {
		for _, device := range devices {
			if device.GetHealth() == pluginapi.Healthy {
				count++
			}
		}
	}
	return count
}

// uuidOf returns the GPU or MIG device of an ID, which may be that of a replica.
func uuidOf(id string) string {
	uuid, _, _ := strings.Cut(id, replicaSeparator)
	return uuid
}

func isReplica(id string) bool { return strings.Contains(id, replicaSeparator) }
