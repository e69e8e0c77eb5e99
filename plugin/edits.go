package plugin

import (
	"path"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/host/hostspec"
)

// checkFiles refuses what would otherwise fail in runc, where a failure is fatal for a pod that does not restart.
func (p *Plugin) checkFiles(d grant.Decision) grant.Decision {
	for _, edits := range d.Edits {
		for _, mount := range edits.Mounts {
			if path.IsAbs(mount.HostPath) && !p.host.Exists(mount.HostPath) {
				return grant.Refusal(grant.ReasonDriverUnusable, "%s is missing on this node; the kubelet will try again", mount.HostPath)
			}
		}
		for _, h := range edits.Hooks {
			if !p.host.CanRun(h.Path) {
				return grant.Refusal(grant.ReasonDriverUnusable, "the hook %s is missing or damaged on this node; the kubelet will try again", h.Path)
			}
		}
	}
	d.Sockets = slices.DeleteFunc(d.Sockets, func(socket *specs.Mount) bool { return !p.host.Exists(socket.HostPath) })
	return d
}

// checkOthersSpec refuses a container to which another program's CDI spec has added what runc would fail on.
func (p *Plugin) checkOthersSpec(r grant.Request, d grant.Decision) grant.Decision {
	edits := r.OthersEdits()
	if edits.Hooks == nil || r.Exists || d.Outcome == grant.Refused || d.Reason == grant.ReasonOtherRuntime {
		return d
	}
	if err := hostspec.CheckEdits(p.host, edits, discovery.ReadModule(string(p.host)).Version); err != nil {
		return grant.Refusal(grant.ReasonBrokenSpec, "this container's GPU comes from another program's CDI spec, which is stale or broken: %v. Restart the DRA driver or "+
			"device plugin that wrote it, with the values of nri-gpu's deploy/values, and create the pod again; `nri-gpu doctor` names the spec", err)
	}
	return d
}

// spareVolumes leaves out the graphics nodes that the runtime would make in a volume. One that the volume has, as the
// host's own /dev/dri does, stays: the runtime does not touch it, and the container needs its cgroup rule.
func (p *Plugin) spareVolumes(r grant.Request, d grant.Decision) grant.Decision {
	const graphicsDir = "/dev/dri"
	i := slices.IndexFunc(r.Ctr.GetMounts(), func(m *api.Mount) bool { return path.Clean(m.GetDestination()) == graphicsDir })
	if i < 0 || d.Outcome != grant.Injected {
		return d
	}
	wouldMake := func(node string) bool {
		rest, below := strings.CutPrefix(node, graphicsDir+"/")
		return below && !p.host.Exists(path.Join(r.Ctr.GetMounts()[i].GetSource(), rest))
	}
	// NRI cannot take away a node that a CDI name has added.
	for _, device := range r.Ctr.GetLinux().GetDevices() {
		if d.ByName && !r.Exists && r.WasGiven(device) && wouldMake(device.GetPath()) {
			return grant.Refusal(grant.ReasonUnsupported, "the GPU's node %s would be written into this container's volume at %s; remove the volume, or mount the host's own %[2]s",
				device.GetPath(), graphicsDir)
		}
	}
	d.Edits = slices.Clone(d.Edits)
	for j := range d.Edits {
		d.Edits[j].DeviceNodes = slices.DeleteFunc(slices.Clone(d.Edits[j].DeviceNodes), func(node *specs.DeviceNode) bool { return wouldMake(node.Path) })
	}
	return d
}

// adjust expands a decision into an adjustment, because containerd 2.0 drops CDI names without a word.
func adjust(r grant.Request, d grant.Decision) *api.ContainerAdjustment {
	b := newBuilder(r.Ctr)
	for _, edits := range d.Edits {
		b.add(edits)
	}
	b.add(specs.ContainerEdits{Mounts: d.Sockets})
	return b.adjustment
}

// builder adds edits to an adjustment, and nothing twice.
type builder struct {
	adjustment *api.ContainerAdjustment
	// has holds what the container has or has been given, each with a prefix for its kind.
	has map[string]bool
}

func newBuilder(ctr *api.Container) *builder {
	b := &builder{&api.ContainerAdjustment{}, map[string]bool{}}
	for _, device := range ctr.GetLinux().GetDevices() {
		b.has["node "+device.GetPath()] = true
	}
	for _, mount := range ctr.GetMounts() {
		b.has["mount "+mount.GetDestination()] = !isDefaultShm(ctr, mount)
	}
	// No variable is replaced. NRI fails a container whose variable two plugins set,
	// and cannot replace one that both the image and the pod set.
	for _, variable := range ctr.GetEnv() {
		name, _, _ := strings.Cut(variable, "=")
		b.has["env "+name] = true
	}
	for _, h := range slices.Concat(ctr.GetHooks().GetCreateRuntime(), ctr.GetHooks().GetCreateContainer()) {
		b.has[hookKey(h.GetPath(), h.GetArgs())] = true
	}
	return b
}

// isDefaultShm reports the /dev/shm that containerd gives each container. A device plugin's own, as for MPS, takes its place.
func isDefaultShm(ctr *api.Container, mount *api.Mount) bool {
	const shm = "/dev/shm"
	return mount.GetDestination() == shm && (mount.GetSource() == shm || strings.HasSuffix(mount.GetSource(), "/"+ctr.GetPodSandboxId()+"/shm"))
}

func hookKey(program string, args []string) string {
	return "hook " + program + "\x00" + strings.Join(args, "\x00")
}

func (b *builder) isNew(key string) bool {
	had := b.has[key]
	b.has[key] = true
	return !had
}

func (b *builder) add(edits specs.ContainerEdits) {
	for _, node := range edits.DeviceNodes {
		if !b.isNew("node " + node.Path) {
			continue
		}
		kind := node.Type
		if kind == "" {
			kind = "c"
		}
		b.adjustment.AddDevice(&api.LinuxDevice{Path: node.Path, Type: kind, Major: node.Major, Minor: node.Minor, FileMode: api.FileMode(uint32(0o666))})
	}
	for _, mount := range edits.Mounts {
		if !b.isNew("mount " + mount.ContainerPath) {
			continue
		}
		kind := mount.Type
		if kind == "" {
			kind = "bind"
		}
		b.adjustment.AddMount(&api.Mount{Source: mount.HostPath, Destination: mount.ContainerPath, Type: kind, Options: mount.Options})
	}
	for _, variable := range edits.Env {
		if name, value, _ := strings.Cut(variable, "="); b.isNew("env " + name) {
			b.adjustment.AddEnv(name, value)
		}
	}
	for _, h := range edits.Hooks {
		if b.isNew(hookKey(h.Path, h.Args)) {
			b.adjustment.AddHooks(toHooks(h))
		}
	}
}

func toHooks(h *specs.Hook) *api.Hooks {
	list := []*api.Hook{{Path: h.Path, Args: h.Args, Env: h.Env, Timeout: api.Int(h.Timeout)}}
	switch h.HookName {
	case "prestart":
		return &api.Hooks{Prestart: list}
	case "createRuntime":
		return &api.Hooks{CreateRuntime: list}
	case "startContainer":
		return &api.Hooks{StartContainer: list}
	case "poststart":
		return &api.Hooks{Poststart: list}
	case "poststop":
		return &api.Hooks{Poststop: list}
	}
	return &api.Hooks{CreateContainer: list}
}
