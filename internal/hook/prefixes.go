package hook

import (
	"errors"
	"path"
	"slices"
	"strings"
)

// Folders that hold nothing but a driver: GKE's, which CUDA images have on their paths, and NixOS's.
// They come before the linker cache, so they must show the same libraries. Nothing of the image's is replaced there.
const gkeToolDir, nixLibraryDir = "/usr/local/nvidia/bin", "/run/opengl-driver/lib"

var gkeLibraryDirs = []string{"/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"}

// prefixes is what to do about them in one container. It is decided before any link is made.
type prefixes struct {
	*placement
	dirs []string
	// spare is the fixed library folder that the image does not use, or empty. One link to it gives a whole folder, which can be written to.
	spare string
}

func (p *placement) planPrefixes(c *container) prefixes {
	plan := prefixes{placement: p, dirs: []string{nixLibraryDir}}
	if !slices.ContainsFunc(c.paths("LD_LIBRARY_PATH"), func(dir string) bool { return p.hasOwnLibcuda(c.root, dir) }) {
		plan.dirs = append(plan.dirs, gkeLibraryDirs...)
	}
	const mostNames = 256
	isTheImages := func(name string) bool { return p.search.libraries[name] == "" && !strings.HasPrefix(name, "ld-") }
	for _, dir := range fixedLibraryDirs {
		if _, err := c.root.dir(dir); err == nil && dir != p.libraryDir && !slices.ContainsFunc(c.root.list(dir, mostNames), isTheImages) {
			plan.spare = dir
		}
	}
	return plan
}

// hasOwnLibcuda reports a folder with a libcuda that the pod has chosen, which ours must not come before.
func (p *placement) hasOwnLibcuda(root *rootFS, dir string) bool {
	return path.Base(dir) != "stubs" && root.exists(dir+"/libcuda.so.1") && !slices.Contains(gkeLibraryDirs, dir) && !p.isFilled(root, dir)
}

// isFilled reports a folder that is, or leads to, one that gets the driver's libcuda in any case.
func (p *placement) isFilled(root *rootFS, dir string) bool {
	return slices.ContainsFunc(slices.Concat(p.libraryDirs(), p.search.dirs, []string{"/usr/lib"}), func(ours string) bool { return root.same(dir, ours) })
}

func (p prefixes) link(c *container) error {
	var errs []error
	for _, tool := range p.tools {
		errs = append(errs, c.addLink(tool, gkeToolDir+"/"+path.Base(tool)))
	}
	for _, dir := range p.dirs {
		errs = append(errs, p.linkLibraries(c, dir))
	}
	return errors.Join(errs...)
}

func (p prefixes) linkLibraries(c *container, dir string) error {
	switch exists := c.root.exists(dir); {
	case !exists && p.spare != "":
		return c.link(p.spare, dir)
	case exists && p.isFilled(c.root, dir):
		return nil
	}
	for library := range p.search.libraries {
		if err := c.addLink(p.fileOf(library), dir+"/"+library); err != nil {
			return err
		}
	}
	return nil
}

// addLink is link for a name that leads to nothing yet.
func (c *container) addLink(target, name string) error {
	if c.root.exists(name) {
		return nil
	}
	return c.link(target, name)
}
