package rules

import (
	"path"
	"slices"
	"strings"
)

// Match picks GPUs. Each field holds globs in lower case, of which one must match. A field with none matches all.
type Match struct{ Node, Model, UUID, PCI []string }

// Matches reports whether a GPU of a node is one of those.
func (m Match) Matches(node string, gpu GPU) bool {
	// The label nvidia.com/gpu.product has dashes for spaces, and people copy the model from there.
	isModel := anyMatches(m.Model, gpu.Model) || anyMatches(m.Model, strings.ReplaceAll(gpu.Model, " ", "-"))
	return isModel && anyMatches(m.Node, node) && anyMatches(m.UUID, gpu.UUID) && anyMatches(m.PCI, gpu.PCI)
}

func anyMatches(globs []string, text string) bool {
	return len(globs) == 0 || slices.ContainsFunc(globs, func(glob string) bool {
		matches, _ := path.Match(hideSlashes(glob), hideSlashes(strings.ToLower(text)))
		return matches
	})
}

// hideSlashes lets a * cross the slash of a model such as Quadro RTX 6000/8000, where path.Match would stop.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
