package yamlfile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Entry is a key of the file with its value. The zero value stands for a key that is absent.
type Entry struct {
	// Name is the key as the file spells it, and Path is the whole key as the format does.
	Name, Path string
	Line       int
	Value      *yaml.Node
	// Merged is set if "<<" brought the entry in. A later key is then meant to replace it.
	Merged bool
}

// Keys lists a section so that, of two with one name, the last is the one that Helm and NVIDIA's plugin take.
func (e Entry) Keys() ([]Entry, error) {
	if e.IsBlank() {
		return nil, nil
	}
	if e.Value.Kind != yaml.MappingNode {
		return nil, e.IsNot("a section with keys")
	}
	return entriesOf(e.Value, false), nil
}

func entriesOf(mapping *yaml.Node, merged bool) (entries []Entry) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := resolve(pair[0])
		value := resolve(pair[1])
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		isNoMapping := func(source *yaml.Node) bool { return resolve(source).Kind != yaml.MappingNode }
		if key.Tag != "!!merge" || slices.ContainsFunc(sources, isNoMapping) {
			entries = append(entries, Entry{Name: key.Value, Line: pair[0].Line, Value: value, Merged: merged})
			continue
		}
		for _, source := range slices.Backward(sources) {
			entries = append(entries, entriesOf(resolve(source), true)...)
		}
	}
	return entries
}

// IsAbsent reports whether the file lacks the key.
func (e Entry) IsAbsent() bool { return e.Value == nil }

// IsBlank reports whether the key is absent, or has no value.
func (e Entry) IsBlank() bool { return e.IsAbsent() || e.Value.ShortTag() == "!!null" }

// String gives the place of the entry, for a message.
func (e Entry) String() string {
	if e.Path == "" {
		return fmt.Sprintf("line %d: the config", e.Line)
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Path)
}

const (
	aBool   = "true or false"
	aNumber = "a whole number"
)

// IsNot is the error for a value of the wrong kind.
func (e Entry) IsNot(wanted string) error {
	const quoted = yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle
	text := e.Value.Value
	wrong := fmt.Sprintf("%s must be %s", e, wanted)
	switch {
	case e.Value.Kind != yaml.ScalarNode || e.IsBlank():
		return errors.New(wrong + "; check its indentation and its dashes")
	case strings.Contains(text, "$") || strings.Contains(text, "{{"):
		return fmt.Errorf("%s, not %.40q; %s", wrong, text, fillPlaceholder)
	case strings.Contains(text, "\n"):
		return errors.New(wrong + ", not a block of text; remove the | after the key")
	case strings.Contains(text, ":"):
		return fmt.Errorf("%s, not %.40q; put a space after each colon", wrong, text)
	case e.Value.Style&quoted != 0 && (wanted == aBool || wanted == aNumber):
		return fmt.Errorf("%s, not the text %.40q; write numbers, true and false without quotes", wrong, text)
	}
	return fmt.Errorf("%s, not %.40q", wrong, text)
}

// Text returns a string. Like Bool, Int, List and Keys, it gives the zero value for a blank entry.
func (e Entry) Text() (string, error) {
	if e.IsBlank() {
		return "", nil
	}
	if e.Value.ShortTag() != "!!str" {
		return "", e.IsNot("a word")
	}
	return e.Value.Value, nil
}

// Bool returns true or false.
func (e Entry) Bool() (value bool, _ error) {
	if e.IsBlank() {
		return false, nil
	}
	// The parser takes "yes" in quotes for true, and NVIDIA's does not.
	isQuoted := e.Value.ShortTag() == "!!str" && e.Value.Style != 0
	if isQuoted || e.Value.Kind != yaml.ScalarNode || e.Value.Decode(&value) != nil {
		return false, e.IsNot(aBool)
	}
	return value, nil
}

// Int returns a whole number, held to the range of 32 bits.
func (e Entry) Int() (int, error) {
	if e.IsBlank() {
		return 0, nil
	}
	// The parser would cut 2.5 down to an integer.
	var value float64
	if e.Value.Kind != yaml.ScalarNode || e.Value.Decode(&value) != nil || value != math.Trunc(value) {
		return 0, e.IsNot(aNumber)
	}
	return int(max(math.MinInt32, min(value, math.MaxInt32))), nil
}

// List returns the items of a list. Each has the path of the list.
func (e Entry) List() (items []Entry, _ error) {
	if e.IsBlank() {
		return nil, nil
	}
	if e.Value.Kind != yaml.SequenceNode {
		return nil, e.IsNot("a list")
	}
	for _, item := range e.Value.Content {
		items = append(items, Entry{Path: e.Path, Line: item.Line, Value: resolve(item)})
	}
	return items, nil
}
