// Package doctor checks a node, and changes nothing.
package doctor

import (
	"cmp"
	"context"
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/host/system"
	"github.com/nri-gpu/nri-gpu/internal/inspect"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Report is the doctor's result, and its JSON output.
type Report struct {
	// Ready says that a GPU container would be served.
	Ready bool `json:"ready"`
	// Driver is null while no module is loaded.
	Driver   *Driver           `json:"driver"`
	GPUs     []discovery.GPU   `json:"gpus"`
	Findings diagnose.Findings `json:"findings"`
	// Purposes says what the rules of the running instance make of each GPU.
	Purposes report.Purposes `json:"purposes,omitempty"`

	snapshot *snapshot.Snapshot
	// serving is set if an instance gives containers their GPUs.
	serving bool
}

// Driver describes the loaded module and the files that go with it.
type Driver struct {
	Version     string `json:"version"`
	OpenModules bool   `json:"openModules"`
	Layout      string `json:"layout"`
	LibraryDir  string `json:"libraryDir"`
	ToolDir     string `json:"toolDir"`
}

// Examine looks at the node itself, and so works when the plugin is down.
func Examine(ctx context.Context, c *config.Config) (*Report, error) {
	p, err := prepare.New(c)
	if err != nil {
		return nil, err
	}
	s := withRules(p.Inspect(ctx), Published(c))
	r := &Report{
		Driver:   driverOf(s),
		GPUs:     append([]discovery.GPU{}, s.GPUs...),
		Findings: append(diagnose.Findings{}, s.Findings...),
		Purposes: holders.Purposes(s),
		snapshot: s,
		serving:  rundir.At(c.HostRoot).Any(rundir.Serving),
	}
	if !s.NoCard() {
		others := inspect.NewOthers(c, p.Store)
		listing := r.examineContainerd(ctx, c)
		if c.GivesCDINames() {
			r.add(s.OfferBlockers()...)
		}
		r.examineInstance(rundir.At(c.HostRoot), p.Store)
		r.examineOffer(ctx, others)
		if !r.Findings.Has(diagnose.GPUsNotOffered.Code) {
			r.add(others.OurDRADriver()...)
		}
		if !r.Findings.Has(diagnose.ContainersTooLarge.Code) {
			r.add(inspect.ListingSize(measure(listing))...)
		}
		r.add(examineRecords(c, listing)...)
		r.add(others.Specs(s)...)
		r.add(others.Operator(s)...)
		r.add(others.Allocators(ctx)...)
		r.add(inspect.NVIDIARuntime(s.Containerd, listing)...)
	}
	r.Ready = r.Findings.Blocker() == nil
	return r, ctx.Err()
}

// Published returns the snapshot of the running instance. It is empty if none runs, because rules are in service only while one does.
func Published(c *config.Config) *snapshot.Snapshot {
	dir := rundir.At(c.HostRoot)
	if last := snapshot.Load(dir); last != nil && dir.HasInstance() {
		return last
	}
	return &snapshot.Snapshot{}
}

// withRules adds what only the instance knows to the doctor's own pass: what each GPU is for, and so which are withheld, and which rules wait or have failed.
func withRules(own, published *snapshot.Snapshot) *snapshot.Snapshot {
	checked := *own
	checked.RuleChecks = published.RuleChecks
	return checked.WithAssignments(published.Assignments, false)
}

func driverOf(s *snapshot.Snapshot) *Driver {
	if s.Kernel.Version == "" {
		return nil
	}
	driver := &Driver{Version: s.Kernel.Version, OpenModules: s.Kernel.Open}
	if s.Driver != nil {
		driver.Layout = s.Driver.Layout
		driver.LibraryDir = s.Driver.LibraryDir
		driver.ToolDir = s.Driver.ToolDir
	}
	return driver
}

func (r *Report) add(findings ...diagnose.Finding) { r.Findings = append(r.Findings, findings...) }

// examineContainerd checks both of its sockets, and looks for containers that lack their GPU.
func (r *Report) examineContainerd(ctx context.Context, c *config.Config) *cri.Listing {
	host := hostfs.Root(c.HostRoot)
	judge := Judge(c)
	var nriErr error
	if !r.serving {
		nriErr = judge.CheckSocket(ctx)
	}
	listing, criErr := cri.At(c).List(ctx, cri.Container.Live)
	runsWithoutNRI := nriErr != nil && criErr == nil
	nriIsOff := runsWithoutNRI && c.GivesCDINames()
	switch {
	case nriIsOff:
		r.add(diagnose.NRIOff.With(system.NRIAdvice(host)))
		r.serving = rundir.At(c.HostRoot).Any(rundir.Prepared)
	case nriErr != nil:
		r.add(diagnose.NRIUnavailable.With(nriErr, system.NRIAdvice(host)))
	case criErr != nil:
		r.add(inspect.CRIError(criErr))
	}
	var missed []string
	for _, container := range listing.Containers {
		canJudge := container.Described && container.Running()
		if canJudge && judge.Explain(container.Pod, container.Ctr).Outcome == plugin.Missed {
			missed = append(missed, container.String())
		}
	}
	switch {
	case len(missed) == 0:
	case nriIsOff:
		r.add(diagnose.ContainersNeedNRI.With(missed))
	default:
		r.add(diagnose.ContainersMissed.With(missed))
	}
	r.add(inspect.Unreadable(listing)...)
	return listing
}

// onlyInstanceKnows holds the codes that the doctor takes from the running instance. It looks at the rest itself, and its own look is newer.
var onlyInstanceKnows = []string{
	diagnose.ContainersTooLarge.Code, diagnose.RunDirUnusable.Code, diagnose.KernelLogUnreadable.Code, diagnose.GPUsNotOffered.Code, diagnose.SandboxedPod.Code,
	diagnose.ConfigIgnored.Code,
	diagnose.NVSwitchFailed.Code,
	// The instance may be unable to write where the doctor could.
	diagnose.SpecCopyFailed.Code,
}

func (r *Report) examineInstance(dir rundir.Dir, store *stage.Store) {
	if err := dir.CheckSpace(); err != nil {
		r.add(diagnose.RunDirUnusable.With(err))
	}
	running := dir.HasInstance()
	var theirs diagnose.Findings
	if running && dir.Load(rundir.FindingsFile, &theirs) {
		isKnown := func(f diagnose.Finding) bool { return r.Findings.Has(f.Code) }
		r.add(slices.DeleteFunc(theirs.Only(onlyInstanceKnows...), isKnown)...)
	}
	blocked := r.Findings.Blocker() != nil
	switch {
	case r.serving:
		if !blocked && !store.HasHook() {
			r.add(diagnose.HookDamaged.With(store.HookPath()))
		}
	case !running:
		r.add(diagnose.PluginNotRunning.With())
	case !blocked:
		// Only the instance generates the spec, so it can know of a fault that the doctor has not met.
		if last := snapshot.Load(dir); last != nil && !last.Usable() {
			r.add(*last.Findings.Blocker())
		}
		r.add(diagnose.PluginNotServing.With())
	}
}

// examineOffer takes the kubelet's word over that of the instance, which may be half a minute old.
func (r *Report) examineOffer(ctx context.Context, others inspect.Others) {
	hasKnownCause := !r.snapshot.Usable() || r.Findings.Has(diagnose.CDIOff.Code)
	if !others.ExpectsOffer() || hasKnownCause || r.snapshot.MayOfferNoLimit() {
		return
	}
	offer := others.KubeletsOffer(ctx)
	switch {
	case offer == inspect.Offered:
		r.Findings = r.Findings.Without(diagnose.GPUsNotOffered.Code)
	case offer == inspect.NotOffered && !r.Findings.Has(diagnose.GPUsNotOffered.Code):
		r.add(others.ExplainNoOffer())
	}
}

// measure estimates what containerd would send to a plugin that connects.
func measure(listing *cri.Listing) (sum plugin.Listing) {
	for _, c := range listing.Containers {
		sum.Size += c.Size
		if c.Size > sum.LargestSize {
			sum.LargestSize = c.Size
			sum.Largest = c.Name()
		}
	}
	return sum
}

// examineRecords takes an absent record for a fault only where the node shows that it should be there.
func examineRecords(c *config.Config, listing *cri.Listing) (findings diagnose.Findings) {
	records := kubelet.NewRecords(hostfs.Root(c.HostRoot), c.KubeletDir)
	if _, err := records.Allocations(""); err != nil {
		findings = append(findings, diagnose.RecordsUnreadable.With(err))
	}
	if _, err := records.Claims(""); err != nil {
		findings = append(findings, diagnose.RecordsUnreadable.With(err).AsWarning())
	}
	var anyLooksAllocated bool
	var kubeletDir string
	for _, container := range listing.Containers {
		request := grant.ReadRequest(container.Pod, container.Ctr)
		if request.LooksAllocated() && !slices.Contains(c.TrustedNamespaces, container.Pod.GetNamespace()) {
			anyLooksAllocated = true
		}
		kubeletDir = cmp.Or(kubeletDir, kubelet.DirOf(container.Pod, container.Ctr))
	}
	gaps := records.Gaps()
	lacksNeededRecord := gaps.NoDeviceRecord && anyLooksAllocated
	if gaps.DeviceRecordLost || lacksNeededRecord {
		findings = append(findings, diagnose.DeviceRecordMissing.With(kubelet.DevicesPath))
	}
	hasKubelet := kubeletDir != "" || c.KubeletDir != kubelet.DefaultDir
	if gaps.NotKubeletDir != "" && hasKubelet {
		findings = append(findings, diagnose.WrongKubeletDir.With(c.KubeletDir, cmp.Or(kubeletDir, "the kubelet's --root-dir")))
	}
	return findings
}

// Judge returns a plugin that is not connected and has the running one's last snapshot, to judge containers by the same rules.
func Judge(c *config.Config) *plugin.Plugin {
	p := plugin.New(inspect.PluginConfig(c))
	if last := snapshot.Load(rundir.At(c.HostRoot)); last != nil {
		p.Update(last.ForPlugin())
	} else {
		p.Update(plugin.Snapshot{Problem: "nri-gpu has not run on this node since it booted"})
	}
	return p
}
