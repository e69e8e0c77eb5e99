package plugin

import (
	"encoding/json"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-gpu/nri-gpu/internal/grant"
)

// Outcome says what became of a container.
type Outcome string

// The outcomes.
const (
	Untouched Outcome = "untouched"
	Injected  Outcome = "injected"
	Refused   Outcome = "refused"
	// Missed is a container that should have a GPU, and was created while no instance answered.
	Missed Outcome = "missed"
)

// Reasons returns every Report.Reason that Injected and Refused can have.
func Reasons() map[Outcome][]string {
	return map[Outcome][]string{
		Injected: {grant.ReasonAllocation, grant.ReasonClaim, grant.ReasonAnnotation, grant.ReasonVariable},
		Refused: {
			grant.ReasonMalformed, grant.ReasonUnknownGPU, grant.ReasonGPUUnavailable, grant.ReasonNotAllowed, grant.ReasonDriverUnusable,
			grant.ReasonRecords, grant.ReasonBrokenSpec, grant.ReasonUnsupported, grant.ReasonStarting, grant.ReasonTimeout, grant.ReasonPanic,
		},
	}
}

// Report says what a container asked for, what it was given, and why.
type Report struct {
	Namespace   string  `json:"namespace,omitempty"`
	Pod         string  `json:"pod,omitempty"`
	PodUID      string  `json:"podUID,omitempty"`
	Container   string  `json:"container,omitempty"`
	ContainerID string  `json:"containerID"`
	Outcome     Outcome `json:"outcome"`
	// Asked is empty if the container shows no sign of wanting a GPU.
	Asked string `json:"asked"`
	// GPUs holds the UUIDs that the container has, or, if it was missed, should have.
	GPUs    []string `json:"gpus"`
	Reason  string   `json:"reason"`
	Message string   `json:"message"`
	// Faults says what is wrong with those GPUs now. Only Explain sets it.
	Faults []string `json:"faults,omitempty"`
	// ByName is set if containerd did the injection, from the CDI names of the built-in device plugin or DRA driver, and no NRI plugin saw it.
	ByName bool `json:"-"`
	// Unheeded is set if the container named a GPU in NVIDIA_VISIBLE_DEVICES, as no image does, and starts without it.
	Unheeded bool `json:"-"`
	// AskedForAll is set if the container named all of the node's GPUs. Only Explain sets it.
	AskedForAll bool `json:"-"`
	// Restartable is set for a missed container that may be killed: it runs, it has just been seen to lack
	// every GPU or the driver, it would be created again, and it would then be served.
	Restartable bool `json:"restartable,omitempty"`
}

func newReport(r grant.Request, d grant.Decision) Report {
	return Report{
		Outcome:     Outcome(d.Outcome),
		Asked:       r.Asked(),
		GPUs:        d.GPUs,
		Reason:      d.Reason,
		Message:     d.Message,
		Unheeded:    d.Reason == grant.ReasonNoAllocation && r.LooksAllocated(),
		Restartable: d.Restartable,
	}.about(r.Pod, r.Ctr)
}

func (r Report) about(pod *api.PodSandbox, ctr *api.Container) Report {
	r.Namespace = pod.GetNamespace()
	r.Pod = pod.GetName()
	r.PodUID = pod.GetUid()
	r.Container = ctr.GetName()
	r.ContainerID = ctr.GetId()
	if r.GPUs == nil {
		r.GPUs = []string{}
	}
	return r
}

// A marker is a container annotation that shows that an answer of ours arrived. Its value is a Report.
const (
	injectedKey = "nri-gpu.io/injected"
	// seenKey marks a container that was left alone. Earlier releases would take the other key for an injection.
	seenKey = "nri-gpu.io/seen"
)

func addMarker(adjustment *api.ContainerAdjustment, key string, report Report) {
	// The container itself has the names, so the marker keeps only the ID.
	marker, _ := json.Marshal(report.about(nil, &api.Container{Id: report.ContainerID}))
	adjustment.AddAnnotation(key, string(marker))
}

// readMarker returns the first of these markers that names its container. containerd
// can be set to copy a pod's annotations, but a pod's author cannot know the ID.
func readMarker(ctr *api.Container, keys ...string) (Report, bool) {
	for _, key := range keys {
		if text, ok := ctr.GetAnnotations()[key]; ok {
			var report Report
			if json.Unmarshal([]byte(text), &report) == nil && report.ContainerID == ctr.GetId() {
				return report, true
			}
		}
	}
	return Report{}, false
}
