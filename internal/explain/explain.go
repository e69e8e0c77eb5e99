// Package explain says, for each container of a pod, what it asked for, what it was given, and why.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/doctor"
	"github.com/nri-gpu/nri-gpu/internal/journal"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Report is the result, and the JSON output.
type Report struct {
	Containers []plugin.Report `json:"containers"`
}

// Pod joins containerd's live containers with the journal's refused and exited ones.
func Pod(ctx context.Context, c *config.Config, namespace, name string) (*Report, error) {
	inspection, err := doctor.Containers(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("%s", diagnose.ReadHost(c.Host).NRI(err))
	}
	r := &Report{}
	for _, report := range slices.Concat(inspection.Containers, journal.Read(c.Host)) {
		known := func(other plugin.Report) bool { return other.Container == report.Container && other.PodUID == report.PodUID }
		if report.Namespace == namespace && report.Pod == name && slices.Contains(inspection.PodUIDs, report.PodUID) && !slices.ContainsFunc(r.Containers, known) {
			r.Containers = append(r.Containers, report)
		}
	}
	if len(r.Containers) == 0 {
		return nil, fmt.Errorf("the pod %q has no container on this node that is live or has asked for a GPU; "+
			"find its node with `kubectl get pod -o wide`, and ask the nri-gpu pod there", namespace+"/"+name)
	}
	slices.SortStableFunc(r.Containers, func(a, b plugin.Report) int { return strings.Compare(a.Container, b.Container) })
	return r, nil
}

// WriteText prints a paragraph for each container.
func (r *Report) WriteText(w io.Writer) {
	for i, c := range r.Containers {
		if i > 0 {
			fmt.Fprintln(w)
		}
		given := cmp.Or(strings.Join(c.GPUs, ", "), "no GPU")
		if c.Outcome == plugin.Missed && len(c.GPUs) > 0 {
			given = "no GPU, in place of " + given
		}
		fmt.Fprintf(w, "container %s: %s\n  asked: %s\n  given: %s\n  why:   %s (%s)\n",
			plain(c.Container), c.Outcome, plain(cmp.Or(c.Asked, "nothing")), given, plain(c.Message), c.Reason)
	}
}

// plain keeps a pod's text from steering the terminal.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
