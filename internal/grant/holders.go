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
		for _, name := range a.Devices {
			if uuid := inv.uuidOf(name); uuid != "" {
				holds = appendNew(holds, Hold{UUID: uuid, Container: a.Container, Via: ReasonAllocation})
			}
		}
	}
	for _, c := range containers {
		via := c.via(h)
		if !c.Live && via != ReasonClaim {
			continue
		}
		for _, uuid := range c.GPUs {
			if !slices.Contains(holds, Hold{UUID: uuid, Container: c.Container, Via: ReasonAllocation}) {
				holds = append(holds, Hold{UUID: uuid, Container: c.Container, Via: via, Manages: c.AskedForAll && via != ReasonClaim})
			}
		}
	}
	for _, claim := range h.Claims {
		for _, d := range inv.reachedThrough(claim.nodes()) {
			if !slices.ContainsFunc(holds, func(hold Hold) bool { return hold.UUID == d.uuid }) {
				holds = append(holds, Hold{UUID: d.uuid, Via: ReasonClaim})
			}
		}
	}
	ended := func(hold Hold) bool {
		return slices.ContainsFunc(containers, func(c Given) bool { return c.Container == hold.Container && !c.Live })
	}
	// An init container hands its GPUs on.
	return slices.DeleteFunc(slices.Clone(holds), func(hold Hold) bool {
		return ended(hold) && slices.ContainsFunc(holds, func(other Hold) bool { return other.UUID == hold.UUID && other.Via == hold.Via && !ended(other) })
	})
}

// via is for the container's GPUs other than those of its own allocation.
func (c Given) via(h Holdings) string {
	switch {
	case c.Reason == ReasonVariable:
		return ReasonVariable
	case c.Reason == ReasonAnnotation || c.Reason == ReasonAllocation:
		return ReasonAnnotation
	case len(h.Claims) > 0:
		return ReasonClaim
	}
	return ViaOther
}

// uuidOf takes a name from a device plugin's reply. inv may be nil.
func (inv *Inventory) uuidOf(name string) string {
	if inv == nil || inv.excludes && indexPattern.MatchString(name) {
		return ""
	}
	if d := inv.named[strings.ToLower(name)]; d != nil {
		return d.uuid
	}
	return ""
}

// AsksForAll reports whether the container names all of the node's GPUs, and not some of them.
func (r *Request) AsksForAll() bool {
	value := r.variable
	if r.IsAnnotated() {
		value = r.annotation
	}
	s, _ := parseValue(value)
	return s.all || slices.ContainsFunc(r.cdiNames, func(name string) bool { return strings.HasSuffix(name, "=all") })
}
