package prepare

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/sample"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const state = "/var/nri-gpu/"

// rig is a Talos tree whose NVML is a function.
type rig struct {
	*Preparer
	host    tools.Tree
	asked   []probe.Request
	nvmlErr error
	last    *snapshot.Snapshot
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{host: tools.Tree(t.TempDir())}
	simgpu.NewMachine(1).Write(r.host)
	// With no majors there is no node to make, which would take root.
	r.host.Write("/proc/devices", "")
	r.host.Write("/dev/nvidia-uvm", "")
	// The shared files' links change their times, so these are copies.
	driver := simgpu.Simulated(simgpu.Version)
	for _, files := range []map[string]string{driver.Libraries, driver.Tools, driver.Data} {
		for name, source := range files {
			files[name] = r.host.Place("/copies/" + name)
			tools.Check(os.WriteFile(files[name], tools.Must(os.ReadFile(source)), 0o755))
		}
	}
	simgpu.Layouts["talos-1.11"].Install(r.host, driver)
	r.host.Dir("/run", "/var")
	r.restart(simgpu.SMI("own hook"))
	return r
}

func (r *rig) restart(hook string) {
	log := logrus.New()
	log.SetOutput(io.Discard)
	r.Preparer = tools.Must(New(&config.Config{
		Log: log, HostRoot: string(r.host), StateDir: state, HookBinary: hook, ValidatorFiles: true, NVMLTimeout: time.Minute, NVMLInterval: time.Hour,
	}))
	r.askNVML = func(_ context.Context, req probe.Request) (probe.Result, error) {
		r.asked = append(r.asked, req)
		spec, gpus := sample.Snapshot()
		if req.Spec != nil {
			spec.ContainerEdits.Mounts = []*specs.Mount{{HostPath: req.Spec.HostRoot}}
		}
		return probe.Result{Spec: spec, GPUs: gpus[:1]}, r.nvmlErr
	}
}

// pass is the owner's, and follows the last.
func (r *rig) pass(t *testing.T) *snapshot.Snapshot {
	t.Helper()
	r.last = r.passAs(t, reconcile.Pass{Owner: true, Previous: r.last})
	return r.last
}

func (r *rig) passAs(t *testing.T, how reconcile.Pass) *snapshot.Snapshot {
	t.Helper()
	s := r.Prepare(t.Context(), how).Snapshot
	t.Cleanup(s.Generation.Release)
	return s
}

// leaveFor saves a snapshot as the owner does, and starts another process.
func (r *rig) leaveFor(t *testing.T, s *snapshot.Snapshot) {
	t.Helper()
	require.NoError(t, rundir.At(string(r.host)).Save(rundir.StatusFile, s))
	r.restart(r.config.HookBinary)
}

func blocker(s *snapshot.Snapshot) string {
	if s.Usable() {
		return ""
	}
	return s.Findings.Blocker().Code
}

func TestAPassStopsAtTheCause(t *testing.T) {
	information := "/proc/driver/nvidia/gpus/" + simgpu.NewMachine(1).GPUs[0].BusID() + "/information"
	for name, c := range map[string]struct {
		write    map[string]string
		remove   string
		nvmlErr  error
		want     string
		asksNVML bool
	}{
		"a healthy node":                              {asksNVML: true},
		"no module":                                   {remove: "/proc/driver/nvidia/version", want: "modules-not-loaded"},
		"no libraries":                                {remove: "/usr/local/glibc", want: "driver-files-missing"},
		"another program's folder":                    {write: map[string]string{state + "generations/theirs": ""}, want: "state-dir-unusable"},
		"another program's format file":               {write: map[string]string{state + "format": "A4"}, want: "state-dir-unusable"},
		"another program's file bin":                  {write: map[string]string{state + "bin": "theirs"}, want: "state-dir-unusable"},
		"another program's folder lock":               {write: map[string]string{state + "lock/theirs": "theirs"}, want: "state-dir-unusable"},
		"another program's folder, with a hook in it": {write: map[string]string{state + "bin/nri-gpu-hook": "", state + "driver/usr/a": "theirs"}, want: "state-dir-unusable"},
		"a newer release's folder":                    {write: map[string]string{state + "format": "2\n"}, want: "state-dir-unusable"},
		"NVML fails":                                  {nvmlErr: errors.New("Unknown Error"), want: "nvml-failed", asksNVML: true},
		"NVML hangs":                                  {nvmlErr: probe.ErrUnresponsive, want: "nvml-unresponsive", asksNVML: true},
		"a confidential machine":                      {write: map[string]string{"/dev/sev-guest": ""}, want: "persistenced-absent"},
		"one with nvidia-persistenced":                {write: map[string]string{"/dev/tdx_guest": "", "/run/nvidia-persistenced/socket": ""}, asksNVML: true},
		"one whose GPU is opened already":             {write: map[string]string{"/dev/tdx_guest": "", information: "Video BIOS: 96.00.5e.00.01\n"}, asksNVML: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for file, text := range c.write {
				r.host.Write(file, text)
			}
			r.nvmlErr = c.nvmlErr
			if c.remove != "" {
				r.host.Remove(c.remove)
			}
			require.Equal(t, c.want, blocker(r.pass(t)))
			require.Equal(t, c.want, blocker(r.Inspect(t.Context())))
			require.Equal(t, c.asksNVML, len(r.asked) > 0)
			for file, text := range c.write {
				require.Equal(t, text, r.host.Read(file))
			}
		})
	}
}

// Each way to damage a file is tried on each kind of file and folder that we keep.
func TestAnyDamageIsSeenAndRepaired(t *testing.T) {
	damages := map[string]func(tools.Tree, string){
		"deleted": func(host tools.Tree, name string) { host.Remove(name) },
		"closed":  func(host tools.Tree, name string) { tools.Check(os.Chmod(host.Path(name), 0o700)) },
		"emptied": func(host tools.Tree, name string) { tools.Check(os.WriteFile(host.Place(name), nil, 0o644)) },
		"a FIFO":  func(host tools.Tree, name string) { tools.Check(syscall.Mkfifo(host.Place(name), 0o644)) },
		"a folder": func(host tools.Tree, name string) {
			host.Remove(name)
			host.Dir(name + "/x")
		},
		"a changed byte": func(host tools.Tree, name string) {
			data := []byte(host.Read(name))
			if len(data) == 0 {
				host.Remove(name)
				return
			}
			data[len(data)/2] ^= 1
			tools.Check(os.WriteFile(host.Path(name), data, 0))
		},
	}
	const manifest = "/usr/share/nri-gpu/manifest.json"
	for _, name := range []string{
		"", "format", "bin", "bin/nri-gpu-hook", "generations", "GEN", "GEN.lock", "GEN/usr/lib64", "GEN/usr/bin/nvidia-smi", "GEN" + manifest,
		"driver", "driver/usr", "driver/usr/bin", "driver" + manifest,
	} {
		for how, damage := range damages {
			if name == "" && (how == "emptied" || how == "a FIFO") {
				continue // A file in the state folder's own place may be anyone's.
			}
			t.Run(name+" "+how, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				s := r.pass(t)
				require.False(t, r.Damaged(s))
				hook := r.host.Read(sample.Hook)
				damaged := state + strings.Replace(name, "GEN", "generations/"+s.Generation.Name, 1)
				watched := r.Store.Folders(s.Generation)
				require.True(t, slices.Contains(watched, r.host.Path(damaged)) || slices.Contains(watched, r.host.Path(path.Dir(damaged))))
				damage(r.host, damaged)
				require.True(t, r.Damaged(s))
				s = r.pass(t)
				require.Empty(t, blocker(s), s.Findings)
				require.False(t, r.Damaged(s) || s.Waiting())
				require.Equal(t, hook, r.host.Read(sample.Hook))
				require.Equal(t, r.host.Read("/usr/local/bin/nvidia-smi"), r.host.Read(state+"driver/usr/bin/nvidia-smi"))
			})
		}
	}
}

func TestOnlyTheOwnerReplacesTheHook(t *testing.T) {
	r := newRig(t)
	standby := r.passAs(t, reconcile.Pass{})
	require.True(t, standby.Proven())
	require.True(t, r.host.Has(sample.Hook) && r.host.Has(state+"driver/usr"), "a standby installs what is absent")

	owner := r.pass(t)
	own := r.host.Read(sample.Hook)
	require.NoError(t, r.Store.InstallHook(tools.Must(os.ReadFile(simgpu.SMI("another release's hook")))))
	require.False(t, r.Damaged(standby))
	require.True(t, r.Damaged(owner))
	r.passAs(t, reconcile.Pass{})
	require.NotEqual(t, own, r.host.Read(sample.Hook), "a standby leaves a whole hook alone")
	r.pass(t)
	require.Equal(t, own, r.host.Read(sample.Hook))
}

func TestTheHookOfAReleaseThatKnowsNoOwnerStaysWhileThatRuns(t *testing.T) {
	r := newRig(t)
	r.pass(t)
	own := r.host.Read(sample.Hook)

	r.OtherPublishes = func() bool { return true }
	require.NoError(t, r.Store.InstallHook(tools.Must(os.ReadFile(simgpu.SMI("another release's hook")))))
	require.False(t, r.Damaged(r.pass(t)))
	require.NotEqual(t, own, r.host.Read(sample.Hook))

	r.OtherPublishes = func() bool { return false }
	r.pass(t)
	require.Equal(t, own, r.host.Read(sample.Hook))
}

// fromHost tells the host's descriptor from the usual one that is staged in its place.
func fromHost(s *snapshot.Snapshot, staged string) bool {
	return slices.ContainsFunc(s.Driver.Files, func(f discovery.File) bool { return strings.HasPrefix(f.Path, staged) })
}

func TestAnyFileThatArrivesLateIsFollowedWithoutNVMLsHelp(t *testing.T) {
	for source, staged := range map[string]string{
		"/usr/local/bin/nvidia-smi":               "usr/bin/nvidia-smi",
		"/usr/share/vulkan/icd.d/nvidia_icd.json": "usr/share/vulkan/icd.d/nvidia_icd.json",
		"/usr/share/glvnd":                        "usr/share/glvnd/egl_vendor.d/10_nvidia.json",
		"/usr/lib/firmware":                       "usr/lib/firmware/nvidia/" + simgpu.Version,
		"/usr/local/glibc/usr/lib/vdpau":          "usr/lib64/vdpau",
	} {
		r := newRig(t)
		require.NoError(t, os.Rename(r.host.Path(source), r.host.Path("/copies/away")))
		s := r.pass(t)
		require.False(t, fromHost(s, staged))
		before := r.Poll(t.Context(), s)
		// A file system's clock is coarse.
		time.Sleep(20 * time.Millisecond)
		require.Equal(t, before, r.Poll(t.Context(), s))
		require.NoError(t, os.Rename(r.host.Path("/copies/away"), r.host.Path(source)))
		require.NotEqual(t, before, r.Poll(t.Context(), s), source)
		require.True(t, fromHost(r.pass(t), staged) && r.host.Has(state+"driver/"+staged))
	}
}

func TestNVMLsAnswerIsKeptAcrossARestartUnlessItIsOld(t *testing.T) {
	for age, asksAgain := range map[time.Duration]bool{time.Minute: false, 2 * time.Hour: true, -time.Minute: true} {
		r := newRig(t)
		s := r.pass(t)
		r.pass(t)
		require.Len(t, r.asked, 1)
		s.AskedAt = time.Now().Add(-age)
		r.leaveFor(t, s)
		r.passAs(t, reconcile.Pass{Previous: r.Inherit()})
		require.Equal(t, asksAgain, len(r.asked) == 2, age)
	}
}

func TestWhatIsInherited(t *testing.T) {
	r := newRig(t)
	require.Nil(t, r.Inherit(), "nothing has run since boot")
	s := r.pass(t)
	r.leaveFor(t, s)
	require.Equal(t, s.Spec, r.Inherit().Spec)
	require.False(t, r.Inherit().Proven())

	r.config.ExcludedGPUs = []string{"gpu-a"}
	r.config.Rules.Rules = rules.Exclusions(r.config.ExcludedGPUs)
	require.Equal(t, discovery.Withheld, r.Inherit().GPUs[0].State(), "a new exclusion does not wait for NVML")
	require.Nil(t, r.Inherit().Spec)

	r.host.Write("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.95.05")
	require.Nil(t, r.Inherit(), "the driver has changed")
}

func TestASnapshotWhoseFilesAreGoneIsNotInherited(t *testing.T) {
	r := newRig(t)
	r.leaveFor(t, r.pass(t))
	require.NotNil(t, r.Inherit())
	r.host.Remove(state)
	require.Nil(t, r.Inherit())
}

func TestAMistypedLibraryFolderIsNotBlamedOnTalos(t *testing.T) {
	r := newRig(t)
	r.host.Remove("/usr/local/glibc")
	r.config.LibraryDirs = []string{"/usr/locl/lib"}
	finding := r.pass(t).Findings.Blocker()
	require.Contains(t, finding.Message, "/usr/locl/lib")
	require.Contains(t, finding.Fix, "--library-dirs")
	require.NotContains(t, finding.Fix, "talosctl")
}

func TestAPatchHasOnlyTheModulesThatAreMissing(t *testing.T) {
	r := newRig(t)
	r.host.Remove("/dev/nvidia-uvm", "/sys/module/nvidia_drm")
	r.config.Modules = []config.Module{{Name: "nvidia"}, {Name: "nvidia_drm"}, {Name: "nvidia_modeset"}}
	require.Regexp(t, "modules:\n +- name: nvidia_uvm\n +- name: nvidia_drm\n$", r.pass(t).Findings.Blocker().Fix)
}
