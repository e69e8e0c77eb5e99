package agent

import (
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// holdingPods is who held the GPUs when the container watcher last looked.
type holdingPods struct {
	lookedAt time.Time
	// byDevice is by the UUID of a GPU or a MIG device.
	byDevice map[string][]rundir.Pod
}

// podsOf leaves out the pods that only manage GPUs, and those that have not started.
func podsOf(look holders.Look) holdingPods {
	pods := holdingPods{lookedAt: look.BeganAt, byDevice: map[string][]rundir.Pod{}}
	for uuid, all := range look.Holders {
		for _, holder := range all {
			for _, pod := range look.Listing.LivePods {
				if !holder.Manages && pod.GetNamespace() == holder.Namespace && pod.GetName() == holder.Pod {
					pods.byDevice[uuid] = append(pods.byDevice[uuid], rundir.Pod{Namespace: holder.Namespace, Name: holder.Pod, UID: pod.GetUid()})
				}
			}
		}
	}
	return pods
}

// of returns each pod once that holds one of the devices.
func (h holdingPods) of(devices []string) []rundir.Pod {
	var pods []rundir.Pod
	for _, uuid := range devices {
		for _, pod := range h.byDevice[uuid] {
			if !slices.Contains(pods, pod) {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}
