package prepare

import (
	"context"
	"path/filepath"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/atomicfile"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
	"github.com/nri-gpu/nri-gpu/internal/host/system"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// Poll takes a cheap look at what gives no events: proc, sys, dev, containerd's config, and the driver's files as the last snapshot, which may be nil, has them.
func (p *Preparer) Poll(ctx context.Context, last *snapshot.Snapshot) reconcile.HostPolled {
	p.askContainerd(ctx)
	polled := reconcile.HostPolled{
		DriverVersion: discovery.ReadModule(string(p.host)).Version,
		Fingerprint:   p.kernelFingerprint() + p.containerdFingerprint(),
	}
	if last != nil && last.Driver != nil {
		polled.Fingerprint += p.filesFingerprint(last.Driver)
	}
	return polled
}

// A daemon that starts can bring a GPU into service, and these two devices go into the spec.
var alsoWatched = append([]string{"/dev/gdrdrv", "/dev/infiniband"}, contract.Sockets...)

// kernelFingerprint changes when NVML could give another answer.
func (p *Preparer) kernelFingerprint() string {
	return discovery.Fingerprint(string(p.host), alsoWatched)
}

// filesFingerprint changes when discovery could find other files than the driver has.
func (p *Preparer) filesFingerprint(driver *discovery.Driver) string {
	var locals []string
	for _, dir := range driver.Searched {
		locals = append(locals, filepath.Join(string(p.host), dir))
	}
	for _, file := range driver.Files {
		locals = append(locals, filepath.Join(string(p.host), file.Source))
	}
	return atomicfile.Stamp(locals...)
}

// Damaged reports whether a file or folder that a pass left in the state folder is no longer so.
func (p *Preparer) Damaged(s *snapshot.Snapshot) bool {
	// While the state folder is unusable, a pass is tried again and again anyway.
	if s == nil || s.Generation == nil || s.Findings.Has(diagnose.StateDirUnusable.Code) {
		return false
	}
	isWhole := p.Store.Sound() && p.Store.HasHook() && s.Generation.Intact()
	if !isWhole {
		return true
	}
	installed := s.HookStamp != ""
	return installed && (p.Store.HookStamp() != s.HookStamp || !p.Store.Published(s.Generation))
}

// Inherit returns the snapshot that an earlier process published, if that is usable, whole and for the loaded module, and else nil.
func (p *Preparer) Inherit() *snapshot.Snapshot {
	s := snapshot.Load(rundir.At(p.config.HostRoot))
	if !s.Usable() || s.Spec == nil {
		return nil
	}
	if !p.hasFilesOf(s.Spec.ContainerEdits) {
		return nil
	}
	loaded := discovery.ReadModule(string(p.host)).Version
	// The first release did not record the version. There the hook refuses a driver that has changed.
	if s.DriverVersion == "" {
		s.DriverVersion = loaded
	}
	if loaded == "" || s.DriverVersion != loaded {
		return nil
	}
	s.System = system.Read(p.host)

	gpus := snapshot.Withhold(s.GPUs, p.config.Rules.Excludes)
	if slices.EqualFunc(gpus, s.GPUs, func(a, b discovery.GPU) bool { return a.State() == b.State() }) {
		return s
	}
	// The key no longer describes these GPUs.
	s.Key = ""
	return s.WithGPUs(gpus)
}

func (p *Preparer) hasFilesOf(edits specs.ContainerEdits) bool {
	lacksHook := slices.ContainsFunc(edits.Hooks, func(hook *specs.Hook) bool { return !p.host.Exists(hook.Path) })
	lacksMount := slices.ContainsFunc(edits.Mounts, func(mount *specs.Mount) bool { return !p.host.Exists(mount.HostPath) })
	return !lacksHook && !lacksMount
}
