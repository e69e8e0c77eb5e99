// Package explain says, for each container of a pod, what it asked for, what it was given, and why.
package explain

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/command/doctor"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Report is the result, and the JSON output.
type Report struct {
	Containers []Container `json:"containers"`
}

// Container is the plugin's report, with what the rules make of the container's GPUs.
type Container struct {
	plugin.Report
	Purposes report.Purposes `json:"purposes,omitempty"`
}

// Pod reports on each container name once: on its live container, else on its last refusal, else on the last that ran.
// For a container that exists, only containerd's copy counts: it shows whether our answer arrived.
func Pod(ctx context.Context, c *config.Config, namespace, name string) (*Report, error) {
	inPod := func(c cri.Container) bool { return c.Pod.GetNamespace() == namespace && c.Pod.GetName() == name }
	listing, err := cri.At(c).List(ctx, inPod)
	if err != nil {
		return nil, err
	}
	var live, ended []cri.Container
	for _, container := range listing.Containers {
		if !inPod(container) {
			continue
		}
		if container.Live() {
			live = append(live, container)
		} else {
			ended = append(ended, container)
		}
	}
	r := &Report{}
	judge := doctor.Judge(c)
	purposes := holders.Purposes(doctor.Published(c))
	add := func(judged plugin.Report) {
		r.Containers = append(r.Containers, Container{Report: judged, Purposes: purposes.Of(judged.GPUs)})
	}
	addContainers := func(containers []cri.Container) {
		for _, container := range containers {
			if !r.has(container.Ctr.GetName()) {
				add(judge.Explain(container.Pod, container.Ctr))
			}
		}
	}
	addContainers(live)
	for _, refusal := range refusals(c, namespace, name, listing.PodUIDs) {
		if !r.has(refusal.Container) {
			add(refusal)
		}
	}
	addContainers(ended)
	if len(r.Containers) == 0 {
		return nil, noContainer(namespace, name)
	}
	slices.SortStableFunc(r.Containers, func(a, b Container) int { return strings.Compare(a.Container, b.Container) })
	return r, nil
}

func (r *Report) has(container string) bool {
	return slices.ContainsFunc(r.Containers, func(known Container) bool { return known.Container == container })
}

// refusals returns the last refusal of each container of a pod. The UIDs leave out an earlier pod of the same name that is gone.
func refusals(c *config.Config, namespace, name string, podUIDs []string) []plugin.Report {
	var found []plugin.Report
	for _, last := range rundir.Refusals[plugin.Report](rundir.At(c.HostRoot)).Read() {
		isThisPod := last.Namespace == namespace && last.Pod == name && slices.Contains(podUIDs, last.PodUID)
		if isThisPod && last.Outcome == plugin.Refused {
			found = append(found, last)
		}
	}
	return found
}

// noContainer must keep the words "has no container on this node": a kubectl plugin that knows no codes goes by them.
func noContainer(namespace, name string) error {
	return &report.Error{
		Code:    report.NoContainer,
		Message: fmt.Sprintf("the pod %q has no container on this node; `kubectl nri-gpu explain` finds its node, and so does `kubectl get pod -o wide`", namespace+"/"+name),
	}
}

// WriteText prints a paragraph for each container.
func (r *Report) WriteText(w io.Writer) {
	for i, c := range r.Containers {
		if i > 0 {
			fmt.Fprintln(w)
		}
		report.Container{
			Container: c.Container,
			Outcome:   string(c.Outcome),
			Asked:     c.Asked,
			GPUs:      c.GPUs,
			Reason:    c.Reason,
			Message:   c.Message,
			Faults:    c.Faults,
			Purposes:  c.Purposes,
		}.WriteText(w)
	}
}
