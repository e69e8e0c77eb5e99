package rundir

import (
	"slices"
	"time"
)

// IncidentsFile holds the Incidents. It is missing until the first one since boot.
const IncidentsFile = "incidents.json"

// The reasons of an incident, which are those of its Event.
const (
	GPUFailed    = "GPUFailed"
	GPURecovered = "GPURecovered"
	GPUXid       = "GPUXid"
)

const (
	// floodWindow is the time in which a node or a pod hears of the same Xid of a GPU once, and of one reason at most maxOfAReason times.
	floodWindow  = 10 * time.Minute
	maxOfAReason = 4
	// maxIncidents keeps the file small, because /run is memory.
	maxIncidents = 512
)

// Incidents is what has lately happened to the node's GPUs. The daemon knows who held each at that moment, and nri-gpu-kube makes Events of it.
type Incidents struct {
	// Failed holds the PCI addresses of the GPUs whose failure has been recorded, so that the next instance does not record it again.
	Failed []string `json:"failed,omitempty"`
	// Recent has the oldest first.
	Recent []Incident `json:"recent,omitempty"`
}

// Incident is one thing to tell the node or one pod. It never changes.
type Incident struct {
	Time time.Time `json:"time"`
	// Pod is zero for the node.
	Pod     Pod    `json:"pod,omitzero"`
	BusID   string `json:"busID"`
	Reason  string `json:"reason"`
	Xid     int    `json:"xid,omitempty"`
	Message string `json:"message"`
	// ByProgram is set for an Xid that a program has caused. Any pod can cause those, so they must not use up the room of the others.
	ByProgram bool `json:"byProgram,omitempty"`
}

// Pod names one. Its UID tells it from a later pod of the same name.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

// Add records an incident unless it is part of a flood, and reports whether it has.
func (all *Incidents) Add(next Incident) bool {
	alike := 0
	for _, old := range all.Recent {
		isAlike := old.Pod == next.Pod && old.BusID == next.BusID && old.Reason == next.Reason && old.ByProgram == next.ByProgram
		if !isAlike || next.Time.Sub(old.Time).Abs() >= floodWindow {
			continue
		}
		alike++
		isRepeat := old.Time.Equal(next.Time)
		if next.Reason == GPUXid {
			isRepeat = old.Xid == next.Xid
		}
		if isRepeat || alike == maxOfAReason {
			return false
		}
	}
	all.Recent = append(all.Recent, next)
	all.Recent = slices.Delete(all.Recent, 0, max(0, len(all.Recent)-maxIncidents))
	return true
}
