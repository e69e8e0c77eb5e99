package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// topResult is the result of top.
type topResult struct {
	Time  time.Time `json:"time"`
	Nodes []nodeTop `json:"nodes"`
}

type nodeTop struct {
	Name string `json:"name"`
	// Answered is unset if the node could not be asked. Finding then says why.
	Answered bool              `json:"answered"`
	Finding  *diagnose.Finding `json:"finding,omitempty"`
	report.Top
}

// topOptions holds the flags of top.
type topOptions struct {
	watch    bool
	interval time.Duration
}

// clearScreen also moves a terminal's cursor to the top.
const clearScreen = "\x1b[H\x1b[2J"

func (o *options) topCommand() *cobra.Command {
	var flags topOptions
	run := func(c *cluster, ctx context.Context, nodes []string) error { return c.top(ctx, nodes, flags) }
	cmd := o.clusterCommand("top [NODE...]", "Show the use, memory, power and temperature of each GPU, and each container's part", 45*time.Second, run)
	cmd.Flags().BoolVarP(&flags.watch, "watch", "w", false, "Ask again and again, until Ctrl-C")
	cmd.Flags().DurationVar(&flags.interval, "interval", 5*time.Second, "The pause between two rounds of --watch")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if flags.interval <= 0 {
			return errors.New("--interval must be above zero, as in --interval 2s")
		}
		flags.watch = flags.watch || cmd.Flags().Changed("interval")
		return nil
	}
	return cmd
}

func (c *cluster) top(ctx context.Context, names []string, flags topOptions) error {
	result, err := c.readTop(ctx, names)
	if err != nil {
		return err
	}
	if flags.watch && result.mayAskAnyNode() {
		return c.watchTop(ctx, names, result, flags.interval)
	}
	if err := c.print(result, result.writeText); err != nil {
		return err
	}
	if !result.mayAskAnyNode() {
		return errReported
	}
	return nil
}

// watchTop takes the first round's result. Ctrl-C is its usual end, and no failure.
func (c *cluster) watchTop(ctx context.Context, names []string, result topResult, interval time.Duration) error {
	var failure error
	for ctx.Err() == nil {
		if failure != nil {
			// The API server may be back in the next round.
			c.say("warning: %v", failure)
		} else if err := c.printRound(result); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
			result, failure = c.readTop(ctx, names)
		}
	}
	return nil
}

// printRound replaces the last round on a terminal. In a file or a pipe, each follows the one before.
func (c *cluster) printRound(result topResult) error {
	if printers.IsTerminal(c.Out) && !strings.EqualFold(c.format, "json") {
		_, _ = io.WriteString(c.Out, clearScreen)
	}
	return c.print(result, func(w io.Writer) {
		fmt.Fprintln(w, result.Time.Format(time.DateTime))
		result.writeText(w)
		fmt.Fprintln(w)
	})
}

// readTop finds the nodes anew each time, because a rollout replaces their pods.
func (c *cluster) readTop(ctx context.Context, names []string) (topResult, error) {
	nodes, err := c.findNodes(ctx, names)
	if err != nil {
		return topResult{}, err
	}
	tops, err := eachNode(ctx, c, nodes, c.askTop)
	return topResult{Time: time.Now().Truncate(time.Second), Nodes: tops}, err
}

func (c *cluster) askTop(ctx context.Context, n *node) nodeTop {
	var top report.Top
	err := c.ask(ctx, n, &top, "top")
	if isUnknownCall(err) {
		top, err = c.topOfRelease(ctx, n)
	}
	if err != nil {
		return nodeTop{Name: n.name, Finding: new(findingOf(err)), Top: report.Top{Devices: []report.DeviceUse{}}}
	}
	return nodeTop{Name: n.name, Answered: true, Top: top}
}

// topOfRelease has only the GPUs and their holders, for a node whose release has no top.
func (c *cluster) topOfRelease(ctx context.Context, n *node) (report.Top, error) {
	var status report.Status
	err := c.ask(ctx, n, &status, "status")
	if isUnknownCall(err) {
		status, err = c.statusOfFirstRelease(ctx, n)
	}
	note := fmt.Sprintf("nri-gpu %s cannot measure use, memory, power or temperature. Upgrade the chart to this plugin's release, with `helm upgrade`.", status.Version)
	top := report.Top{Devices: []report.DeviceUse{}, Notes: []string{note}}
	if status.HoldersError != "" {
		top.Notes = append(top.Notes, "Holders may be missing: "+status.HoldersError+".")
	}
	for _, device := range status.Devices {
		use := report.DeviceUse{Device: device, Containers: []report.ContainerUse{}}
		for _, holder := range device.Users() {
			use.Containers = append(use.Containers, report.ContainerUse{ContainerName: holder.Name()})
		}
		top.Devices = append(top.Devices, use)
	}
	return top, err
}

func (r topResult) mayAskAnyNode() bool {
	return slices.ContainsFunc(r.Nodes, func(n nodeTop) bool { return n.Answered || n.Finding.Code != diagnose.PermissionMissing.Code })
}

func (r topResult) writeText(w io.Writer) {
	rows := [][]string{append([]string{"NODE"}, report.TopHeading...)}
	for _, n := range r.Nodes {
		rows = append(rows, n.rows()...)
	}
	report.Table(w, rows)

	var notes strings.Builder
	r.writeIdle(&notes)
	r.writeNotes(&notes)
	if notes.Len() > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(notes.String()))
	}
}

// rows names the node in each row, so that a row which grep has picked still says where it is.
func (n nodeTop) rows() [][]string {
	if len(n.Devices) == 0 {
		state := "no GPU"
		if !n.Answered {
			state = n.Finding.Code
		}
		return [][]string{{n.Name, "-", "-", state, "-", "-", "-", "-", ""}}
	}
	var rows [][]string
	for _, row := range n.Rows() {
		rows = append(rows, append([]string{n.Name}, row...))
	}
	return rows
}

func (r topResult) writeIdle(w io.Writer) {
	idle := 0
	pods := map[string]bool{}
	for _, n := range r.Nodes {
		for _, d := range n.Devices {
			if !d.HeldIdle() {
				continue
			}
			idle++
			for _, holder := range d.Users() {
				pods[holder.Namespace+"/"+holder.Pod] = true
			}
		}
	}
	if idle > 0 {
		fmt.Fprintf(w, "Held and idle: %s, by %s.\n", report.Count(idle, "GPU"), report.Line(joinFirst(slices.Sorted(maps.Keys(pods)), 8)))
	}
}

// writeNotes gives each note and each fault once, for all nodes that have it.
func (r topResult) writeNotes(w io.Writer) {
	nodesOf := map[string][]string{}
	var groups []findingGroup
	for _, n := range r.Nodes {
		for _, note := range n.Notes {
			nodesOf[note] = append(nodesOf[note], n.Name)
		}
		if !n.Answered {
			groups = addFinding(groups, n.Name, *n.Finding)
		}
	}
	for _, note := range slices.Sorted(maps.Keys(nodesOf)) {
		fmt.Fprintln(w, report.Line("On "+joinFirst(nodesOf[note], 8)+": "+note))
	}
	writeGroups(w, groups)
}
