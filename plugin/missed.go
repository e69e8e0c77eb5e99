package plugin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
)

// restartAnnotation lets a pod say whether the kubelet restarts its containers, which containerd does not know.
const restartAnnotation = "nri-gpu.io/restart-if-missed"

// suspect is a container that may want a GPU and has no marker.
type suspect struct {
	pod *api.PodSandbox
	ctr *api.Container
	// report is what was found under the inventory judgedBy.
	report   Report
	judgedBy *inventory
}

// Synchronize notes the containers that may have been missed. It only notes them: containerd is waiting.
func (p *Plugin) Synchronize(_ context.Context, pods []*api.PodSandbox, ctrs []*api.Container) ([]*api.ContainerUpdate, error) {
	byID := map[string]*api.PodSandbox{}
	for _, pod := range pods {
		byID[pod.GetId()] = pod
	}
	suspects := map[string]*suspect{}
	for _, ctr := range ctrs {
		r := readRequest(byID[ctr.GetPodSandboxId()], ctr)
		if _, marked := readMarker(ctr); !marked && r.mayWantGPU() && ctr.GetState() != api.ContainerState_CONTAINER_STOPPED {
			suspects[ctr.GetId()] = &suspect{pod: r.pod, ctr: ctr}
		}
	}
	p.mu.Lock()
	p.suspects = suspects
	p.mu.Unlock()
	return nil, nil
}

// StopContainer forgets a missed container.
func (p *Plugin) StopContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) ([]*api.ContainerUpdate, error) {
	return nil, p.RemoveContainer(ctx, pod, ctr)
}

// RemoveContainer forgets a missed container.
func (p *Plugin) RemoveContainer(_ context.Context, _ *api.PodSandbox, ctr *api.Container) error {
	p.forget(ctr.GetId())
	return nil
}

func (p *Plugin) forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.suspects, id)
}

// Missed returns the live containers that should have a GPU and lack it. It is not for concurrent use.
func (p *Plugin) Missed() []Report {
	inv := p.inventory.Load()
	if inv == nil {
		return nil
	}
	p.mu.Lock()
	suspects := slices.Collect(maps.Values(p.suspects))
	p.mu.Unlock()
	var missed []Report
	for _, s := range suspects {
		if s.judgedBy != inv || s.report.Reason == reasonRecords || s.report.Reason == reasonDriverUnusable {
			s.report, s.judgedBy = p.Explain(s.pod, s.ctr), inv
		}
		if s.report.Outcome == Missed {
			missed = append(missed, s.report)
		} else {
			p.forget(s.ctr.GetId())
		}
	}
	slices.SortFunc(missed, func(a, b Report) int { return strings.Compare(a.ContainerID, b.ContainerID) })
	return missed
}

// Explain reports on a container that already exists. It needs no connection.
func (p *Plugin) Explain(pod *api.PodSandbox, ctr *api.Container) Report {
	r := readRequest(pod, ctr)
	if report, marked := readMarker(r.ctr); marked {
		return report.about(r.pod, r.ctr)
	}
	if !r.mayWantGPU() {
		return Report{Outcome: Untouched, Reason: reasonNoRequest, Message: "it asks for no GPU" + r.strayKeys()}.about(r.pod, r.ctr)
	}
	report := p.answer(r).about(r.pod, r.ctr)
	const unseen = "it was created while nri-gpu was not connected to containerd"
	switch {
	case report.Outcome == Untouched:
		report.Message += r.strayKeys()
	case p.runtimeAddedDriver(r.ctr):
		report.Outcome, report.Reason, report.Message = Untouched, reasonAlreadyServed, "its runtime has given it the driver"
	case report.Outcome == Injected:
		report.Outcome, report.Restartable = Missed, willRestart(r.pod, r.ctr)
		report.Message = unseen + ", and must be created again to get its GPU"
	case report.Reason == reasonNotAllowed || report.Reason == reasonMalformed:
		report.Outcome, report.Message = Untouched, unseen+", and would have been refused: "+report.Message
	default:
		report.Outcome, report.Message = Missed, unseen+", and cannot be served now: "+report.Message
	}
	return report
}

// runtimeAddedDriver looks at the running container, because NVIDIA's runtime makes its edits after containerd has stored the spec.
func (p *Plugin) runtimeAddedDriver(ctr *api.Container) bool {
	if slices.ContainsFunc(ctr.GetMounts(), func(m *api.Mount) bool { return isLibcuda(m.GetDestination()) }) {
		return false
	}
	mounts, _ := p.host.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", ctr.GetPid()))
	return bytes.Contains(mounts, []byte("/libcuda.so.")) || bytes.Contains(mounts, []byte("/libnvidia-ml.so."))
}

// willRestart reports whether the kubelet is known to create this container again after it is killed.
func willRestart(pod *api.PodSandbox, ctr *api.Container) bool {
	if value, ok := pod.GetAnnotations()[restartAnnotation]; ok {
		return strings.EqualFold(strings.TrimSpace(value), "true")
	}
	var applied struct {
		Kind string
		Spec struct{ RestartPolicy string }
	}
	if json.Unmarshal([]byte(pod.GetAnnotations()["kubectl.kubernetes.io/last-applied-configuration"]), &applied) == nil && applied.Kind == "Pod" {
		return applied.Spec.RestartPolicy != "Never"
	}
	// Deployments, DaemonSets and StatefulSets allow only restartPolicy Always.
	restarts := ctr.GetAnnotations()["io.kubernetes.container.restartCount"]
	return pod.GetLabels()["pod-template-hash"] != "" || pod.GetLabels()["controller-revision-hash"] != "" || (restarts != "" && restarts != "0")
}
