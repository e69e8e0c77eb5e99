// Package yamlfile reads a YAML file that a person has written, so that each error can name its line and its fix.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxSize is the most that a file may hold.
	MaxSize = 1 << 20
	// Aliases may stand for as much as a file may hold. Each node costs something, so that an anchor that holds itself ends too.
	aliasBudget = MaxSize
	nodeCost    = 64

	fillPlaceholder = "nothing fills in a placeholder here; write the value itself"
	quoteGlob       = `YAML takes a leading * for an alias; put a glob in quotes, as in "*A100*"`
)

// syntaxHints has the usual causes of a syntax error. The parser's own words do not name them.
var syntaxHints = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{pattern: regexp.MustCompile(`(?m)^[ -]*\t\s*[^\s#]`), hint: "YAML does not allow a tab at the start of a line; indent with spaces"},
	{pattern: regexp.MustCompile(`(?m)^[^#\n]*\$\{`), hint: fillPlaceholder},
	{pattern: regexp.MustCompile(`(?m)^[^#"'\n]*[\s\[,]\*([\w -]*[*?:.]|\s*([,}\]]|$))`), hint: quoteGlob},
	{pattern: regexp.MustCompile("(?m)^```"), hint: "these three backticks are Markdown; remove the lines that have them"},
	{pattern: regexp.MustCompile(`(?m)^[^#\n]*\x{a0}`), hint: "it has a no-break space, as text from a web page may; type the spaces again"},
}

// Read returns the content of a file, or enough of it for Documents to see that it is too long.
func Read(file string) ([]byte, error) {
	in, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return io.ReadAll(io.LimitReader(in, MaxSize+1))
}

// Documents returns the root of each document. It reads to the end of the file, and expands no alias.
func Documents(data []byte) (roots []Entry, _ error) {
	if len(data) > MaxSize {
		return nil, errors.New("it has over 1 MiB")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	budget := aliasBudget
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots, nil
		}
		if err != nil && len(roots) > 0 && !endsEarly(err) {
			// No caller reads a later document, so a broken one is only as wrong as any other.
			broken := &yaml.Node{Kind: yaml.ScalarNode, Value: "broken"}
			return append(roots, Entry{Line: laterDocumentLine(data, roots[len(roots)-1]), Value: broken}), nil
		}
		if err != nil {
			return nil, explainSyntax(data, roots, err)
		}
		if !aliasesFit(&document, false, &budget) {
			return nil, errors.New("its aliases (*name) stand for over 1 MiB; write the values out")
		}
		root := document.Content[0]
		roots = append(roots, Entry{Line: root.Line, Value: resolve(root)})
	}
}

// endsEarly reports whether text follows a whole document with no dashes between them.
func endsEarly(err error) bool { return strings.Contains(err.Error(), "<document start>") }

// laterDocumentLine returns the line of the first dashes after a document's start.
func laterDocumentLine(data []byte, last Entry) int {
	for i, line := range strings.Split(string(data), "\n") {
		if i >= last.Line && strings.HasPrefix(line, "---") {
			return i + 2
		}
	}
	return last.Line
}

func explainSyntax(data []byte, roots []Entry, err error) error {
	if len(roots) > 0 && endsEarly(err) {
		const message = "line %d: the config that begins here ends before the file does, so the rest would go unread; remove any space at the start of this line"
		return fmt.Errorf(message, roots[len(roots)-1].Line)
	}
	if strings.Contains(err.Error(), "unknown anchor") {
		return fmt.Errorf("%s (%.200w)", quoteGlob, err)
	}
	for _, usual := range syntaxHints {
		if at := usual.pattern.FindIndex(data); at != nil {
			line := 1 + bytes.Count(data[:at[0]], []byte("\n"))
			return fmt.Errorf("line %d: %s", line, usual.hint)
		}
	}
	return fmt.Errorf("it is not valid YAML; check the indentation, the colons and the quotes (%.200w)", err)
}

func aliasesFit(node *yaml.Node, isAliased bool, budget *int) bool {
	if isAliased {
		*budget -= nodeCost + len(node.Value)
	}
	switch {
	case *budget < 0:
		return false
	case node.Alias != nil:
		return aliasesFit(node.Alias, true, budget)
	}
	return !slices.ContainsFunc(node.Content, func(child *yaml.Node) bool { return !aliasesFit(child, isAliased, budget) })
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}
