package grant

import (
	"slices"
	"strings"
)

// ViaOther is Hold.Via for a GPU that another program gave, with no allocation and no claim.
const ViaOther = "other"

// Given is what the newest container of one name has been given.
type Given struct {
	Container, Reason string
	GPUs              []string
	// Nodes is Request.GPUNodes.
	Nodes []string
	// Live is unset once it has ended. AskedForAll is Request.AsksForAll.
	Live, AskedForAll bool
}

// Hold is one container's hold on one GPU or MIG device.
type Hold struct {
	UUID, Container, Via string
	Manages              bool
}

// Holds says what a pod that has not ended holds. What the kubelet gave it stays its own while
// no container runs, as when its image cannot be pulled. Anything else ends with the container.
func Holds(h Holdings, containers []Given, inv *Inventory) []Hold {
	var holds []Hold
	for _, a := range h.Allocations {
		for _, uuid := range inv.uuidsOf(a) {
			holds = appendNew(holds, Hold{UUID: uuid, Container: a.Container, Via: ReasonAllocation})
		}
	}
	for _, c := range containers {
		for _, uuid := range c.heldGPUs(inv) {
			via := c.via(h, uuid)
			isHeld := c.Live || via == ReasonClaim
			if isHeld && !slices.Contains(holds, Hold{UUID: uuid, Container: c.Container, Via: ReasonAllocation}) {
				holds = append(holds, Hold{UUID: uuid, Container: c.Container, Via: via, Manages: c.AskedForAll && via != ReasonClaim})
			}
		}
	}
	for _, claim := range h.Claims {
		uuids := claim.UUIDs()
		for _, d := range slices.Concat(inv.reachedThrough(claim.nodes()), inv.outOfService(claim.nodes())) {
			uuids = append(uuids, d.uuid)
		}
		for _, uuid := range uuids {
			if !slices.ContainsFunc(holds, func(hold Hold) bool { return hold.UUID == uuid }) {
				holds = append(holds, Hold{UUID: uuid, Via: ReasonClaim})
			}
		}
	}
	return withoutHandedOn(holds, containers)
}

// heldGPUs adds the GPUs out of service that the container can open. A review names only those that could be given now.
func (c Given) heldGPUs(inv *Inventory) []string {
	uuids := slices.Clone(c.GPUs)
	for _, d := range inv.outOfService(c.Nodes) {
		isNamed := slices.ContainsFunc(c.GPUs, func(uuid string) bool { return inv.nodeOf(uuid) == d.node })
		// The node of a MIG device that has gone gives nothing. To count it would keep a rule from making that device again.
		hadMIGDevice := slices.ContainsFunc(c.GPUs, func(uuid string) bool { return strings.HasPrefix(uuid, "MIG-") && inv.nodeOf(uuid) == "" })
		if !isNamed && !hadMIGDevice {
			uuids = append(uuids, d.uuid)
		}
	}
	return uuids
}

// withoutHandedOn leaves out the hold of an init container that has ended, and whose GPU a later container has.
func withoutHandedOn(holds []Hold, containers []Given) []Hold {
	ended := func(hold Hold) bool {
		return slices.ContainsFunc(containers, func(c Given) bool { return c.Container == hold.Container && !c.Live })
	}
	return slices.DeleteFunc(slices.Clone(holds), func(hold Hold) bool {
		isSuccessor := func(other Hold) bool { return other.UUID == hold.UUID && other.Via == hold.Via && !ended(other) }
		return ended(hold) && slices.ContainsFunc(holds, isSuccessor)
	})
}

// via is for the container's GPUs other than those of its own allocation.
func (c Given) via(h Holdings, uuid string) string {
	switch {
	case c.Reason == ReasonAllocation && h.claims(uuid):
		return ReasonClaim
	case c.Reason == ReasonVariable:
		return ReasonVariable
	case c.Reason == ReasonAnnotation || c.Reason == ReasonAllocation:
		return ReasonAnnotation
	case len(h.Claims) > 0:
		return ReasonClaim
	}
	return ViaOther
}
