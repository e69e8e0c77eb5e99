package deviceplugin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

const (
	pluginKey    = "flags.plugin"
	slicingKey   = "sharing.timeSlicing"
	renameKey    = slicingKey + ".renameByDefault"
	resourcesKey = slicingKey + ".resources"
	requiredKey  = "imex.required"

	// maxFindings keeps a file of another kind from filling the status.
	maxFindings = 20
)

// sections has the keys of NVIDIA's format, by the path of their section.
var sections = map[string][]string{
	"": {"version", "flags", "sharing", "imex", "resources"},
	"flags": {
		"migStrategy", "gdsEnabled", "gdrcopyEnabled", "mofedEnabled", "deviceDiscoveryStrategy", "plugin",
		"failOnInitError", "nvidiaDriverRoot", "nvidiaDevRoot", "mpsRoot", "useNodeFeatureAPI", "gfd",
	},
	pluginKey: {
		"sharedDevicesAllocationPolicy", "passDeviceSpecs", "deviceListStrategy", "deviceIDStrategy",
		"cdiAnnotationPrefix", "nvidiaCTKPath", "containerDriverRoot",
	},
	"sharing":    {"timeSlicing", "mps"},
	slicingKey:   {"resources", "renameByDefault", "failRequestsGreaterThanOne"},
	resourcesKey: {"name", "replicas", "rename", "devices"},
	"imex":       {"channelIDs", "required"},
}

// ignoredKey says why a key of the format has no effect, and what to write.
type ignoredKey struct {
	why, fix string
	// usedByNVIDIA is set if only the built-in plugin ignores the key.
	usedByNVIDIA bool
}

var (
	forDiscovery = ignoredKey{why: "it is for GPU Feature Discovery, which does not read this file", fix: "Remove it"}
	notNeeded    = ignoredKey{why: "the built-in device plugin finds the driver itself, and always answers with CDI names", fix: "Remove it", usedByNVIDIA: true}
)

var ignoredKeys = map[string]ignoredKey{
	"flags.gfd":               forDiscovery,
	"flags.useNodeFeatureAPI": forDiscovery,
	"flags.mpsRoot":           {why: "it is only for sharing.mps", fix: "Remove it"},
	"flags.failOnInitError":   {why: "the built-in device plugin waits for the driver", fix: "Remove it", usedByNVIDIA: true},

	"flags.nvidiaDriverRoot":           notNeeded,
	"flags.nvidiaDevRoot":              notNeeded,
	pluginKey + ".passDeviceSpecs":     notNeeded,
	pluginKey + ".deviceListStrategy":  notNeeded,
	pluginKey + ".deviceIDStrategy":    notNeeded,
	pluginKey + ".cdiAnnotationPrefix": notNeeded,
	pluginKey + ".nvidiaCTKPath":       notNeeded,
	pluginKey + ".containerDriverRoot": notNeeded,
}

// defaults holds the values that ask for nothing. NVIDIA's usual example spells most of them out.
var defaults = map[string]string{
	"flags.failOnInitError":           "true",
	"flags.nvidiaDriverRoot":          "/",
	pluginKey + ".passDeviceSpecs":    "false",
	pluginKey + ".deviceListStrategy": "envvar",
	pluginKey + ".deviceIDStrategy":   "uuid",
}

func isDefault(e entry) bool {
	value, hasDefault := defaults[e.Path]
	return hasDefault && e.Value.Value == value
}

// chartKeys holds the keys under which the charts of NVIDIA's plugin and of the GPU Operator take named configs.
var chartKeys = []string{"map", "data", "name", "default", "create", "fallbackStrategies"}

type entry = yamlfile.Entry

// entries holds the entries that count, by their path.
type entries map[string]entry

// reader reads one file. It goes on after an error, and keeps the first.
type reader struct {
	// forNVIDIA is set if NVIDIA's plugin serves the file, and we only check it.
	forNVIDIA bool
	// isNamed is set for one of several named configs, which has none inside it. hasRulesOfNamed is set once a finding has their rules.
	isNamed, hasRulesOfNamed bool
	findings                 diagnose.Findings
	err                      error
	// unknown holds the first key of each section that the format does not have.
	unknown entries
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

func (r *reader) ignore(problem, fix string) {
	if len(r.findings) < maxFindings {
		r.findings = append(r.findings, diagnose.ConfigIgnored.With(problem, fix))
	}
}

// collect adds a section's entries, and those of the sections below it.
func (r *reader) collect(section entry, into entries) {
	if section.IsBlank() {
		return
	}
	children := r.childrenOf(section)
	hasRename := slices.ContainsFunc(children, func(e entry) bool { return e.Path == renameKey })
	if section.Path == slicingKey && !hasRename {
		delete(into, renameKey)
	}
	for _, e := range children {
		r.reportIgnored(e)
		into.add(e)
		if sections[e.Path] != nil && e.Path != resourcesKey {
			r.collect(e, into)
		}
	}
}

// add does as NVIDIA's decoder does with a key that it has already met in other letter case.
func (all entries) add(e entry) {
	switch {
	case !e.IsBlank():
	case e.Path == requiredKey || e.Path == renameKey:
		return
	case e.Path == pluginKey:
		maps.DeleteFunc(all, func(path string, _ entry) bool { return strings.HasPrefix(path, pluginKey) })
	}
	all[e.Path] = e
}

// childrenOf returns a section's known keys in the order in which NVIDIA's decoder applies them, and reports all others.
func (r *reader) childrenOf(section entry) []entry {
	// NVIDIA's decoder minds the letter case only in and below timeSlicing.
	mindsCase := strings.HasPrefix(section.Path, slicingKey)
	known := sections[section.Path]
	byName := map[string]entry{}
	byPath := entries{}
	keys, err := section.Keys()
	r.fail(err)
	for _, e := range keys {
		i := slices.IndexFunc(known, func(name string) bool { return name == e.Name || !mindsCase && strings.EqualFold(name, e.Name) })
		if i < 0 {
			r.reportUnknown(section, e)
			continue
		}
		e.Path = strings.TrimPrefix(section.Path+"."+known[i], ".")
		earlier, isTwice := byPath[e.Path]
		replacesMerged := earlier.Merged && earlier.Name == e.Name
		if isTwice && !replacesMerged {
			r.ignore(fmt.Sprintf("%s is there twice, also on line %d, and one hides what the other sets", e, earlier.Line), "Put it all under one key")
		}
		byPath[e.Path] = e
		byName[e.Name] = e
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
}

func (r *reader) reportUnknown(section, e entry) {
	if r.unknown[section.Path].IsAbsent() {
		r.unknown[section.Path] = e
	}
	problem := fmt.Sprintf("line %d: %.60q is not a key of %s, so it has no effect", e.Line, e.Name, cmp.Or(section.Path, "the config"))
	fix := "Check its spelling and its indentation. The keys there are " + strings.Join(sections[section.Path], ", ")
	isTop := section.Path == ""
	switch {
	case isTop && e.Name == "kind" && e.Value.Value == "ConfigMap":
		r.fail(fmt.Errorf("line %d: it is a ConfigMap; give the file that is under its data", e.Line))
	case isTop && (slices.Contains(chartKeys, e.Name) || len(namedConfigsUnder(e)) > 0):
		fix = r.fixForNamedConfigs(section, e)
	}
	r.ignore(problem, fix)
}

func (r *reader) reportIgnored(e entry) {
	key, isIgnored := ignoredKeys[e.Path]
	isUsed := key.usedByNVIDIA && r.forNVIDIA
	if isIgnored && !isUsed && !isDefault(e) {
		r.ignore(fmt.Sprintf("%s has no effect: %s", e, key.why), key.fix)
	}
}

// lacks is the error for a section without a key that it needs. A misspelt key is the usual cause.
func (r *reader) lacks(section entry, name, fix string) error {
	if other := r.unknown[section.Path]; !other.IsAbsent() {
		return fmt.Errorf("line %d: %.60q is not a key of %s, and %s is missing there; %s", other.Line, other.Name, section.Path, name, fix)
	}
	return fmt.Errorf("%s has no %s; %s", section, name, fix)
}
