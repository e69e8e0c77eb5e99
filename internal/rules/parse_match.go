package rules

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

// maxGlobLength is the length of the longest name that a node can have.
const maxGlobLength = 253

var (
	nodeGlob  = regexp.MustCompile(`^[-\w.*?^\[\]]+$`)
	modelGlob = regexp.MustCompile(`^[-\w *?^\[\]/()+.]+$`)
	uuidGlob  = regexp.MustCompile(`^[-0-9a-fgpu*?^\[\]]+$`)
	pciGlob   = regexp.MustCompile(`^[-0-9a-f:.*?^\[\]]+$`)
	wholeUUID = regexp.MustCompile(`^gpu-[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

	// lspci leaves out the domain of a PCI address, and nvidia-smi gives it eight digits.
	noDomain   = regexp.MustCompile(`^[[:xdigit:]]{2}:`)
	longDomain = regexp.MustCompile(`^0000([[:xdigit:]]{4}:)`)
)

func parseMatch(section yamlfile.Entry) (m Match, _ error) {
	if section.IsBlank() {
		return m, fmt.Errorf("%s is blank; indent node, model, uuid or pci under it, or remove it to match every GPU", section)
	}
	keys, err := knownKeys(section, matchKeys)
	if err != nil {
		return m, err
	}
	for _, e := range keys {
		switch e.Path {
		case "node":
			m.Node, err = parseGlobs(e, cleanNode, `a node's name, or a glob such as "media-*"`)
		case "model":
			m.Model, err = parseGlobs(e, cleanModel, `a model as nri-gpu status names it, or a glob such as "*A100*"`)
		case "uuid":
			m.UUID, err = parseGlobs(e, cleanUUID, `a GPU's whole UUID as nri-gpu status lists it, or a glob such as "GPU-5f3c*"`)
		case "pci":
			m.PCI, err = parseGlobs(e, cleanPCI, `a PCI address such as "0000:3b:00.0", or a glob such as "0000:3b:*"`)
		}
		if err != nil {
			return m, err
		}
	}
	return m, nil
}

// parseGlobs takes a function that spells a glob as Matches needs it, and gives "" for one that no GPU could match.
func parseGlobs(e yamlfile.Entry, clean func(string) string, wanted string) (globs []string, _ error) {
	items := oneOrMany(e)
	if len(items) == 0 {
		return nil, fmt.Errorf("%s is an empty list; name at least one, or remove the key to match all", e)
	}
	for _, item := range items {
		text, err := word(item, wanted)
		if err != nil {
			return nil, err
		}
		// A shell negates a set with !, and path.Match with ^.
		glob := clean(strings.ReplaceAll(strings.ToLower(text), "[!", "[^"))
		_, syntaxErr := path.Match(glob, "")
		switch {
		case len(text) > maxGlobLength:
			return nil, mustBe(item, fmt.Sprintf("at most %d characters long", maxGlobLength))
		case strings.ContainsAny(text, ",|{"):
			return nil, mustBe(item, "one name or glob; write several as a list, as in [a, b]")
		case glob == "" || glob[0] == '^':
			return nil, mustBe(item, wanted)
		case syntaxErr != nil:
			return nil, mustBe(item, "a glob: * is any text, ? is one character, and [0-3] is one of a set, which needs its ]")
		}
		globs = append(globs, glob)
	}
	return globs, nil
}

func hasWildcard(glob string) bool { return strings.ContainsAny(glob, "*?[") }

func cleanNode(glob string) string { return nodeGlob.FindString(glob) }

func cleanModel(glob string) string {
	isRegexp := strings.Contains(glob, ".*")
	if isRegexp {
		return ""
	}
	return modelGlob.FindString(glob)
}

func cleanUUID(glob string) string {
	if strings.IndexAny(glob, "0123456789abcdef") == 0 {
		glob = "gpu-" + glob
	}
	if hasWildcard(glob) {
		return uuidGlob.FindString(glob)
	}
	return wholeUUID.FindString(glob)
}

func cleanPCI(glob string) string {
	if !hasWildcard(glob) {
		return names.BusID(glob)
	}
	if noDomain.MatchString(glob) {
		glob = "0000:" + glob
	}
	return pciGlob.FindString(longDomain.ReplaceAllString(glob, "$1"))
}
