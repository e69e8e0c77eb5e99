package plugin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
)

// Snapshot is what the node can give at one moment. It must not change once it has been passed to Update.
type Snapshot struct {
	// Spec comes from cdi.Generate. It is nil while the driver is unusable, and Problem then says why.
	Spec    *specs.Spec
	Problem string
	GPUs    []discovery.GPU
}

// device is a GPU or a MIG device.
type device struct {
	index, uuid string
	// node is a GPU's own device node.
	node  string
	edits specs.ContainerEdits
	// parent is set for a GPU that has been divided into MIG devices.
	parent bool
	fault  string
}

func (d *device) unavailable(inv *inventory) *refusal {
	return refuse(reasonGPUUnavailable, "%s. This node has %s", d.fault, inv.describe())
}

// inventory is a snapshot, indexed.
type inventory struct {
	Snapshot
	devices []*device
	// named holds the devices by index and by UUID in lower case.
	named map[string]*device
	// edits holds every device of the spec, by name.
	edits map[string]specs.ContainerEdits
}

func newInventory(snapshot Snapshot) *inventory {
	inv := &inventory{Snapshot: snapshot, named: map[string]*device{}, edits: map[string]specs.ContainerEdits{}}
	if snapshot.Spec == nil {
		return inv
	}
	for _, d := range snapshot.Spec.Devices {
		inv.edits[d.Name] = d.ContainerEdits
	}
	add := func(d *device) {
		d.edits = inv.edits[d.uuid]
		inv.devices = append(inv.devices, d)
		inv.named[d.index], inv.named[strings.ToLower(d.uuid)] = d, d
	}
	for _, gpu := range snapshot.GPUs {
		fault := ""
		if gpu.Fault != "" {
			fault = fmt.Sprintf("%s cannot be used: %s", gpu, gpu.Fault)
		}
		add(&device{index: strconv.Itoa(gpu.Index), uuid: gpu.UUID, node: "/dev/nvidia" + strconv.Itoa(gpu.Minor), parent: len(gpu.MIG) > 0, fault: fault})
		for _, mig := range gpu.MIG {
			add(&device{index: fmt.Sprintf("%d:%d", gpu.Index, mig.Index), uuid: mig.UUID, fault: fault})
		}
	}
	return inv
}

// resolve returns the named devices. "all" is every healthy one, and includes MIG parents only for management.
func (inv *inventory) resolve(names []string, all, management bool) ([]*device, *refusal) {
	var devices []*device
	for _, name := range names {
		switch d := inv.named[strings.ToLower(name)]; {
		case name == "all":
			all = true
		case d == nil:
			return nil, refuse(reasonUnknownGPU, "GPU %.80q is not on this node, which has %s", name, inv.describe())
		case d.fault != "":
			return nil, d.unavailable(inv)
		case name == d.index && inv.named["-1"] != nil:
			return nil, refuse(reasonGPUUnavailable, "%s, so the index %s may now mean another GPU; use UUIDs. This node has %s", inv.named["-1"].fault, name, inv.describe())
		default:
			devices = appendNew(devices, d)
		}
	}
	for _, d := range inv.devices {
		if all && d.fault == "" && (management || !d.parent) {
			devices = appendNew(devices, d)
		}
	}
	return devices, nil
}

// checkNodes refuses the node of a GPU that has a fault.
func (inv *inventory) checkNodes(nodes []string) *refusal {
	for _, d := range inv.devices {
		if d.fault != "" && slices.Contains(nodes, d.node) {
			return d.unavailable(inv)
		}
	}
	return nil
}

// behind returns the devices that these nodes give access to.
func (inv *inventory) behind(nodes []string) []*device {
	var devices []*device
	for _, d := range inv.devices {
		lacks := func(n *specs.DeviceNode) bool {
			return strings.HasPrefix(n.Path, "/dev/nvidia") && !slices.Contains(nodes, n.Path)
		}
		if d.fault == "" && !d.parent && !slices.ContainsFunc(d.edits.DeviceNodes, lacks) {
			devices = append(devices, d)
		}
	}
	return devices
}

func (inv *inventory) describe() string {
	return describe(slices.DeleteFunc(slices.Clone(inv.devices), func(d *device) bool { return d.fault != "" }))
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
