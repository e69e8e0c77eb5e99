package grant

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// hasDriver reports whether some CDI spec has already given the container the driver's files.
func (r *Request) hasDriver() bool {
	hasLibcuda := slices.ContainsFunc(r.Ctr.GetMounts(), func(m *api.Mount) bool { return isLibcuda(m.GetDestination()) })
	return slices.ContainsFunc(r.Ctr.GetHooks().GetCreateContainer(), func(h *api.Hook) bool { return installsDriver(h.GetArgs(), hasLibcuda) })
}

func (r *Request) hasOurHook() bool {
	return slices.ContainsFunc(r.Ctr.GetHooks().GetCreateContainer(), func(h *api.Hook) bool { return contract.Is(h.GetArgs()) })
}

// checkVolumes is for a driver that a spec has mounted, which cannot be moved. runc would fail on a volume below it.
func checkVolumes(ctr *api.Container) *refusal {
	for _, mount := range ctr.GetMounts() {
		if strings.HasPrefix(path.Clean(mount.GetDestination()), contract.MountPaths[0]+"/") {
			return refuse(ReasonUnsupported, "the built-in device plugin mounts the driver at %s, and this container has a volume below that; move it", contract.MountPaths[0])
		}
	}
	return nil
}

func bringsDriver(edits specs.ContainerEdits) bool {
	hasLibcuda := slices.ContainsFunc(edits.Mounts, func(m *specs.Mount) bool { return isLibcuda(m.ContainerPath) })
	return slices.ContainsFunc(edits.Hooks, func(h *specs.Hook) bool { return installsDriver(h.Args, hasLibcuda) })
}

// installsDriver knows our hook, and those by which NVIDIA's specs make a mounted libcuda loadable.
// A pod can mount a libcuda of its own, but it cannot add a hook.
func installsDriver(hookArgs []string, hasLibcuda bool) bool {
	return contract.Is(hookArgs) || hasLibcuda && slices.ContainsFunc(hookArgs, func(arg string) bool {
		return arg == "update-ldcache" || strings.Contains(arg, "::") && strings.Contains(arg, "libcuda.so")
	})
}

func isLibcuda(file string) bool {
	version, ok := strings.CutPrefix(path.Base(file), "libcuda.so.")
	return ok && strings.Contains(version, ".")
}

// addDriver fits the spec's mounts and hook around the container's volumes.
func (d *Decision) addDriver(ctr *api.Container, common specs.ContainerEdits) *refusal {
	if name := contract.MemoryLimit(ctr.GetEnv()); name != "" {
		return refuse(ReasonUnsupported, "%s %s", name, contract.NoMemoryLimits)
	}
	free := slices.IndexFunc(contract.MountPaths, func(dest string) bool { return !volumeInTheWay(ctr, dest) })
	if free < 0 {
		return refuse(ReasonUnsupported, "the driver is mounted at one of %q, and this container has a volume at, above or below each; move one", contract.MountPaths)
	}
	var edits specs.ContainerEdits
	for _, mount := range common.Mounts {
		switch {
		case mount.ContainerPath == contract.MountPaths[0]:
			moved := *mount
			moved.ContainerPath = contract.MountPaths[free]
			edits.Mounts = append(edits.Mounts, &moved)
		case !volumeInTheWay(ctr, mount.ContainerPath):
			d.Sockets = append(d.Sockets, mount)
		}
	}
	for _, h := range common.Hooks {
		moved := *h
		moved.Args = contract.WithMount(h.Args, contract.MountPaths[free])
		edits.Hooks = append(edits.Hooks, &moved)
	}
	d.Edits = append(d.Edits, edits)
	return nil
}

// volumeInTheWay knows the links that nearly every image has: /lib to /usr/lib, and /var/run to /run.
func volumeInTheWay(ctr *api.Container, dest string) bool {
	for _, mount := range ctr.GetMounts() {
		// containerd gives each container a /run of its own, unless it is told not to.
		if mount.GetType() == "tmpfs" && mount.GetDestination() == "/run" {
			continue
		}
		volume := path.Clean(mount.GetDestination()) + "/"
		if strings.HasPrefix(volume, "/lib/") {
			volume = "/usr" + volume
		} else if strings.HasPrefix(volume, "/var/run/") {
			volume = volume[len("/var"):]
		}
		if strings.HasPrefix(dest+"/", volume) || strings.HasPrefix(volume, dest+"/") {
			return true
		}
	}
	return false
}

// OthersEdits returns what NVIDIA's kind of CDI spec has added to the container: its hooks, the driver's files and nodes. It is empty without such a hook.
func (r *Request) OthersEdits() (edits specs.ContainerEdits) {
	for _, h := range r.Ctr.GetHooks().GetCreateContainer() {
		if name := path.Base(h.GetPath()); slices.Contains([]string{"nvidia-cdi-hook", "nvidia-ctk", "nri-gpu-hook"}, name) && !contract.Is(h.GetArgs()) {
			edits.Hooks = append(edits.Hooks, &specs.Hook{Path: h.GetPath(), Args: h.GetArgs(), Env: h.GetEnv()})
		}
	}
	if edits.Hooks == nil {
		return edits
	}
	for _, mount := range r.Ctr.GetMounts() {
		// The runtime makes the source of a pod's own volume if it is missing, and a spec's mounts are not told apart from those.
		if source := mount.GetSource(); driverFile.MatchString(source) && !strings.Contains(source, "/pods/"+r.Pod.GetUid()+"/") {
			edits.Mounts = append(edits.Mounts, &specs.Mount{HostPath: source})
		}
	}
	for _, device := range r.Ctr.GetLinux().GetDevices() {
		// A GPU's own node may have another name on the host. These have majors that change.
		if strings.HasPrefix(device.GetPath(), "/dev/nvidia-uvm") && r.WasGiven(device) {
			edits.DeviceNodes = append(edits.DeviceNodes, &specs.DeviceNode{Path: device.GetPath(), Major: device.GetMajor(), Minor: device.GetMinor()})
		}
	}
	return edits
}

var driverFile = regexp.MustCompile(`/(lib[^/]*(cuda|nv)[^/]*\.so[.0-9]*|nvidia-[^/]*|nvidia-[a-z]*/socket|gsp_[^/]*)$`)

// keepProcKey is the annotation of a pod that runs a sandbox of its own.
const keepProcKey = "nri-gpu.io/keep-proc"

// withPodOptions passes that annotation on to the hook, which sees only the container.
func (r *Request) withPodOptions(d Decision) Decision {
	value, annotated := r.Pod.GetAnnotations()[keepProcKey]
	if !annotated || d.Outcome != Injected && d.Reason != ReasonAlreadyServed {
		return d
	}
	keep, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(value)))
	if err != nil && !r.Exists {
		return Refusal(ReasonMalformed, `annotation %s must be "true" or "false", not %.80q`, keepProcKey, value)
	}
	if keep {
		d.Edits = append(slices.Clip(d.Edits), specs.ContainerEdits{Env: []string{contract.KeepProcVariable + "=true"}})
	}
	return d
}
