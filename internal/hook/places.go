package hook

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// NVIDIA's spec puts the libraries where the host has them, and images rely on one or the other. We give both on every host.
var (
	debianLibraryDir = "/usr/lib/" + elffile.Native.Triplet
	fixedLibraryDirs = []string{debianLibraryDir, "/usr/lib64"}
)

// Where the other files of a driver root belong in a container. The first match wins.
var homes = []struct{ staged, container string }{
	{"usr/bin/", "/usr/bin/"},
	{"usr/share/vulkan/", "/etc/vulkan/"},
	{"usr/share/OpenCL/", "/etc/OpenCL/"},
	{"usr/share/", "/usr/share/"},
}

const firmwareDir = "lib/firmware/nvidia"

// placement says where a driver's files go in one container.
type placement struct {
	mount string
	// libraryDir is the folder that the image's loader and linker search with no configuration.
	libraryDir string
	search     searchPath
	// files maps a link in the mount to its file, so that all names of a library can share one inode.
	files map[string]string
	// links holds the targets of all but the libraries and the Vulkan driver's descriptor, by their path.
	links map[string]string
	// vulkan and egl are the descriptors in the mount, or empty.
	vulkan, egl string
	// tools holds the programs in the mount.
	tools []string
}

func imageLibraryDir(root *rootFS) string {
	// The image may be a snapshot of a container that we have served.
	if root.exists("/usr/lib64/libc.so.6") && !root.exists(debianLibraryDir+"/libc.so.6") {
		return "/usr/lib64"
	}
	if root.exists(debianLibraryDir + "/") {
		return debianLibraryDir
	}
	return "/usr/lib"
}

func newPlacement(driver *contract.Manifest, mount, libraryDir string) *placement {
	p := &placement{
		mount: mount, libraryDir: libraryDir, files: map[string]string{}, links: map[string]string{},
		search: searchPath{dirs: []string{mount + "/" + contract.LibraryDir}, libraries: map[string]string{}},
	}
	for _, file := range driver.Files {
		mounted := mount + "/" + file.Path
		switch {
		case strings.HasPrefix(file.Path, contract.LibraryDir+"/"):
			p.addLibrary(file)
		case strings.HasPrefix(file.Path, "usr/"+firmwareDir):
			p.links["/"+firmwareDir+"/"+driver.Version] = mount + "/" + firmwareDir + "/" + driver.Version
		case strings.HasPrefix(file.Path, "usr/share/vulkan/icd.d/"):
			p.vulkan = cmp.Or(p.vulkan, mounted)
		default:
			switch path.Dir(file.Path) {
			case "usr/share/glvnd/egl_vendor.d":
				p.egl = mounted
			case "usr/bin":
				p.tools = append(p.tools, mounted)
			}
			for _, home := range homes {
				if rest, ok := strings.CutPrefix(file.Path, home.staged); ok {
					p.links[home.container+rest] = mounted
					break
				}
			}
		}
	}
	return p
}

// libraryDirs returns the folders that get every library.
func (p *placement) libraryDirs() []string {
	if slices.Contains(fixedLibraryDirs, p.libraryDir) {
		return fixedLibraryDirs
	}
	return append([]string{p.libraryDir}, fixedLibraryDirs...)
}

func (p *placement) addLibrary(file contract.File) {
	mounted := p.mount + "/" + file.Path
	for _, name := range append(slices.Clip(file.Links), file.Path) {
		p.files[p.mount+"/"+name] = mounted
		subdir, base := path.Split(strings.TrimPrefix(name, contract.LibraryDir+"/"))
		if subdir == "" || subdir == "vdpau/" {
			p.search.libraries[base] = p.mount + "/" + name
		}
		if subdir == "" {
			continue
		}
		for _, dir := range p.libraryDirs() {
			// Debian keeps Xorg's modules outside its folder for the architecture.
			if dir == debianLibraryDir && strings.HasPrefix(subdir, "xorg/") {
				dir = "/usr/lib"
			}
			p.links[dir+"/"+subdir+base] = mounted
		}
	}
}

func (p *placement) fileOf(library string) string {
	return cmp.Or(p.files[p.search.libraries[library]], p.search.libraries[library])
}

// linkLibraries hides the image's copies of the same names, as NVIDIA's mounts do.
func (p *placement) linkLibraries(root *rootFS) error {
	names, dirs := map[string][]string{}, p.libraryDirs()
	for library := range p.search.libraries {
		target := p.fileOf(library)
		for _, dir := range dirs {
			names[target] = append(names[target], dir+"/"+library)
		}
		// A program may bring its own musl loader, which reads none of the image's configuration.
		if p.libraryDir != "/usr/lib" && isComputeSoname(library) {
			names[target] = append(names[target], "/usr/lib/"+library)
		}
	}
	return root.linkAll(names)
}

func (p *placement) linkRest(root *rootFS) error {
	names := map[string][]string{}
	for link, target := range p.links {
		names[target] = append(names[target], link)
	}
	return root.linkAll(names)
}

// isComputeSoname picks CUDA, NVML and video, by the names that programs load.
func isComputeSoname(name string) bool {
	stem, number, _ := strings.Cut(name, ".so")
	isFile := strings.Count(number, ".") > 1 && stem != "libnvidia-gpucomp"
	return number != "" && !isFile && slices.Contains([]string{
		"libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler", "libnvidia-nvvm", "libnvidia-gpucomp",
		"libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow",
	}, stem)
}

func (p *placement) linksLibcuda(root *rootFS) bool {
	return root.same(p.libraryDir+"/libcuda.so.1", p.fileOf("libcuda.so.1"))
}
