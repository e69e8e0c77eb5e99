package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"
)

// Container is what explain says of one container.
type Container struct {
	PodUID    string   `json:"podUID,omitempty"`
	Container string   `json:"container"`
	Outcome   string   `json:"outcome"`
	Asked     string   `json:"asked"`
	GPUs      []string `json:"gpus"`
	Reason    string   `json:"reason"`
	Message   string   `json:"message"`
	Faults    []string `json:"faults,omitempty"`
	// Purposes says what the rules make of those GPUs.
	Purposes Purposes `json:"purposes,omitempty"`
	// State is what Kubernetes says of a container that was created and does not run. The node does not set it.
	State string `json:"state,omitempty"`
}

// WriteText prints a paragraph.
func (c Container) WriteText(w io.Writer) {
	given := cmp.Or(strings.Join(c.GPUs, ", "), "no GPU")
	switch {
	case c.Outcome == "missed" && len(c.GPUs) > 0:
		given = "nothing by nri-gpu, in place of " + given
	case c.Outcome == Unknown:
		given = Unknown
	}
	fmt.Fprintf(w, "container %s: %s\n", Line(c.Container), Line(c.Outcome))
	fmt.Fprintf(w, "  asked: %s\n", Line(cmp.Or(c.Asked, "nothing")))
	fmt.Fprintf(w, "  given: %s\n", Line(given))
	fmt.Fprintf(w, "  why:   %s (%s)\n", Line(c.Message), Line(c.Reason))
	for _, purpose := range c.Purposes {
		purpose.writeLines(w)
	}
	if c.State != "" {
		fmt.Fprintf(w, "  state: %s\n", Line(c.State))
	}
	for _, fault := range c.Faults {
		fmt.Fprintf(w, "  fault: %s\n", Line(fault))
	}
}
