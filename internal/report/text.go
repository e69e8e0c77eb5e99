// Package report is what the node's commands and the kubectl plugin both print.
// Of ours it imports only diagnose and rules, so that it builds on macOS, and without NVML.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
)

// Write prints a result as JSON, or else through its text function. Either way it is escaped.
func Write(w io.Writer, asJSON bool, value any, text func(io.Writer)) error {
	var out strings.Builder
	if asJSON {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return err
		}
	} else {
		text(&out)
	}
	_, err := io.WriteString(w, Escape(out.String()))
	return err
}

// Escape keeps text from steering a terminal. Lines and tabs stay, and JSON keeps its meaning.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if isHarmless(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func isHarmless(r rune) bool { return unicode.IsGraphic(r) || r == '\n' || r == '\t' }

var blanks = strings.NewReplacer("\n", `\n`, "\t", `\t`)

// Line is Escape for text that must not pass for another line or column.
func Line(text string) string { return Escape(blanks.Replace(text)) }

// Table prints rows in columns.
func Table(w io.Writer, rows [][]string) {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Line(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	for line := range strings.Lines(out.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// Count gives "1 node" or "2 nodes".
func Count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return fmt.Sprint(n, " ", thing)
}
