package fleet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// nodeDoctor is the result of `nri-gpu doctor`, in every release.
type nodeDoctor struct {
	Ready  bool `json:"ready"`
	Driver *struct {
		Version string `json:"version"`
	} `json:"driver"`
	GPUs     []report.GPU       `json:"gpus"`
	Findings []diagnose.Finding `json:"findings"`
	Purposes report.Purposes    `json:"purposes,omitempty"`
}

// doctorResult is the result of doctor.
type doctorResult struct {
	// Ready says that some node has a GPU, that each such node would serve a GPU container, and that no rollout is stuck.
	Ready    bool           `json:"ready"`
	Nodes    []checkedNode  `json:"nodes"`
	Findings []findingGroup `json:"findings"`
}

type checkedNode struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
	// NoGPU is set for a node that has no card, and was not said to have one.
	NoGPU bool `json:"noGPU,omitempty"`
	// Purposes says what the rules make of each GPU.
	Purposes report.Purposes `json:"purposes,omitempty"`

	findings []diagnose.Finding
}

func (c *cluster) doctor(ctx context.Context, names []string) error {
	nodes, _, err := c.surveyNodes(ctx, names)
	if err != nil {
		return err
	}
	checked, err := eachNode(ctx, c, nodes, func(ctx context.Context, n *node) checkedNode {
		rollout := c.checkRollout(ctx, n)
		var answer nodeDoctor
		err := c.ask(ctx, n, &answer, "doctor")
		return checkNode(n, answer, err).with(rollout.findings)
	})
	if err != nil {
		return err
	}
	result := newDoctorResult(checked)
	if err := c.print(result, result.writeText); err != nil {
		return err
	}
	if !result.Ready {
		return errReported
	}
	return nil
}

// checkNode takes a node's answer, or the reason why it gave none.
func checkNode(n *node, answer nodeDoctor, err error) checkedNode {
	switch {
	case err != nil:
		return checkedNode{Name: n.name, findings: []diagnose.Finding{findingOf(err)}}
	case n.rightlyHasNoGPU(answer.Findings):
		return checkedNode{Name: n.name, NoGPU: true}
	}
	return checkedNode{Name: n.name, Ready: answer.Ready, Purposes: answer.Purposes, findings: answer.Findings}
}

// with adds the findings of the node's pods. They leave the node as ready as it says that it is.
func (n checkedNode) with(findings []diagnose.Finding) checkedNode {
	n.findings = slices.Concat(n.findings, findings)
	return n
}

func newDoctorResult(nodes []checkedNode) *doctorResult {
	result := &doctorResult{Nodes: nodes, Findings: []findingGroup{}}
	for _, n := range nodes {
		for _, f := range n.findings {
			result.Findings = addFinding(result.Findings, n.Name, f)
		}
	}
	// Errors come first, since "error" sorts before "warning".
	slices.SortStableFunc(result.Findings, func(a, b findingGroup) int { return cmp.Compare(a.Severity, b.Severity) })
	ready, withGPU := result.countNodes()
	result.Ready = ready > 0 && ready == withGPU && !result.hasStuckRollout()
	return result
}

func (r *doctorResult) hasStuckRollout() bool {
	return slices.ContainsFunc(r.Findings, func(g findingGroup) bool { return g.Code == diagnose.RolloutStuck.Code })
}

func (r *doctorResult) countNodes() (ready, withGPU int) {
	for _, n := range r.Nodes {
		if !n.NoGPU {
			withGPU++
		}
		if n.Ready {
			ready++
		}
	}
	return ready, withGPU
}

func (r *doctorResult) writeText(w io.Writer) {
	writePurposes(w, r.Nodes)
	writeGroups(w, r.Findings)
	ready, withGPU := r.countNodes()
	switch {
	case r.Ready:
		fmt.Fprintf(w, "Ready: %d of %s would serve a GPU container.\n", ready, report.Count(withGPU, "GPU node"))
	case withGPU == 0:
		fmt.Fprintln(w, "Not ready: nri-gpu runs on no node that has an NVIDIA GPU.")
	case r.hasStuckRollout():
		fmt.Fprintf(w, "Not ready: a rollout is stuck. Meanwhile, %d of %s would serve a GPU container.\n", ready, report.Count(withGPU, "GPU node"))
	default:
		fmt.Fprintf(w, "Not ready: %d of %s would serve a GPU container.\n", ready, report.Count(withGPU, "GPU node"))
	}
}
