package plugin

import (
	"encoding/json"
	"fmt"

	"github.com/containerd/nri/pkg/api"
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

// Reasons are metric labels, so the set is small and fixed.
const (
	reasonAllocation = "allocation"
	reasonClaim      = "claim"
	reasonAnnotation = "annotation"
	reasonVariable   = "variable"

	reasonNoRequest     = "no-request"
	reasonNoAllocation  = "no-allocation"
	reasonOtherRuntime  = "other-runtime"
	reasonAlreadyServed = "already-served"
	reasonStillStarting = "starting"

	reasonMalformed      = "malformed"
	reasonUnknownGPU     = "unknown-gpu"
	reasonGPUUnavailable = "gpu-unavailable"
	reasonNotAllowed     = "not-allowed"
	reasonDriverUnusable = "driver-unusable"
	reasonRecords        = "records-unreadable"
	reasonUnsupported    = "unsupported"
	reasonTimeout        = "timeout"
	reasonPanic          = "panic"
)

// Reasons returns every Report.Reason that Injected and Refused can have.
func Reasons() map[Outcome][]string {
	return map[Outcome][]string{
		Injected: {reasonAllocation, reasonClaim, reasonAnnotation, reasonVariable},
		Refused: {
			reasonMalformed, reasonUnknownGPU, reasonGPUUnavailable, reasonNotAllowed, reasonDriverUnusable,
			reasonRecords, reasonUnsupported, reasonStillStarting, reasonTimeout, reasonPanic,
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
	// Restartable is set for a missed container that the kubelet would create again, and that would then be served.
	Restartable bool `json:"restartable,omitempty"`
}

func (r Report) about(pod *api.PodSandbox, ctr *api.Container) Report {
	r.Namespace, r.Pod, r.PodUID = pod.GetNamespace(), pod.GetName(), pod.GetUid()
	r.Container, r.ContainerID = ctr.GetName(), ctr.GetId()
	if r.GPUs == nil {
		r.GPUs = []string{}
	}
	return r
}

// markerKey is the container annotation that records an injection. Its value is a Report.
const markerKey = "nri-gpu.io/injected"

// readMarker accepts only a marker that names its container. containerd can be
// set to copy a pod's annotations, but a pod's author cannot know the ID.
func readMarker(ctr *api.Container) (Report, bool) {
	var report Report
	text, ok := ctr.GetAnnotations()[markerKey]
	return report, ok && json.Unmarshal([]byte(text), &report) == nil && report.ContainerID == ctr.GetId()
}

type refusal struct{ reason, message string }

func refuse(reason, format string, args ...any) *refusal {
	return &refusal{reason, fmt.Sprintf(format, args...)}
}
