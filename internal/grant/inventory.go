package grant

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
)

// device is a GPU or a MIG device.
type device struct {
	index, uuid string
	// node is the device node of the GPU, or of the MIG device's GPU.
	node  string
	edits specs.ContainerEdits
	// divided is set for a GPU that has MIG devices.
	divided bool
	state   discovery.State
	// fault says why a device that is not healthy cannot be used.
	fault string
}

func (d *device) healthy() bool { return d.state == discovery.Healthy }

// manageable reports whether every pod that manages GPUs gets the device, a device plugin too.
func (d *device) manageable() bool { return d.healthy() || d.state == discovery.Joining }

// Inventory is a snapshot of the node, indexed. It never changes.
type Inventory struct {
	// spec is nil while the driver is unusable, and problem then says why.
	spec    *specs.Spec
	problem string
	devices []*device
	// named holds the devices by index and by UUID in lower case.
	named map[string]*device
	// edits holds every device of the spec, by name.
	edits map[string]specs.ContainerEdits
	// dropped is a GPU that NVML no longer lists, which moves the indices of the others.
	dropped *device
	// forManagers is set if spec is nil only because no GPU is healthy. It has the driver.
	forManagers *Inventory
}

// NewInventory indexes a snapshot.
func NewInventory(spec *specs.Spec, problem string, gpus []discovery.GPU) *Inventory {
	inv := &Inventory{spec: spec, problem: problem, named: map[string]*device{}, edits: map[string]specs.ContainerEdits{}}
	if spec != nil {
		for _, d := range spec.Devices {
			inv.edits[d.Name] = d.ContainerEdits
		}
	}
	for _, gpu := range gpus {
		inv.addGPU(gpu)
	}
	return inv
}

func (inv *Inventory) addGPU(gpu discovery.GPU) {
	whole := &device{
		index:   strconv.Itoa(gpu.Index),
		uuid:    gpu.UUID,
		node:    "/dev/nvidia" + strconv.Itoa(gpu.Minor),
		edits:   inv.edits[gpu.UUID],
		divided: len(gpu.MIG) > 0,
		state:   gpu.State(),
	}
	if !whole.healthy() {
		whole.fault = fmt.Sprintf("%s cannot be used: %s", gpu, gpu.Fault)
	}
	if whole.state == discovery.Joining || whole.state == discovery.Failed {
		whole.edits = inv.bareNode(whole.node, gpu.Minor)
	}
	if gpu.Index < 0 {
		inv.dropped = whole
	}
	inv.add(whole)
	for _, mig := range gpu.MIG {
		inv.add(&device{
			index: fmt.Sprintf("%d:%d", gpu.Index, mig.Index),
			uuid:  mig.UUID,
			node:  whole.node,
			edits: inv.edits[mig.UUID],
			state: whole.state,
			fault: whole.fault,
		})
	}
}

func (inv *Inventory) add(d *device) {
	inv.devices = append(inv.devices, d)
	inv.named[d.index] = d
	inv.named[strings.ToLower(d.uuid)] = d
}

// DriverPaths returns the host paths of the generation and the hook, which every GPU container needs. inv may be nil.
func (inv *Inventory) DriverPaths() []string {
	if inv.checkUsable() != nil {
		return nil
	}
	var paths []string
	for _, mount := range inv.spec.ContainerEdits.Mounts {
		paths = append(paths, mount.HostPath)
	}
	for _, hook := range inv.spec.ContainerEdits.Hooks {
		paths = append(paths, hook.Path)
	}
	return paths
}

// bareNode describes a GPU that the spec leaves out. All GPUs have the major of nvidiactl.
func (inv *Inventory) bareNode(node string, minor int) (edits specs.ContainerEdits) {
	if inv.spec == nil || minor < 0 {
		return edits
	}
	for _, common := range inv.spec.ContainerEdits.DeviceNodes {
		if common.Path == "/dev/nvidiactl" {
			edits.DeviceNodes = []*specs.DeviceNode{{Path: node, Type: "c", Major: common.Major, Minor: int64(minor)}}
		}
	}
	return edits
}

// checkUsable takes a nil inventory for a host that has not been looked at yet.
func (inv *Inventory) checkUsable() *refusal {
	switch {
	case inv == nil:
		return refuse(ReasonStarting, "the driver is still being prepared on this node; the kubelet will try again")
	case inv.spec == nil:
		return refuse(ReasonDriverUnusable, "the NVIDIA driver on this node is not usable: %s", inv.problem)
	}
	return nil
}

// resolve returns those of the named devices that can be used, and the refusal for the first that cannot.
func (inv *Inventory) resolve(names []string) (devices []*device, first *refusal) {
	for _, name := range names {
		var refused *refusal
		d := inv.named[strings.ToLower(name)]
		switch {
		case name == "all":
			devices = appendNew(devices, inv.forWorkloads()...)
		case d == nil:
			refused = refuse(ReasonUnknownGPU, "GPU %.80q is not on this node, which has %s", name, inv.describe())
		case !d.healthy():
			refused = inv.unavailable(d)
		case name == d.index && inv.dropped != nil:
			refused = refuse(ReasonGPUUnavailable, "%s, so the index %s may now mean another GPU; use UUIDs. This node has %s", inv.dropped.fault, name, inv.describe())
		default:
			devices = appendNew(devices, d)
		}
		if first == nil {
			first = refused
		}
	}
	return devices, first
}

// Faults says what is wrong with each of these GPUs and MIG devices now. inv may be nil.
func (inv *Inventory) Faults(uuids []string) []string {
	if inv == nil {
		return nil
	}
	var faults []string
	for _, d := range inv.devices {
		if !d.healthy() && slices.Contains(uuids, d.uuid) {
			faults = appendNew(faults, d.fault)
		}
	}
	return faults
}

func (inv *Inventory) where(matches func(*device) bool) []*device {
	return slices.DeleteFunc(slices.Clone(inv.devices), func(d *device) bool { return !matches(d) })
}

// forWorkloads returns each healthy GPU, or its MIG devices in its place.
func (inv *Inventory) forWorkloads() []*device {
	return inv.where(func(d *device) bool { return d.healthy() && !d.divided })
}

// reachedThrough returns the usable devices that these nodes give access to.
func (inv *Inventory) reachedThrough(nodes []string) []*device {
	if inv.checkUsable() != nil {
		return nil
	}
	return slices.DeleteFunc(inv.forWorkloads(), func(d *device) bool { return d.needsMoreThan(nodes) })
}

// needsMoreThan reports whether the spec gives the device one of the driver's nodes that is not among these.
func (d *device) needsMoreThan(nodes []string) bool {
	return slices.ContainsFunc(d.edits.DeviceNodes, func(n *specs.DeviceNode) bool {
		return strings.HasPrefix(n.Path, "/dev/nvidia") && !slices.Contains(nodes, n.Path)
	})
}

// outOfService returns each GPU that is not healthy, and whose node is among these. It needs no spec.
func (inv *Inventory) outOfService(nodes []string) []*device {
	return inv.where(func(d *device) bool {
		isWhole := !strings.Contains(d.index, ":")
		return isWhole && !d.healthy() && slices.Contains(nodes, d.node)
	})
}

// nodeOf returns the device node of a GPU, or of a MIG device's GPU.
func (inv *Inventory) nodeOf(uuid string) string {
	if d := inv.named[strings.ToLower(uuid)]; d != nil {
		return d.node
	}
	return ""
}

// checkNodes refuses the node of a GPU that is known to have a fault.
func (inv *Inventory) checkNodes(nodes []string) *refusal {
	if inv == nil {
		return nil
	}
	for _, d := range inv.devices {
		if !d.healthy() && slices.Contains(nodes, d.node) {
			return inv.unavailable(d)
		}
	}
	return nil
}

// onlyJoining reports whether no GPU behind these nodes has a worse fault than that.
func (inv *Inventory) onlyJoining(nodes []string) bool {
	return inv == nil || len(inv.where(func(d *device) bool { return !d.manageable() && slices.Contains(nodes, d.node) })) == 0
}

func (inv *Inventory) unavailable(d *device) *refusal {
	return refuse(ReasonGPUUnavailable, "%s. This node has %s", d.fault, inv.describe())
}

// hint ends a message about a malformed value with the names that would do.
func (inv *Inventory) hint() string {
	if inv.checkUsable() != nil {
		return ""
	}
	return ". This node has " + inv.describe()
}

func (inv *Inventory) describe() string {
	return describe(inv.where((*device).healthy))
}

func describe(devices []*device) string {
	if len(devices) == 0 {
		return "none"
	}
	var names []string
	for _, d := range devices {
		names = append(names, fmt.Sprintf("%s (%s)", d.index, d.uuid))
	}
	return strings.Join(names, ", ")
}
