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

	"github.com/nri-gpu/nri-gpu/internal/report"
)

// overview is the result of status.
type overview struct {
	Nodes []nodeStatus `json:"nodes"`
}

type nodeStatus struct {
	Name string `json:"name"`
	// Answered is unset if the node could not be asked. Its one finding then says why.
	Answered bool `json:"answered"`
	// Offered is what the scheduler may give out, by resource.
	Offered map[string]int64 `json:"offered"`
	report.Status

	plain   bool
	ownPods []string
}

func (c *cluster) status(ctx context.Context, names []string) error {
	result, err := c.overview(ctx, names)
	if err != nil {
		return err
	}
	err = c.print(result, func(w io.Writer) { result.writeText(w, len(names) > 0 || strings.EqualFold(c.format, "wide")) })
	allowed := func(n nodeStatus) bool { return n.Answered || n.Findings[0].Code != notAllowed }
	if err == nil && !slices.ContainsFunc(result.Nodes, allowed) {
		return errReported
	}
	return err
}

func (c *cluster) overview(ctx context.Context, names []string) (*overview, error) {
	nodes, err := c.findNodes(ctx, names)
	if err != nil {
		return nil, err
	}
	statuses, err := eachNode(ctx, c, nodes, func(ctx context.Context, n *node) nodeStatus { return c.askStatus(ctx, n) })
	return &overview{statuses}, err
}

func (c *cluster) askStatus(ctx context.Context, n *node, flags ...string) nodeStatus {
	s := nodeStatus{Name: n.name}
	for _, pod := range n.pods {
		s.ownPods = append(s.ownPods, pod.Namespace+"/"+pod.Name)
	}
	if n.object != nil {
		s.Offered = gpuResources(n.object.Status.Allocatable)
	}
	err := c.ask(ctx, n, &s.Status, append([]string{"status"}, flags...)...)
	if isUnknownCall(err) {
		s.Status, err = c.statusOfFirstRelease(ctx, n)
	}
	if s.Answered = err == nil; err != nil {
		s.Status = report.Status{Devices: []report.Device{}, Findings: []report.Finding{findingOf(err)}}
	}
	s.plain = n.isPlain(s.Findings)
	return s
}

func (s *nodeStatus) count(states ...string) (n int) {
	for _, d := range s.Devices {
		if slices.Contains(states, d.State) {
			n++
		}
	}
	return n
}

// holders names each pod once. Those that took all GPUs are only counted, and nri-gpu's own are left out.
func (s *nodeStatus) holders() string {
	users, managers := map[string]bool{}, map[string]bool{}
	for _, d := range s.Devices {
		for _, h := range d.Holders {
			if pod := h.Namespace + "/" + h.Pod; !h.Manages {
				users[pod] = true
			} else if !slices.Contains(s.ownPods, pod) {
				managers[pod] = true
			}
		}
	}
	text := some(slices.Sorted(maps.Keys(users)), 3)
	if len(managers) > 0 {
		text += fmt.Sprintf(" (+%s with all GPUs)", report.Count(len(managers), "pod"))
	}
	return cmp.Or(strings.TrimSpace(text), "-")
}

func (s *nodeStatus) row() []string {
	if !s.Answered {
		return []string{s.Name, "-", "-", "-", "-", "-", s.Findings[0].Code, "-"}
	}
	health, free := s.Health(), strconv.Itoa(s.count(report.Free))
	if s.plain {
		health = "no GPU"
	}
	if s.count(report.Unknown) > 0 {
		free = "?"
	}
	all := len(s.Devices) - s.count(report.Divided)
	return []string{s.Name, s.Version, cmp.Or(s.Driver, "-"), strconv.Itoa(all), strconv.Itoa(s.count(report.InUse)), free, health, s.holders()}
}

func (o *overview) writeText(w io.Writer, wide bool) {
	rows := [][]string{{"NODE", "VERSION", "DRIVER", "GPUS", "IN USE", "FREE", "HEALTH", "HOLDERS"}}
	var silent []group
	var faulty bool
	for _, n := range o.Nodes {
		if rows = append(rows, n.row()); !n.Answered {
			silent = addFinding(silent, n.Name, n.Findings[0])
		}
		faulty = faulty || n.Answered && !n.plain && len(n.Findings) > 0
	}
	report.Table(w, rows)
	var rest strings.Builder
	for _, n := range o.Nodes {
		if wide && len(n.Devices) > 0 {
			fmt.Fprintf(&rest, "%s:\n", report.Line(n.Name))
			n.WriteDevices(&rest)
			fmt.Fprintln(&rest)
		} else if n.HoldersError != "" {
			fmt.Fprintf(&rest, "Holders may be missing on %s: %s\n\n", report.Line(n.Name), report.Line(n.HoldersError))
		}
	}
	if writeGroups(&rest, silent); faulty {
		fmt.Fprintln(&rest, "`kubectl nri-gpu doctor` names each fault with its fix.")
	}
	if rest.Len() > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(rest.String()))
	}
}
