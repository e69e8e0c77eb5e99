package fleet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// statusResult is the result of status.
type statusResult struct {
	Nodes []nodeStatus `json:"nodes"`
	// Findings holds those that are about the whole cluster.
	Findings []diagnose.Finding `json:"findings,omitempty"`

	dra draOffer
}

type nodeStatus struct {
	Name string `json:"name"`
	// Answered is unset if the node could not be asked. Its first finding then says why.
	Answered bool `json:"answered"`
	// Offered is what the scheduler may give out, by resource. It is nil if the user may not list nodes.
	Offered map[string]int64 `json:"offered"`
	// ServedByDRA holds the resources that a DRA driver serves in place of a device plugin. Offered lacks them.
	ServedByDRA []string `json:"servedByDRA,omitempty"`
	// RollingOut is set while a new pod is on its way to replace the old one. A rollout that is stuck is a finding instead.
	RollingOut bool `json:"rollingOut,omitempty"`
	report.Status

	rightlyHasNoGPU bool
	// rulesText is the rules of the pod that has answered.
	rulesText string
	// ownPods holds the chart's pods on the node, as NAMESPACE/NAME.
	ownPods []string
	// podFindings holds the last of Findings, which come from those pods' status and not from the node.
	podFindings []diagnose.Finding
}

func (c *cluster) status(ctx context.Context, names []string) error {
	result, err := c.readStatus(ctx, names)
	if err != nil {
		return err
	}
	writeText := result.writeSummary
	if len(names) > 0 || strings.EqualFold(c.format, "wide") {
		writeText = result.writeWide
	}
	if err := c.print(result, writeText); err != nil {
		return err
	}
	// A node's fault is no failure of this command, but it is one if the user may ask no node at all.
	if !slices.ContainsFunc(result.Nodes, nodeStatus.mayBeAsked) {
		return errReported
	}
	return nil
}

func (c *cluster) readStatus(ctx context.Context, names []string) (statusResult, error) {
	nodes, dra, err := c.surveyNodes(ctx, names)
	if err != nil {
		return statusResult{}, err
	}
	statuses, err := eachNode(ctx, c, nodes, func(ctx context.Context, n *node) nodeStatus { return c.askStatus(ctx, n) })
	result := statusResult{Nodes: statuses, dra: dra}
	isWholeCluster := len(names) == 0 && c.selector == ""
	if err == nil && isWholeCluster {
		result.Findings = findUnmatched(statuses)
	}
	return result, err
}

func (c *cluster) askStatus(ctx context.Context, n *node, flags ...string) nodeStatus {
	rollout := c.checkRollout(ctx, n)
	var status report.Status
	err := c.ask(ctx, n, &status, "status", flags...)
	if isUnknownCall(err) {
		status, err = c.statusOfFirstRelease(ctx, n)
	}
	if err != nil {
		status = report.Status{Devices: []report.Device{}, Findings: []diagnose.Finding{findingOf(err)}}
	}
	s := nodeStatus{Name: n.name, Answered: err == nil, ServedByDRA: n.servedByDRA, RollingOut: rollout.underWay, Status: status}
	s.rightlyHasNoGPU = n.rightlyHasNoGPU(status.Findings)
	s.Findings = append(s.Findings, rollout.findings...)
	s.podFindings = rollout.findings
	s.rulesText = rulesText(n.plugin)
	if n.object != nil {
		ofRules := slices.Concat(resourcesOfRules(n.pods), resourcesInService(status.Purposes))
		s.Offered = gpuResources(n.object.Status.Allocatable, ofRules...)
	}
	for _, pod := range n.pods {
		s.ownPods = append(s.ownPods, pod.Namespace+"/"+pod.Name)
	}
	return s
}

// whyUnanswered is only for a node that has not answered.
func (s nodeStatus) whyUnanswered() diagnose.Finding { return s.Findings[0] }

func (s nodeStatus) mayBeAsked() bool {
	return s.Answered || s.whyUnanswered().Code != diagnose.PermissionMissing.Code
}

// reportsFault reports whether the node itself has named a fault.
func (s nodeStatus) reportsFault() bool {
	return s.Answered && !s.rightlyHasNoGPU && len(s.Findings) > len(s.podFindings)
}

func (s nodeStatus) countDevices(state string) int {
	count := 0
	for _, d := range s.Devices {
		if d.State == state {
			count++
		}
	}
	return count
}

// holdersCell names each pod once. Those that took all GPUs are only counted, and nri-gpu's own are left out of that count.
func (s nodeStatus) holdersCell() string {
	users := map[string]bool{}
	managers := map[string]bool{}
	for _, d := range s.Devices {
		for _, h := range d.Holders {
			pod := h.Namespace + "/" + h.Pod
			switch {
			case !h.Manages:
				users[pod] = true
			case !slices.Contains(s.ownPods, pod):
				managers[pod] = true
			}
		}
	}
	text := joinFirst(slices.Sorted(maps.Keys(users)), 3)
	if len(managers) > 0 {
		text = joinNonEmpty(" ", text, "(+"+report.Count(len(managers), "pod")+" with all GPUs)")
	}
	return cmp.Or(text, "-")
}

func (s nodeStatus) row() []string {
	if !s.Answered {
		return []string{s.Name, "-", "-", "-", "-", "-", s.whyUnanswered().Code, "-"}
	}
	all := strconv.Itoa(len(s.Devices) - s.countDevices(report.Divided))
	inUse := strconv.Itoa(s.countDevices(report.InUse))
	free := strconv.Itoa(s.countDevices(report.Free))
	if s.countDevices(report.Unknown) > 0 {
		free = "?"
	}
	if s.Shares != nil {
		inUse += " (" + report.Count(s.Shares.Taken, "share") + ")"
		free += " (" + report.Count(s.Shares.Free, "share") + ")"
	}
	return []string{s.Name, s.Version, cmp.Or(s.Driver, "-"), all, inUse, free, s.healthCell(), s.holdersCell()}
}

func (s nodeStatus) healthCell() string {
	switch {
	case !s.rightlyHasNoGPU:
		return s.Health()
	// A rollout that is stuck on a node with no GPU holds up the other nodes too.
	case len(s.podFindings) > 0:
		return (&report.Status{Findings: s.podFindings}).Health()
	default:
		return "no GPU"
	}
}

// writeSummary prints the table of nodes, and what is wrong.
func (r statusResult) writeSummary(w io.Writer) { r.write(w, nodeStatus.writeHoldersError) }

// writeWide also prints each node's devices.
func (r statusResult) writeWide(w io.Writer) { r.write(w, nodeStatus.writeDeviceTable) }

func (r statusResult) write(w io.Writer, writeDetails func(nodeStatus, io.Writer)) {
	rows := [][]string{{"NODE", "VERSION", "DRIVER", "GPUS", "IN USE", "FREE", "HEALTH", "HOLDERS"}}
	var notes strings.Builder
	var groups []findingGroup
	for _, n := range r.Nodes {
		rows = append(rows, n.row())
		writeDetails(n, &notes)
		if !n.Answered {
			groups = addFinding(groups, n.Name, n.whyUnanswered())
		}
		for _, f := range n.podFindings {
			groups = addFinding(groups, n.Name, f)
		}
	}
	writeGroups(&notes, groups)
	writeUnmatched(&notes, r.Findings)
	r.writeRemarks(&notes)
	if slices.ContainsFunc(r.Nodes, nodeStatus.reportsFault) {
		fmt.Fprintln(&notes, "`kubectl nri-gpu doctor` names each fault with its fix.")
	}
	report.Table(w, rows)
	if notes.Len() > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(notes.String()))
	}
}

// writeRemarks prints what is no fault, and what the table does not show.
func (r statusResult) writeRemarks(w io.Writer) {
	nodesOf := map[string][]string{}
	for _, n := range r.Nodes {
		var remarks []string
		if n.RollingOut {
			remarks = append(remarks, "A rollout is under way")
		}
		if len(n.ServedByDRA) > 0 {
			remarks = append(remarks, "A DRA driver serves "+strings.Join(n.ServedByDRA, ", "))
		}
		for _, remark := range remarks {
			nodesOf[remark] = append(nodesOf[remark], n.Name)
		}
	}
	for _, remark := range slices.Sorted(maps.Keys(nodesOf)) {
		fmt.Fprintln(w, report.Line(remark+" on "+joinFirst(nodesOf[remark], 8)+"."))
	}
}

func (s nodeStatus) writeHoldersError(w io.Writer) {
	if s.HoldersError != "" {
		fmt.Fprintf(w, "Holders may be missing on %s: %s\n\n", report.Line(s.Name), report.Line(s.HoldersError))
	}
}

func (s nodeStatus) writeDeviceTable(w io.Writer) {
	if len(s.Devices) == 0 {
		s.writeHoldersError(w)
		return
	}
	fmt.Fprintf(w, "%s:\n", report.Line(s.Name))
	s.WriteDevices(w)
	fmt.Fprintln(w)
}
