package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

const (
	// MaxRules is the most rules that a file may have.
	MaxRules = 1000

	listKey      = "gpus"
	sourcePrefix = "rule "
)

var (
	settingKeys = []string{"shares", "resource", "offer", "mig", "powerLimitWatts"}
	ruleKeys    = slices.Concat([]string{"match"}, settingKeys)
	matchKeys   = []string{"node", "model", "uuid", "pci"}
)

// File is what a file of rules holds.
type File struct {
	Rules []Rule
	// OtherKeys names the keys beside gpus, as a file of Helm values has them. They have no effect.
	OtherKeys []string
}

// IsFromFile reports whether Parse has made the rule.
func (rule Rule) IsFromFile() bool { return strings.HasPrefix(rule.Source, sourcePrefix) }

// AnyFromFile reports whether a rule that Parse has made gives any of the settings.
func (sources Sources) AnyFromFile() bool {
	for _, source := range sources {
		if strings.HasPrefix(source, sourcePrefix) {
			return true
		}
	}
	return false
}

// Parse reads the rules under the key gpus, or a bare list of them. The Source of each is "rule N".
func Parse(data []byte) (File, error) {
	documents, err := yamlfile.Documents(data)
	if err != nil {
		return File{}, err
	}
	documents = slices.DeleteFunc(documents, yamlfile.Entry.IsBlank)
	if len(documents) == 0 {
		return File{}, nil
	}
	if len(documents) > 1 {
		return File{}, fmt.Errorf("line %d: a second YAML document begins here; remove the three dashes, and put all rules in one list", documents[1].Line)
	}
	list, otherKeys, err := findList(documents[0])
	if err != nil {
		return File{}, err
	}
	all, err := parseList(list)
	if err != nil {
		return File{}, err
	}
	return File{Rules: all, OtherKeys: otherKeys}, nil
}

func findList(document yamlfile.Entry) (list yamlfile.Entry, otherKeys []string, _ error) {
	if document.Value.Kind == yaml.SequenceNode {
		return document, nil, nil
	}
	document.Path = "the file"
	keys, err := document.Keys()
	if err != nil {
		return list, nil, err
	}
	for _, e := range keys {
		switch {
		case strings.EqualFold(e.Name, listKey) && !list.IsAbsent():
			return list, nil, fmt.Errorf("line %d: gpus is there twice, also on line %d; put all rules in one list", e.Line, list.Line)
		case strings.EqualFold(e.Name, listKey):
			list = e
		case e.Name == "kind" && e.Value.Value == "ConfigMap":
			return list, nil, fmt.Errorf("line %d: it is a ConfigMap; give the file that is under its data", e.Line)
		case spelling(e.Name, ruleKeys) != "" || spelling(e.Name, matchKeys) != "":
			return list, nil, fmt.Errorf("line %d: %s is outside every rule; indent it, as in gpus: [{match: {node: desk}, shares: 4}]", e.Line, e.Name)
		case e.Value.Anchor == "":
			otherKeys = append(otherKeys, e.Name)
		}
	}
	if list.IsAbsent() && len(keys) > 0 {
		return list, nil, fmt.Errorf("line %d: it has the key %.60q, but no key gpus; put the rules under gpus, or write gpus: [] for none", keys[0].Line, keys[0].Name)
	}
	return list, otherKeys, nil
}

func parseList(list yamlfile.Entry) ([]Rule, error) {
	list.Path = listKey
	items, err := list.List()
	if err != nil {
		return nil, err
	}
	if len(items) > MaxRules {
		return nil, fmt.Errorf("it has %d rules, and the limit is %d; let one rule match many GPUs, by a glob or a list", len(items), MaxRules)
	}
	var all []Rule
	for i, item := range items {
		source := fmt.Sprint(sourcePrefix, i+1)
		rule, err := parseRule(item)
		if err != nil {
			return nil, fmt.Errorf("%s, %w", source, err)
		}
		rule.Source = source
		all = append(all, rule)
	}
	return all, nil
}

func parseRule(item yamlfile.Entry) (rule Rule, _ error) {
	item.Path = "a rule"
	keys, err := knownKeys(item, ruleKeys)
	if err != nil {
		return rule, err
	}
	for _, e := range keys {
		switch e.Path {
		case "match":
			rule.Match, err = parseMatch(e)
		case "shares":
			rule.Shares, err = parseShares(e)
		case "resource":
			rule.Resource, err = parseResource(e)
		case "offer":
			rule.Offer, err = parseOffer(e)
		case "mig":
			rule.MIG, err = parseProfiles(e)
		case "powerLimitWatts":
			rule.PowerLimitWatts, err = parseWatts(e)
		}
		if err != nil {
			return rule, err
		}
	}
	if err := checkSettings(rule.Settings); err != nil {
		return rule, fmt.Errorf("line %d: %w", item.Line, err)
	}
	return rule, nil
}

func checkSettings(s Settings) error {
	switch {
	case s.Offer == "" && s.Resource == "" && s.Shares == 0 && s.MIG == nil && s.PowerLimitWatts == 0:
		return fmt.Errorf("it sets nothing; give it one of %s. If the next rule has them, remove the dash between the two", strings.Join(settingKeys, ", "))
	case s.Offer == Claim && s.Resource != "":
		return errors.New("resource is the name for a pod's limits, and offer: claim keeps the GPU from those; remove one of the two")
	case s.Offer == None && (s.Resource != "" || s.Shares != 0):
		return errors.New("offer: none keeps the GPU from pods, so shares and resource would have no effect; remove them, or the offer")
	}
	return nil
}

// knownKeys returns the keys of a section that count. The Path of each is its name as known spells it.
func knownKeys(section yamlfile.Entry, known []string) ([]yamlfile.Entry, error) {
	all, err := section.Keys()
	if err != nil {
		return nil, err
	}
	var keys []yamlfile.Entry
	for _, e := range all {
		e.Path = spelling(e.Name, known)
		if e.Path == "" {
			return nil, fmt.Errorf("line %d: %.60q is not a key of %s; %s", e.Line, e.Name, section.Path, fixForKey(e.Name, known))
		}
		i := slices.IndexFunc(keys, func(earlier yamlfile.Entry) bool { return earlier.Path == e.Path })
		switch {
		case i < 0:
			keys = append(keys, e)
		case keys[i].Merged:
			keys[i] = e
		case e.Merged:
			// Parsers differ on which of the two wins.
			return nil, fmt.Errorf("line %d: %s is also in what << brings in; put << first", keys[i].Line, e.Path)
		default:
			return nil, fmt.Errorf("%s is there twice, also on line %d; keep one, or begin the next rule with a dash", e, keys[i].Line)
		}
	}
	return keys, nil
}

// spelling returns the known key that a name is, in any letter case, or "".
func spelling(name string, known []string) string {
	for _, key := range known {
		if strings.EqualFold(name, key) {
			return key
		}
	}
	return ""
}

func fixForKey(name string, known []string) string {
	switch {
	case spelling(name, matchKeys) != "":
		return "put it under match"
	case spelling(name, settingKeys) != "":
		return "put it beside match, not under it"
	case strings.Contains(name, ":"):
		return "put a space after each colon"
	}
	return "check its spelling. The keys there are " + strings.Join(known, ", ")
}

// word returns a single value as it is written, whatever type YAML would give it.
func word(e yamlfile.Entry, wanted string) (string, error) {
	if e.IsBlank() {
		return "", fmt.Errorf("%s is blank; it must be %s", e, wanted)
	}
	text := strings.TrimSpace(e.Value.Value)
	hasPlaceholder := strings.Contains(text, "${") || strings.Contains(text, "{{")
	if e.Value.Kind != yaml.ScalarNode || hasPlaceholder {
		return "", e.IsNot(wanted)
	}
	return text, nil
}

// mustBe is the error for a word that is not what its key takes.
func mustBe(e yamlfile.Entry, wanted string) error {
	return fmt.Errorf("%s is %.60q, but must be %s", e, e.Value.Value, wanted)
}

// oneOrMany takes a lone value for a list of one.
func oneOrMany(e yamlfile.Entry) []yamlfile.Entry {
	items, err := e.List()
	if err != nil || e.IsBlank() {
		return []yamlfile.Entry{e}
	}
	return items
}
