package discovery

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

// Kind says what a driver file is for.
type Kind int

// The kinds of driver file.
const (
	Library Kind = iota
	Tool
	// Descriptor tells a Vulkan, EGL or OpenCL loader which library to open.
	Descriptor
	Data
)

// File is one file of the driver.
type File struct {
	Kind Kind
	// Source is the file's host path, with links resolved.
	Source string
	// Path is the file's place in a conventional driver root, such as "usr/bin/nvidia-smi".
	Path string
	// Links are the other paths in that root that lead to the file.
	Links []string
	// Soname is set for a library that has one.
	Soname  string
	Size    int64
	ModTime time.Time
}

// Driver is the user-space driver of one version.
type Driver struct {
	Version string
	// Layout names the kind of host, or is "flags" or "search".
	Layout string
	// LibraryDir holds libcuda. ToolDir holds nvidia-smi, and is empty if the host has none.
	LibraryDir, ToolDir string
	Files               []File
	// LeftOut holds the files that look like the driver's, and are not among Files.
	LeftOut []LeftOut
	// Searched holds the host folders in which more of the driver's files would be found, or the nearest above that exist.
	Searched []string
}

// LeftOut is a host file that containers will lack.
type LeftOut struct{ Source, Reason string }

// Hints names host folders for a host that FindDriver cannot work out.
type Hints struct {
	// LibraryDirs replaces the known layouts and the search.
	LibraryDirs []string
	// ToolDirs is tried before the usual places.
	ToolDirs []string
}

// NotFoundError says that the host has no libraries of the wanted version.
type NotFoundError struct {
	Version string
	// Others maps each version that the host has in its place to a folder.
	Others map[string]string

	where string
}

func (e *NotFoundError) Error() string {
	if len(e.Others) == 0 {
		return fmt.Sprintf("libcuda.so.%[1]s and libnvidia-ml.so.%[1]s were not found in %[2]s", e.Version, e.where)
	}
	var others []string
	for version, dir := range e.Others {
		others = append(others, version+" in "+dir)
	}
	slices.Sort(others)
	return fmt.Sprintf("the loaded kernel module is %s, but the libraries are %s", e.Version, strings.Join(others, " and "))
}

// FindDriver finds the files that belong to a loaded module's version. It fails with *NotFoundError.
// version is Module.Version, and is not found if empty. On a host of no known layout, the search can take seconds.
func FindDriver(hostRoot, version string, hints Hints) (*Driver, error) {
	f := &finder{host: hostfs.Root(hostRoot), version: version, toolHints: hints.ToolDirs, others: map[string]string{}}
	if len(hints.LibraryDirs) > 0 {
		if driver := f.try(f.layoutAround("flags", hints.LibraryDirs...)); driver != nil {
			return driver, nil
		}
		return nil, &NotFoundError{version, f.others, strings.Join(hints.LibraryDirs, ", ")}
	}
	for _, l := range layouts {
		if driver := f.try(l); driver != nil {
			return driver, nil
		}
	}
	for dir := range searchLibraryDirs(f.host) {
		if driver := f.try(f.layoutAround("search", dir)); driver != nil {
			return driver, nil
		}
	}
	return nil, &NotFoundError{version, f.others, "any known layout, nor by a search of the host"}
}

type finder struct {
	host      hostfs.Root
	version   string
	toolHints []string
	others    map[string]string
}

// try returns the driver if this layout holds the wanted version.
func (f *finder) try(l layout) *Driver {
	libraryDirs := f.dirs(l.libraries)
	libraries, leftOut := f.libraries(libraryDirs)
	for _, stem := range requiredLibraries {
		if libraries[stem] == nil {
			return nil
		}
	}
	driver := &Driver{Version: f.version, Layout: l.name, LibraryDir: path.Dir(libraries["libcuda"].Source), LeftOut: leftOut}
	for _, library := range libraries {
		driver.Files = append(driver.Files, *library)
	}
	var beside layout
	if !slices.Contains(libraryDirs, driver.LibraryDir) {
		// The layout holds only links to the libraries, and the rest of the driver may be beside their targets.
		beside = f.layoutAround(l.name, driver.LibraryDir)
	}
	toolPatterns := slices.Concat(f.toolHints, l.tools, usualToolDirs, beside.tools)
	dataPatterns := slices.Concat(l.data, usualDataDirs, libraryDirs, beside.data)
	toolDirs := f.dirs(toolPatterns)
	for _, name := range toolNames {
		f.addTool(driver, toolDirs, name)
	}
	f.addData(driver, f.dirs(dataPatterns))
	driver.Searched = f.searched(libraryDirs, toolPatterns, dataPatterns)
	slices.SortFunc(driver.Files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return driver
}

func (f *finder) searched(libraryDirs, toolPatterns, dataPatterns []string) []string {
	patterns := slices.Concat(toolPatterns, dataPatterns)
	for _, dir := range libraryDirs {
		for _, subdir := range librarySubdirs {
			patterns = append(patterns, path.Join(dir, subdir))
		}
	}
	for _, dir := range f.dirs(dataPatterns) {
		for _, want := range dataFiles {
			patterns = append(patterns, path.Join(dir, path.Dir(want.pattern)))
		}
	}
	for i := range patterns {
		for len(patterns[i]) > 1 && len(f.host.Glob(expand(patterns[i], f.version))) == 0 {
			patterns[i] = path.Dir(patterns[i])
		}
	}
	return f.dirs(slices.Compact(slices.Sorted(slices.Values(patterns))))
}

// dirs returns the folders that the patterns lead to, each once.
func (f *finder) dirs(patterns []string) []string {
	var dirs []string
	for _, pattern := range patterns {
		for _, match := range f.host.Glob(expand(pattern, f.version)) {
			if dir, err := f.host.Resolve(match); err == nil && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// file describes the regular file that a host path leads to.
func (f *finder) file(hostPath string, kind Kind) (File, bool) {
	source, err := f.host.Resolve(hostPath)
	if err != nil {
		return File{}, false
	}
	info, err := os.Stat(path.Join(string(f.host), source))
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return File{}, false
	}
	return File{Kind: kind, Source: source, Size: info.Size(), ModTime: info.ModTime()}, true
}

// readELF returns an empty result for a file that is not ELF for this machine.
func (f *finder) readELF(file File) (facts elffile.File, native bool) {
	handle, err := os.Open(path.Join(string(f.host), file.Source))
	if err != nil {
		return facts, false
	}
	defer handle.Close()
	elf, err := elffile.Read(handle)
	if err != nil {
		return facts, false
	}
	return *elf, true
}

// addTool finds a program. Among several, it prefers one that names the driver's version.
func (f *finder) addTool(driver *Driver, dirs []string, name string) {
	var found []File
	var leftOut []LeftOut
	for _, dir := range dirs {
		file, ok := f.file(path.Join(dir, name), Tool)
		if !ok || slices.ContainsFunc(found, func(other File) bool { return other.Source == file.Source }) {
			continue
		}
		if _, native := f.readELF(file); native {
			found = append(found, file)
		} else {
			leftOut = []LeftOut{{file.Source, "it is a script, or a program for another architecture"}}
		}
	}
	if len(found) == 0 {
		driver.LeftOut = append(driver.LeftOut, leftOut...)
		return
	}
	tool := found[0]
	if len(found) > 1 {
		tool = found[max(0, slices.IndexFunc(found, func(file File) bool { return f.versionIn(file.Source) == f.version }))]
	}
	tool.Path = "usr/bin/" + name
	if driver.Files = append(driver.Files, tool); name == "nvidia-smi" {
		driver.ToolDir = path.Dir(tool.Source)
	}
}

func (f *finder) addData(driver *Driver, dirs []string) {
	taken := map[string]bool{}
	var leftOut []File
	for _, want := range dataFiles {
		for _, dir := range dirs {
			for _, match := range f.host.Glob(path.Join(dir, expand(want.pattern, f.version))) {
				file, ok := f.file(match, want.kind)
				if file.Path = expand(want.home, f.version); strings.HasSuffix(file.Path, "/") {
					file.Path += path.Base(match)
				}
				switch {
				case !ok || taken[file.Path]:
				case want.kind == Descriptor && !f.namesLibraryOf(driver, file):
					leftOut = append(leftOut, file)
				default:
					taken[file.Path], driver.Files = true, append(driver.Files, file)
				}
			}
		}
	}
	for _, file := range leftOut {
		if !taken[file.Path] {
			taken[file.Path], driver.LeftOut = true, append(driver.LeftOut, LeftOut{file.Source, "the library that it names was not found"})
		}
	}
}

func (f *finder) namesLibraryOf(driver *Driver, descriptor File) bool {
	text := f.host.Text(descriptor.Source)
	return slices.ContainsFunc(driver.Files, func(file File) bool {
		stem, _, _ := strings.Cut(path.Base(file.Path), ".so")
		return file.Soname != "" && strings.Contains(text, stem+".so")
	})
}
