package hook

import (
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
)

const (
	usualVulkanDescriptor = "/etc/vulkan/icd.d/nvidia_icd.json"
	// Start scripts name this one more than any other.
	mostNamedDescriptor = "/usr/share/vulkan/icd.d/nvidia_icd.json"
	maxDescriptors      = 64
	maxDescriptorSize   = 16 << 10
)

// placeDescriptors lets Vulkan find the driver exactly once, and gives the descriptors that the container's variables name.
//
// The Vulkan loader lists each GPU once for each descriptor, even if two are links to one file. So ours cannot be in
// every folder that it searches. libglvnd knows a library that it has loaded, and needs no such care.
func (p *placement) placeDescriptors(c *container) error {
	var errs []error
	for _, name := range c.paths("__EGL_VENDOR_LIBRARY_FILENAMES") {
		if p.egl != "" && isNamedForNVIDIA(name) && !c.root.exists(name) {
			errs = append(errs, c.copy(p.egl, name))
		}
	}
	if p.vulkan == "" {
		return errors.Join(errs...)
	}
	// The first of these variables that is set replaces the loader's search. A program can lose it, as under sudo.
	named := c.paths("VK_DRIVER_FILES")
	if named == nil {
		named = c.paths("VK_ICD_FILENAMES")
	}
	place := ""
	if i := slices.IndexFunc(named, isNamedForNVIDIA); i >= 0 {
		place = named[i]
	}
	kept, err := p.keepOne(c, named, "", place)
	searched := c.paths("VK_ADD_DRIVER_FILES")
	for _, dir := range vulkanDirs(c) {
		searched = append(searched, dir+"/vulkan/icd.d")
	}
	_, searchErr := p.keepOne(c, searched, kept, usualVulkanDescriptor)
	return errors.Join(append(errs, err, searchErr)...)
}

func isNamedForNVIDIA(name string) bool {
	return strings.Contains(path.Base(name), "nvidia") && strings.HasSuffix(name, ".json") && !is32Bit(name)
}

func is32Bit(name string) bool {
	return slices.ContainsFunc([]string{"i686", "i586", "i386", "32.json"}, func(sign string) bool { return strings.Contains(path.Base(name), sign) })
}

// vulkanDirs returns the prefixes that the loader searches, but for those in a user's home.
func vulkanDirs(c *container) []string {
	dirs := append(c.paths("XDG_CONFIG_DIRS"), "/etc/xdg", "/etc")
	if data := c.paths("XDG_DATA_DIRS"); data != nil {
		return append(dirs, data...)
	}
	return append(dirs, "/usr/local/share", "/usr/share")
}

// keepOne leaves one descriptor for our driver among these files and folders, and returns it. If there is none it puts ours at place.
// Any further one keeps its content, under a name that the loader passes over.
func (p *placement) keepOne(c *container, entries []string, preferred, place string) (string, error) {
	byVariable := slices.Contains(entries, place)
	var found []string
	for _, entry := range entries {
		names := []string{entry}
		if !strings.HasSuffix(entry, ".json") {
			names = c.root.list(entry, maxDescriptors)
			slices.Sort(names)
			for i := range names {
				names[i] = entry + "/" + names[i]
			}
		}
		for _, name := range names {
			// Two paths to one folder are not two files.
			isKnown := func(other string) bool {
				return path.Base(other) == path.Base(name) && c.root.same(path.Dir(other), path.Dir(name))
			}
			if len(found) < maxDescriptors && p.loadsDriver(c.root, name) && !slices.ContainsFunc(found, isKnown) {
				found = append(found, name)
			}
		}
	}
	if len(found) == 0 {
		if place == "" {
			return "", nil
		}
		if byVariable {
			return place, c.copy(p.vulkan, place)
		}
		return place, c.link(p.vulkan, place)
	}
	// The last choice counts most. One in a volume cannot be renamed.
	kept := found[0]
	for _, choice := range []int{slices.Index(found, mostNamedDescriptor), slices.IndexFunc(found, c.inVolume), slices.Index(found, preferred)} {
		if choice >= 0 {
			kept = found[choice]
		}
	}
	var errs []error
	for _, name := range found {
		if name != kept {
			errs = append(errs, c.root.rename(name, path.Base(name)+".duplicate"))
		}
	}
	// It was a link to one of the others.
	if !c.root.exists(kept) {
		errs = append(errs, c.link(p.vulkan, kept))
	}
	return kept, errors.Join(errs...)
}

// copy is for a path that a variable names: a start script may write its own descriptor there, and our mount is read-only.
func (c *container) copy(ours, name string) error {
	file, _, err := c.root.open(ours)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxDescriptorSize))
	if err != nil {
		return err
	}
	own, name, err := c.within(name)
	if err != nil {
		return err
	}
	return own.write(name, content)
}

func (c *container) inVolume(name string) bool {
	handle, err := c.root.resolve(name)
	if err != nil {
		return false
	}
	defer handle.Close()
	return !c.root.owns(handle)
}

// loadsDriver reports whether a file is a Vulkan descriptor whose library is ours. Nothing of its content goes any further.
func (p *placement) loadsDriver(root *rootFS, name string) bool {
	if !strings.HasSuffix(name, ".json") || is32Bit(name) {
		return false
	}
	file, _, err := root.open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	var descriptor struct {
		Format string `json:"file_format_version"`
		ICD    struct {
			Library string `json:"library_path"`
			Version string `json:"api_version"`
		}
	}
	if json.NewDecoder(io.LimitReader(file, maxDescriptorSize)).Decode(&descriptor) != nil || descriptor.Format == "" || descriptor.ICD.Version == "" {
		return false
	}
	library := descriptor.ICD.Library
	ours := p.fileOf(path.Base(library))
	switch {
	case ours == "" || !strings.Contains(library, "/"):
		return ours != ""
	case !path.IsAbs(library):
		library = path.Dir(name) + "/" + library
	}
	return root.same(library, ours)
}
