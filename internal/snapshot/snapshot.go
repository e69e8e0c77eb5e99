// Package snapshot is what is known of a node at one moment. Everything that nri-gpu serves, writes or prints is a view of it.
// Only Load, LoadXids, WithKnownXids and LogChanges do I/O.
package snapshot

import (
	"slices"
	"time"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Snapshot is the result of a pass over the host, and never changes afterwards. Its JSON is status.json, which every release reads.
type Snapshot struct {
	System diagnose.System  `json:"-"`
	Kernel discovery.Kernel `json:"-"`
	// Cards holds the cards that should serve pods: neither excluded nor set aside for virtual machines.
	Cards []discovery.Card `json:"-"`
	// Driver and Generation are nil if the pass did not get that far.
	Driver     *discovery.Driver `json:"-"`
	Generation *stage.Generation `json:"-"`
	// HookStamp is how the hook looked when the pass had installed it. Only the owner's pass does that.
	HookStamp string `json:"-"`
	// Inherited is set if another process made the snapshot, which then has only the fields below.
	Inherited bool `json:"-"`
	// Standby is set if the Assignments are only what this instance would offer. They must reach neither the kubelet nor a file.
	Standby bool `json:"-"`
	// lastSpec is Spec from before its last GPU was withdrawn. It still has the driver.
	lastSpec *specs.Spec

	// DriverVersion is that of the loaded module.
	DriverVersion string
	Findings      diagnose.Findings
	GPUs          []discovery.GPU
	Spec          *specs.Spec
	Links         probe.Links `json:",omitempty"`
	// RuleChecks holds, by UUID, what NVML has said of each GPU for which a rule has mig or powerLimitWatts.
	RuleChecks map[string]rules.Check `json:",omitempty"`
	// Assignments says what each GPU is for. Only `run` fills it in.
	Assignments []rules.Assignment `json:",omitempty"`
	// PluginConfig is only in the file, and only if `run` has written that.
	PluginConfig *rules.PluginConfig `json:",omitempty"`
	// Resetting is the address of the GPU that is withdrawn for `nri-gpu reset`, if any.
	Resetting string `json:",omitempty"`
	// Key sums up what NVML's answer depends on, and AskedAt is when NVML gave it.
	Key     string
	AskedAt time.Time

	// Containerd is what containerd last said of its config. It is nil if containerd has not answered yet.
	Containerd *cri.Config `json:",omitempty"`
	// SpecCopyDir is the folder for a copy of the spec, if containerd does not read the usual one.
	SpecCopyDir string `json:",omitempty"`
	// SpecUnread says why containerd cannot read the spec. It is not among the Findings, because it stops only the built-in device plugin.
	SpecUnread *diagnose.Finding `json:",omitempty"`
}

// Load returns what the owner of the node last published, or nil if nobody has since boot.
func Load(dir rundir.Dir) *Snapshot {
	s := &Snapshot{Inherited: true}
	if !dir.Load(rundir.StatusFile, s) {
		return nil
	}
	return s
}

// Usable reports whether a GPU answers through the staged root. It takes nil for a host that has not been looked at.
func (s *Snapshot) Usable() bool { return s != nil && s.Findings.Blocker() == nil }

// Proven reports whether this process has itself found the host to be usable.
func (s *Snapshot) Proven() bool { return s.Usable() && !s.Inherited }

// NoCard reports whether the node is known to have no card for this driver.
func (s *Snapshot) NoCard() bool { return s != nil && s.Findings.Has(diagnose.NoGPU.Code) }

// Inconclusive reports whether NVML hung or crashed, so that the pass shows nothing about the GPUs.
func (s *Snapshot) Inconclusive() bool {
	return s.Findings.Has(diagnose.NVMLUnresponsive.Code, diagnose.NVMLFailed.Code)
}

// Waiting reports whether the result may change with nothing to show for it in proc, sys or dev.
func (s *Snapshot) Waiting() bool {
	return !s.Usable() || s.Findings.Has(diagnose.FabricNotReady.Code, diagnose.StateDirUnusable.Code)
}

// HasGPU reports whether any GPU is in the state.
func (s *Snapshot) HasGPU(state discovery.State) bool {
	return slices.ContainsFunc(s.GPUs, func(gpu discovery.GPU) bool { return gpu.State() == state })
}

// Settled reports whether nothing is expected to change: the driver is usable, and each GPU is healthy or withheld.
func (s *Snapshot) Settled() bool { return !s.Waiting() && !s.HasGPU(discovery.Failed) }

// CDIDirs returns the folders in which containerd looks for specs, or nil if they are not known.
func (s *Snapshot) CDIDirs() []string {
	if s == nil || s.Containerd == nil {
		return nil
	}
	return s.Containerd.CDIDirs
}

// OfferBlockers returns what keeps the built-in device plugin from offering GPUs that NRI could serve.
func (s *Snapshot) OfferBlockers() diagnose.Findings {
	if !s.Usable() || s.SpecUnread == nil {
		return nil
	}
	return diagnose.Findings{*s.SpecUnread}
}

// ForPlugin returns what the NRI plugin may give out.
func (s *Snapshot) ForPlugin() plugin.Snapshot {
	if blocker := s.Findings.Blocker(); blocker != nil {
		unusable := plugin.Snapshot{Problem: blocker.String(), GPUs: s.GPUs}
		if s.onlyGPUsFailed() {
			unusable.ManagementSpec = s.lastSpec
		}
		return unusable
	}
	return plugin.Snapshot{Spec: s.Spec, GPUs: s.GPUs}
}

// WithGPUs returns a copy that has these GPUs. Its spec lacks each one that is not healthy, and its findings say why.
func (s *Snapshot) WithGPUs(gpus []discovery.GPU) *Snapshot {
	next := *s
	next.GPUs = gpus
	next.Spec = cdi.Healthy(s.Spec, gpus)
	if next.Spec == nil && s.Spec != nil {
		next.lastSpec = s.Spec
	}
	// The kernel may not have known the UUID of a card that is excluded.
	next.Cards = slices.DeleteFunc(slices.Clone(s.Cards), func(card discovery.Card) bool {
		gpu, listed := next.gpuAt(card.BusID)
		return listed && gpu.State() == discovery.Withheld
	})
	next.Findings = append(s.Findings.Without(gpuCodes...), next.checkGPUs()...)
	return &next
}

// Withhold returns a copy of the GPUs in which those that the settings exclude are withheld.
func Withhold(gpus []discovery.GPU, excludes func(uuid, busID string) bool) []discovery.GPU {
	gpus = slices.Clone(gpus)
	for i, gpu := range gpus {
		if excludes(gpu.UUID, gpu.BusID) {
			gpus[i].SetState(discovery.Withheld, "it is excluded by --exclude-gpus")
		}
	}
	return gpus
}

func (s *Snapshot) gpuAt(busID string) (gpu discovery.GPU, found bool) {
	for _, gpu := range s.GPUs {
		if gpu.BusID == busID {
			return gpu, true
		}
	}
	return discovery.GPU{}, false
}
