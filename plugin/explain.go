package plugin

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

const unseen = "it was created while nri-gpu was not connected to containerd"

// Explain reports on a container that already exists. It needs no connection.
//
// One that has no answer of ours is judged as it would have been at its
// creation. If it was due a GPU, Explain looks into its files through its Pid,
// which needs root and can take seconds. Without that look it is never Restartable.
func (p *Plugin) Explain(pod *api.PodSandbox, ctr *api.Container) Report {
	r := grant.ReadRequest(pod, ctr)
	r.Exists = true
	report, answered := readMarker(ctr, injectedKey, seenKey)
	if !answered {
		report = p.judgeUnseen(r)
	}
	if report.Outcome == Untouched {
		report.Message += r.StrayKeys()
	}
	report.Faults, report.AskedForAll = p.inventory.Load().Faults(report.GPUs), r.AsksForAll()
	return report.about(pod, ctr)
}

func (p *Plugin) judgeUnseen(r grant.Request) Report {
	d := p.decide(r, p.settingsAtCreation(r))
	report := newReport(r, d)
	if report.ByName = d.ByName; d.Outcome == grant.Untouched || d.ByName {
		return report
	}
	// NVIDIA's runtime and OCI hooks make their edits after containerd has stored the spec.
	contents := cri.LookInside(p.host, r.Ctr)
	lacksNode := func(node string) bool { return !slices.Contains(contents.GPUNodes, node) }
	wantsGPU := len(d.Nodes) > 0 || d.Outcome == grant.Refused
	hasNoGPU := wantsGPU && len(contents.GPUNodes) == 0
	report.Outcome = Missed
	switch {
	case contents.Libcuda == cri.Present && !hasNoGPU && !slices.ContainsFunc(d.Nodes, lacksNode):
		report.Outcome, report.Reason, report.Message = Untouched, grant.ReasonAlreadyServed, "another program has given it the GPU and the driver"
	case d.Reason == grant.ReasonNotAllowed || d.Reason == grant.ReasonMalformed:
		report.Outcome, report.Message = Untouched, unseen+", and would have been refused: "+d.Message
	case r.Ctr.GetState() == api.ContainerState_CONTAINER_STOPPED:
		report.Message = unseen + ", and ended without a GPU from nri-gpu"
	case d.Outcome == grant.Refused:
		report.Message = unseen + ", and cannot be served now: " + d.Message
	case contents.Seen && (hasNoGPU || contents.Libcuda == cri.Absent):
		report.Message = unseen + ", and must be created again to get its GPU"
		report.Restartable = grant.ComesBack(r.Pod, r.Ctr.GetName(), p.readRestarts(r))
	default:
		report.Message = unseen + ", and may lack a GPU or the driver; that is not certain, so it is not restarted"
	}
	return report
}

func (p *Plugin) readRestarts(r grant.Request) grant.Restarts {
	names, err := kubelet.Containers(p.host, cmp.Or(kubelet.DirOf(r.Pod, r.Ctr), p.config.KubeletDir), r.Pod.GetUid())
	return grant.Restarts{
		OnlyPodPolicy: errors.Is(err, kubelet.ErrOldKubelet), Alone: slices.Equal(names, []string{r.Ctr.GetName()}), CameBack: cri.CameBack(r.Ctr),
	}
}

// settingsAtCreation leaves out what was added to the settings after a container was created.
func (p *Plugin) settingsAtCreation(r grant.Request) grant.Settings {
	settings, created := p.settings(), time.Unix(0, r.Ctr.GetCreatedAt())
	if p.config.Since == nil {
		return settings
	}
	trusted, served := p.config.Since(r.Pod.GetNamespace(), r.Pod.GetRuntimeHandler())
	if trusted.After(created) {
		settings.TrustedNamespaces = nil
	}
	if served.After(created) {
		settings.RuntimeHandlers = nil
	}
	return settings
}
