package hook

import (
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/elffile"
)

const (
	compatDir      = "/usr/local/cuda/compat"
	maxCompatNames = 256
)

// compatSuits reports whether the image's forward-compatibility libraries should stand in for the host's.
func compatSuits(root *rootFS, dir, hostVersion string) bool {
	var versions []string
	for _, name := range root.list(dir, maxCompatNames) {
		if version, ok := strings.CutPrefix(name, "libcuda.so."); ok && strings.Contains(version, ".") {
			versions = append(versions, version)
		}
	}
	if len(versions) != 1 || elffile.CompareNames(versions[0], hostVersion) <= 0 {
		return false
	}
	file, _, err := root.open(path.Join(dir, "libcuda.so."+versions[0]))
	if err != nil {
		return false
	}
	defer file.Close()
	elf, err := elffile.Read(file)
	if err != nil {
		return false
	}
	// Newer libraries list the driver branches that they work on.
	for _, note := range elf.Notes("NVIDIA Corporation") {
		var supported struct{ Driver []int }
		if json.Unmarshal(note, &supported) == nil && supported.Driver != nil {
			return slices.Contains(supported.Driver, branch(hostVersion))
		}
	}
	return branch(versions[0]) > branch(hostVersion)
}

func branch(version string) int {
	first, _, _ := strings.Cut(version, ".")
	number, _ := strconv.Atoi(first)
	return number
}
