package report

import (
	"fmt"
	"io"
	"strings"
)

// Finding is a fault of a node, as JSON has it.
type Finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
	Fix      string `json:"fix"`
}

// IsError reports whether the fault keeps GPU containers from being served.
func (f Finding) IsError() bool { return f.Severity == "error" }

// WriteFix prints a fix. A patch that follows its first line is not indented, so that it can be pasted.
func WriteFix(w io.Writer, fix string) {
	fmt.Fprintf(w, "Fix: %s\n", strings.TrimSpace(strings.Replace(fix, "\n", "\n\n", 1)))
}
