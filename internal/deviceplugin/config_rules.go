package deviceplugin

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

// This file gives the rules that do what a part of NVIDIA's format was meant to do.

const (
	useRules = "to the Helm values, with devicePlugin.provider: builtin, or to the file of --gpu-rules:\ngpus:"
	// maxInFix is the most GPUs, models or configs for which a fix has rules.
	maxInFix = 64
)

// ruleText is one item of the list gpus, from the start of its first line to the end of its last.
func ruleText(lines ...string) string {
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	return "\n  - " + strings.Join(lines, "\n    ")
}

func sharesLine(replicas int) string { return fmt.Sprint("shares: ", min(replicas, rules.MaxShares)) }

func sharedName(c Config) string {
	if c.Rename {
		return rules.GPUResource + ".shared"
	}
	return rules.GPUResource
}

// reportDevicesAndRename is for the two keys of a shared resource that NVIDIA's plugin reads and then drops.
func (r *reader) reportDevicesAndRename(keys entries, name string, replicas int, c Config) {
	devices := keys[resourcesKey+".devices"]
	rename := keys[resourcesKey+".rename"]
	picksDevices := !devices.IsAbsent() && devices.Value.Value != "all"
	fix := "Remove it. A rule in gpus can share and name all the MIG devices of a GPU, but not some of them: see docs/rules.md"
	if match, areGPUs := matchOfDevices(devices); areGPUs && name == rules.GPUResource {
		resource := sharedName(c)
		if newName, _ := rename.Text(); newName != "" {
			resource = resourcePrefix + strings.TrimPrefix(newName, resourcePrefix)
		}
		rule := ruleText(match, sharesLine(replicas), fmt.Sprintf("resource: %q", resource))
		fix = caveatsOfRule(c) + "Remove that entry, and timeSlicing if it has no other. Add this rule " + useRules + rule
	}
	if picksDevices {
		r.ignore(fmt.Sprintf("%s has no effect: every device of that resource is shared, on every node", devices), fix)
	}
	if !rename.IsAbsent() {
		r.ignore(fmt.Sprintf("%s has no effect: no resource gets that name", rename), fix)
	}
}

// caveatsOfRule names what a rule does otherwise than an entry of timeSlicing.
func caveatsOfRule(c Config) (sentences string) {
	if c.MIGStrategy == "mixed" {
		sentences += "A rule also covers the MIG devices of the GPUs that it matches. "
	}
	if c.OnlyOne {
		sentences += "Without timeSlicing, a pod may ask for several shares. "
	}
	return sentences
}

// matchOfDevices takes "all", a count, or a list of indices and UUIDs. It reports whether those are all whole GPUs.
func matchOfDevices(devices entry) (line string, areGPUs bool) {
	if devices.IsBlank() || devices.Value.Value == "all" {
		return "", true
	}
	var uuids []string
	count, _ := devices.Int()
	for index := range min(count, maxInFix+1) {
		uuids = append(uuids, uuidOfIndex(index))
	}
	items, _ := devices.List()
	for _, item := range items {
		index, err := strconv.Atoi(item.Value.Value)
		switch {
		case err == nil:
			uuids = append(uuids, uuidOfIndex(index))
		case strings.HasPrefix(item.Value.Value, "GPU-"):
			uuids = append(uuids, fmt.Sprintf("%.60q", item.Value.Value))
		default:
			return "", false
		}
	}
	return "match: {uuid: [" + strings.Join(uuids, ", ") + "]}", len(uuids) > 0 && len(uuids) <= maxInFix
}

// uuidOfIndex stands for a GPU that the config names by its index, which a rule cannot do.
func uuidOfIndex(index int) string { return fmt.Sprintf(`"UUID-OF-GPU-%d"`, index) }

// FillInUUIDs completes the rules in the findings of a config, once the node's GPUs are known.
func FillInUUIDs(findings diagnose.Findings, gpus []discovery.GPU) diagnose.Findings {
	filled := slices.Clone(findings)
	for i := range filled {
		for _, gpu := range gpus {
			filled[i].Fix = strings.ReplaceAll(filled[i].Fix, uuidOfIndex(gpu.Index), strconv.Quote(gpu.UUID))
		}
	}
	return filled
}

// reportNamesByModel is for resources: {gpus: [{pattern: A100, name: a100}]}.
func (r *reader) reportNamesByModel(section entry) {
	if section.IsAbsent() {
		return
	}
	var text strings.Builder
	items, _ := childOf(section, "gpus").List()
	for _, item := range items[:min(len(items), maxInFix)] {
		pattern, _ := childOf(item, "pattern").Text()
		name, _ := childOf(item, "name").Text()
		if pattern != "" && name != "" {
			// NVIDIA's pattern matches any part of the model.
			glob := "*" + strings.Trim(pattern, "*") + "*"
			text.WriteString(ruleText(fmt.Sprintf("match: {model: %.80q}", glob), fmt.Sprintf("resource: %.80q", name)))
		}
	}
	fix := "Remove it"
	if text.Len() > 0 {
		fix += ", and add these rules " + useRules + text.String()
	}
	r.ignore(fmt.Sprintf("%s has no effect: neither device plugin takes names from there", section), fix)
}

func childOf(section entry, name string) (child entry) {
	keys, _ := section.Keys()
	for _, key := range keys {
		if key.Name == name {
			child = key
		}
	}
	return child
}

var configText = regexp.MustCompile(`(version|sharing|flags)"?:`)

// namedConfigsUnder returns the configs that a key at the top holds: many as NVIDIA's charts have them, or one under its own name.
func namedConfigsUnder(e entry) []entry {
	if e.Name == "map" || e.Name == "data" {
		configs, _ := e.Keys()
		return configs
	}
	hasSection := slices.ContainsFunc([]string{"version", "sharing", "flags"}, func(name string) bool { return !childOf(e, name).IsAbsent() })
	isOurs := slices.Contains(sections[""], strings.ToLower(e.Name))
	if !isOurs && (hasSection || configText.MatchString(e.Value.Value)) {
		return []entry{e}
	}
	return nil
}

// fixForNamedConfigs gives the rules for all of them with the first key that holds any. The chart's _rules.tpl gives the same.
func (r *reader) fixForNamedConfigs(document, e entry) string {
	const fix = "There is one config for all nodes, and it has no name. Put its own keys at the top, as in {sharing: {timeSlicing: ...}}"
	if r.isNamed || r.hasRulesOfNamed || len(namedConfigsUnder(e)) == 0 {
		return fix
	}
	r.hasRulesOfNamed = true
	var configs []entry
	keys, _ := document.Keys()
	for _, key := range keys {
		configs = append(configs, namedConfigsUnder(key)...)
	}
	defaultName, _ := childOf(document, "default").Text()
	// The chart of NVIDIA's plugin falls back on the only config, or on the one called default. The GPU Operator, whose key is data, does not.
	if len(configs) == 1 && childOf(document, "data").IsAbsent() {
		defaultName = cmp.Or(defaultName, configs[0].Name)
	}
	if text := rulesOfNamedConfigs(configs, cmp.Or(defaultName, "default")); text != "" {
		return fix + ". Or, to share as those configs do, remove them and add these rules " + useRules + text
	}
	return fix
}

// rulesOfNamedConfigs returns "" if none of them shares whole GPUs. A node's label picks its config, so only the user can name the nodes.
func rulesOfNamedConfigs(configs []entry, defaultName string) string {
	if len(configs) > maxInFix {
		return ""
	}
	var forSome, forTheRest string
	anyShares := false
	for _, named := range configs {
		c := readNamedConfig(named)
		replicas := c.Replicas[rules.GPUResource]
		anyShares = anyShares || replicas > 0
		settings := []string{"shares: 1", "resource: " + rules.GPUResource}
		if replicas > 0 {
			settings = []string{sharesLine(replicas), "resource: " + sharedName(c)}
		}
		switch {
		case named.Name != defaultName:
			const match = "match: {node: [%.80q]} # list those of: kubectl get nodes -l nvidia.com/device-plugin.config=%.63q"
			forSome += ruleText(fmt.Sprintf(match, "NODES-OF-"+named.Name, named.Name), settings[0], settings[1])
		case replicas > 0:
			forTheRest = ruleText(settings...)
		}
	}
	if !anyShares {
		return ""
	}
	return forSome + forTheRest
}

// readNamedConfig takes a section, or the text of a file. One that is wrong shares nothing.
func readNamedConfig(named entry) Config {
	documents := []entry{{Line: named.Line, Value: named.Value}}
	if text, err := named.Text(); err == nil {
		documents, _ = yamlfile.Documents([]byte(text))
	}
	r := &reader{forNVIDIA: true, isNamed: true}
	c, _, _ := r.read(documents)
	return c
}
