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
	return anyMatches(m.Node, node) && anyMatches(m.Model, gpu.Model) && anyMatches(m.UUID, gpu.UUID) && anyMatches(m.PCI, gpu.PCI)
}

func anyMatches(globs []string, text string) bool {
	return len(globs) == 0 || slices.ContainsFunc(globs, func(glob string) bool {
		matches, _ := path.Match(glob, strings.ToLower(text))
		return matches
	})
}
