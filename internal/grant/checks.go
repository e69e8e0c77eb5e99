package grant

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// The rules of this file refuse at creation what would fail in runc. The kubelet then tries
// again, whereas a failure in runc is the end of a pod that does not restart.

// checkFiles looks for the mounts and hooks that we add, and for those that our CDI spec has added.
func (g *grant) checkFiles(d *Decision) *refusal {
	all := d.Edits
	if !g.exists {
		all = append(slices.Clip(all), g.r.editsOfOurSpec())
	}
	for _, edits := range all {
		for _, mount := range edits.Mounts {
			if !path.IsAbs(mount.HostPath) {
				continue
			}
			exists, err := g.node.Exists(mount.HostPath)
			if err != nil {
				return unreadable(err)
			}
			if !exists {
				return refuse(ReasonDriverUnusable, "%s is missing on this node; the kubelet will try again", mount.HostPath)
			}
		}
		for _, hook := range edits.Hooks {
			canRun, err := g.node.CanRun(hook.Path)
			if err != nil {
				return unreadable(err)
			}
			if !canRun {
				return refuse(ReasonDriverUnusable, "the hook %s is missing or damaged on this node; the kubelet will try again", hook.Path)
			}
		}
	}
	return nil
}

// editsOfOurSpec returns the hook and the generation that the container has from a CDI name of ours.
func (r *Request) editsOfOurSpec() (edits specs.ContainerEdits) {
	for _, hook := range r.Ctr.GetHooks().GetCreateContainer() {
		if !contract.Is(hook.GetArgs()) {
			continue
		}
		// Even a newer release's arguments start with those that we know.
		args, _ := contract.Parse(hook.GetArgs()[2:])
		edits.Mounts = append(edits.Mounts, &specs.Mount{HostPath: args.Root})
		edits.Hooks = append(edits.Hooks, &specs.Hook{Path: hook.GetPath()})
	}
	return edits
}

// checkOthersSpec looks at what another program's CDI spec has added.
func (g *grant) checkOthersSpec(*Decision) *refusal {
	edits := g.r.editsOfOthersSpec()
	if g.exists || len(edits.Hooks) == 0 {
		return nil
	}
	err := g.node.CheckEdits(edits)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrTimeout):
		return unreadable(err)
	default:
		return refuse(ReasonBrokenSpec, "this container's GPU comes from another program's CDI spec, which is stale or broken: %v. Restart the DRA driver or "+
			"device plugin that wrote it, with the values of nri-gpu's deploy/values, and create the pod again; `nri-gpu doctor` names the spec", err)
	}
}

var (
	nvidiaHooks = []string{"nvidia-cdi-hook", "nvidia-ctk", "nri-gpu-hook"}
	driverFile  = regexp.MustCompile(`/(lib[^/]*(cuda|nv)[^/]*\.so[.0-9]*|nvidia-[^/]*|nvidia-[a-z]*/socket|gsp_[^/]*)$`)
)

// editsOfOthersSpec returns what NVIDIA's kind of CDI spec has added to the container: its hooks, the driver's files and nodes. It is empty without such a hook.
func (r *Request) editsOfOthersSpec() (edits specs.ContainerEdits) {
	for _, hook := range r.Ctr.GetHooks().GetCreateContainer() {
		if slices.Contains(nvidiaHooks, path.Base(hook.GetPath())) && !contract.Is(hook.GetArgs()) {
			edits.Hooks = append(edits.Hooks, &specs.Hook{Path: hook.GetPath(), Args: hook.GetArgs(), Env: hook.GetEnv()})
		}
	}
	if len(edits.Hooks) == 0 {
		return edits
	}
	for _, mount := range r.Ctr.GetMounts() {
		// A spec's mounts are not told apart from the pod's own volumes, whose source the runtime makes if it is missing.
		isPodsOwn := strings.Contains(mount.GetSource(), "/pods/"+r.Pod.GetUid()+"/")
		if driverFile.MatchString(mount.GetSource()) && !isPodsOwn {
			edits.Mounts = append(edits.Mounts, &specs.Mount{HostPath: mount.GetSource()})
		}
	}
	for _, device := range r.Ctr.GetLinux().GetDevices() {
		// A GPU's own node may have another name on the host. These have majors that change.
		if strings.HasPrefix(device.GetPath(), "/dev/nvidia-uvm") && r.wasGiven(device) {
			edits.DeviceNodes = append(edits.DeviceNodes, &specs.DeviceNode{Path: device.GetPath(), Major: device.GetMajor(), Minor: device.GetMinor()})
		}
	}
	return edits
}

const graphicsDir = "/dev/dri"

// spareGraphicsVolume leaves out the graphics nodes that the runtime would make in a volume. One that the volume has,
// as the host's own /dev/dri does, stays: the runtime does not touch it, and the container needs its cgroup rule.
func (g *grant) spareGraphicsVolume(d *Decision) *refusal {
	mounts := g.r.Ctr.GetMounts()
	i := slices.IndexFunc(mounts, func(mount *api.Mount) bool { return path.Clean(mount.GetDestination()) == graphicsDir })
	if i < 0 || d.Outcome != Injected || g.exists {
		return nil
	}
	inVolume, err := g.node.ListVolume(mounts[i].GetSource())
	if err != nil {
		return refuse(ReasonTimeout, "this container's volume at %s did not answer in time; the kubelet will try again", graphicsDir)
	}
	wouldBeMade := func(node string) bool {
		name, isGraphicsNode := strings.CutPrefix(node, graphicsDir+"/")
		return isGraphicsNode && !slices.Contains(inVolume, name)
	}
	// NRI cannot take away a node that a CDI name has added.
	if added := g.r.givenNodes(); d.ByName && slices.ContainsFunc(added, wouldBeMade) {
		return refuse(ReasonUnsupported, "the GPU's node %s would be written into this container's volume at %s; remove the volume, or mount the host's own %[2]s",
			added[slices.IndexFunc(added, wouldBeMade)], graphicsDir)
	}
	for j, edits := range d.Edits {
		d.Edits[j].DeviceNodes = slices.DeleteFunc(slices.Clone(edits.DeviceNodes), func(node *specs.DeviceNode) bool { return wouldBeMade(node.Path) })
	}
	return nil
}

// checkVolumeBelowDriver is for a driver that a spec has mounted, which cannot be moved.
func checkVolumeBelowDriver(ctr *api.Container) *refusal {
	for _, mount := range ctr.GetMounts() {
		if strings.HasPrefix(path.Clean(mount.GetDestination()), contract.MountPaths[0]+"/") {
			return refuse(ReasonUnsupported, "the built-in device plugin and DRA driver mount the driver at %s, and this container has a volume below that; move it", contract.MountPaths[0])
		}
	}
	return nil
}
