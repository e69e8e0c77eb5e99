// Package simgpu simulates the one thing that tests cannot have: the GPU. It
// gives a driver's files, the places where hosts keep them, and the kernel's side of it.
package simgpu

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

//go:embed c/*.c
var sources embed.FS

// Version is the simulated driver's usual version.
const Version = "570.172.08"

// Driver is a user-space driver. Each map goes from a name to a local file.
type Driver struct {
	Version string
	// Data's names are paths below a data folder such as /usr/share.
	Libraries, Tools, Data map[string]string
}

// Sonames by library, for those that are not named for the driver's version.
var sonames = map[string]string{
	"libcuda": "1", "libnvidia-ptxjitcompiler": "1", "libnvidia-nvvm": "4", "libnvcuvid": "1", "libnvidia-encode": "1",
	"libnvidia-opticalflow": "1", "libnvidia-opencl": "1", "libnvidia-allocator": "1", "libGLX_nvidia": "0", "libEGL_nvidia": "0",
	"libvdpau_nvidia": "1", "libnvidia-glcore": "",
}

// Simulated returns a driver whose libraries are empty, but for NVML.
func Simulated(version string) *Driver {
	d := &Driver{
		Version:   version,
		Libraries: map[string]string{"libnvidia-ml.so." + version: NVML(version), "libnvidia-egl-gbm.so.1.1.2": Library("libnvidia-egl-gbm.so.1")},
		Tools:     map[string]string{"nvidia-smi": SMI(version)},
		Data:      map[string]string{},
	}
	for stem, number := range sonames {
		if number == "" {
			number = version
		}
		d.Libraries[stem+".so."+version] = Library(stem + ".so." + number)
	}
	dir := tools.Tree(tools.Repo(".cache", fmt.Sprintf("compiled-%d", os.Geteuid()), "data"))
	for name, content := range map[string]string{
		"vulkan/icd.d/nvidia_icd.json":                   descriptor("libGLX_nvidia.so.0"),
		"glvnd/egl_vendor.d/10_nvidia.json":              descriptor("libEGL_nvidia.so.0"),
		"egl/egl_external_platform.d/15_nvidia_gbm.json": descriptor("libnvidia-egl-gbm.so.1"),
		"firmware/nvidia/" + version + "/gsp_ga10x.bin":  "firmware",
	} {
		if d.Data[name] = dir.Path(name); !dir.Has(name) || dir.Read(name) != content {
			dir.Dir(filepath.Dir(name))
			tools.Check(os.WriteFile(dir.Path(name), []byte(content), 0o644))
		}
	}
	return d
}

func descriptor(library string) string {
	return fmt.Sprintf("{\n  \"file_format_version\" : \"1.0.0\",\n  \"ICD\" : { \"library_path\" : %q, \"api_version\" : \"1.3.242\" }\n}\n", library)
}

// Library returns an empty library, which any loader can load.
func Library(soname string, flags ...string) string {
	return tools.Must(tools.Compile("int present;", append([]string{"-shared", "-nostdlib", "-fPIC", "-Wl,-soname," + soname}, flags...)...))
}

// SMIScripts is the host folder through which a test steers nvidia-smi. While it exists, each call adds a line to the file "calls".
// A file that is named for the first argument holds an exit status, a newline, and the text to print. The call waits while NAME.hold exists.
const SMIScripts = "/dev/simulated-smi/"

// SMI returns the simulated nvidia-smi.
func SMI(version string, flags ...string) string {
	return tools.Must(tools.Compile(source("smi.c"), append([]string{"-std=gnu17", fmt.Sprintf("-DVERSION=%q", version), "-ldl"}, flags...)...))
}

var headerDir = sync.OnceValue(func() string {
	if tools.Tree(tools.Path()).Has("nvml.h") {
		return tools.Path()
	}
	module := tools.Must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml").Output())
	return filepath.Join(strings.TrimSpace(string(module)), "pkg/nvml")
})

func source(name string) string { return string(tools.Must(sources.ReadFile("c/" + name))) }

// nvmlSource joins the files of NVML into one translation unit, so that each can use what those before it define.
func nvmlSource() string {
	var all strings.Builder
	for _, name := range []string{"nvml.c", "mig.c", "mig_change.c", "power.c", "usage.c"} {
		fmt.Fprintf(&all, "#line 1 %q\n%s", name, source(name))
	}
	return all.String()
}

// NVML returns the simulated NVML. Every call that it does not implement answers NOT_SUPPORTED.
func NVML(version string) string {
	var stubs strings.Builder
	seen := map[string]bool{}
	for _, match := range regexp.MustCompile(`nvmlReturn_t\s+DECLDIR\s+(nvml\w+)`).FindAllStringSubmatch(tools.Tree(headerDir()).Read("nvml.h"), -1) {
		if !seen[match[1]] {
			seen[match[1]] = true
			fmt.Fprintf(&stubs, "__attribute__((weak)) int %s(void) { return 3; }\n", match[1])
		}
	}
	object := tools.Must(tools.Compile(stubs.String(), "-c", "-fPIC"))
	return tools.Must(tools.Compile(nvmlSource(), object, "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-I"+headerDir(),
		fmt.Sprintf("-DVERSION=%q", version), "-Wl,-soname,libnvidia-ml.so.1"))
}

// RealDir is where `make` unpacks NVIDIA's driver from Debian.
func RealDir() string { return tools.Path("nvidia-driver") }

// Real returns NVIDIA's own files. Without a GPU they load, and do little else.
func Real() *Driver {
	d := &Driver{Libraries: map[string]string{}, Tools: map[string]string{}, Data: map[string]string{}}
	tools.Check(filepath.WalkDir(RealDir(), func(local string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.Contains(local, "/usr/share/doc/") || strings.Contains(local, "/usr/share/bug/") {
			return err
		}
		name := entry.Name()
		_, inData, isData := strings.Cut(strings.Replace(strings.TrimPrefix(local, RealDir()), "/lib/firmware/", "/share/firmware/", 1), "/share/")
		switch {
		case isData && (strings.HasSuffix(name, ".json") || strings.HasSuffix(name, ".bin")):
			d.Data[inData] = local
		case name == "nvoptix.bin":
			d.Data["nvidia/"+name] = local
		case strings.HasPrefix(name, "lib") && strings.Contains(name, ".so."):
			d.Libraries[name] = local
		case !isData && (name == "nvidia-smi" || strings.HasPrefix(name, "nvidia-cuda-mps-")):
			d.Tools[name] = local
		}
		if version, ok := strings.CutPrefix(name, "libcuda.so."); ok {
			d.Version = version
		}
		return nil
	}))
	return d
}

// WithSimulatedGraphics lets Vulkan and EGL list one GPU each time that they load the driver.
func (d *Driver) WithSimulatedGraphics() *Driver {
	for _, stem := range []string{"libGLX_nvidia", "libEGL_nvidia"} {
		d.Libraries[stem+".so."+d.Version] = tools.Must(tools.Compile(source("graphics.c"), "-std=gnu17", "-shared", "-fPIC", "-w", "-Wl,-soname,"+stem+".so.0"))
	}
	return d
}

// WithSimulatedNVML lets a real driver list the simulated GPUs.
func (d *Driver) WithSimulatedNVML() *Driver {
	d.Libraries["libnvidia-ml.so."+d.Version] = NVML(d.Version)
	return d
}
