package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/system"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/inspect"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/internal/usage"
	"github.com/nri-gpu/nri-gpu/plugin"
)

const (
	// restartsWithin is how long containerd's NRI may be away before that is a finding.
	restartsWithin = 5 * time.Second
	// maxCRIFailures is the same for the CRI, in rounds. containerd opens NRI's socket before its own.
	maxCRIFailures = 5
	// startsWithin is how long the watcher stays alert for a container that has been allocated a GPU.
	startsWithin = 2 * time.Minute
)

// containersView is what the container watcher last saw.
type containersView struct {
	missed   int
	findings diagnose.Findings
	holders  report.Holders
	// hasAllHolders is unset while the CRI or the kubelet's records cannot be read.
	hasAllHolders bool
	holdersErr    error
	pods          holdingPods
	// names and shares are only for --gpu-metrics. shares is by UUID.
	names  usage.Containers
	shares map[string]report.Shares
}

// devices returns a snapshot's devices, with their holders and shares.
func (v containersView) devices(s *snapshot.Snapshot) []report.Device {
	status := report.Status{Devices: holders.Devices(s.GPUs)}
	v.holders.Assign(status.Devices, v.hasAllHolders)
	status.AssignShares(v.shares)
	return status.Devices
}

// containerRuntime is what the watcher needs of cri.Runtime.
type containerRuntime interface {
	List(ctx context.Context, wanted func(cri.Container) bool) (*cri.Listing, error)
	Kill(ctx context.Context, id string) error
}

// containerJudge is what the watcher needs of plugin.Plugin.
type containerJudge interface {
	Explain(pod *api.PodSandbox, ctr *api.Container) plugin.Report
	Missed() []plugin.Report
	CheckSocket(ctx context.Context) error
	LastListing() plugin.Listing
}

// containerWatcher asks the CRI for the node's containers. It finds those that lack their GPU, and who holds each GPU.
type containerWatcher struct {
	config   *config.Config
	metrics  *metrics
	runtime  containerRuntime
	judge    containerJudge
	finder   holders.Finder
	refusals rundir.Journal[plugin.Report]

	snapshot  latest.Reader[*snapshot.Snapshot]
	connected latest.Reader[bool]
	role      latest.Reader[rundir.Role]
	lastGrant latest.Reader[time.Time]

	view   *latest.Value[containersView]
	report reportFunc
	events eventQueue

	// verdicts is by container ID.
	verdicts            map[string]*verdict
	startedAt, killedAt time.Time
	// nriAwaySince is the zero time while NRI is connected, or not needed.
	nriAwaySince time.Time
	// criFailures counts the rounds since the CRI last answered.
	criFailures int
}

func (w *containerWatcher) run(ctx context.Context, beat func()) error {
	w.verdicts = map[string]*verdict{}
	w.startedAt = time.Now()
	for ctx.Err() == nil {
		beat()
		s, snapshotChanged := w.snapshot.Watch()
		_, connectedChanged := w.connected.Watch()
		_, roleChanged := w.role.Watch()
		_, granted := w.lastGrant.Watch()
		period := idleEvery
		if s != nil && w.round(ctx, s, beat) {
			period = busyEvery
		}

		wait := idle.Wait(period)
		due := time.Now().Add(wait)
		timer := time.NewTimer(wait)
		for waiting := true; waiting; {
			waiting = false
			select {
			case <-ctx.Done():
			case <-timer.C:
			case <-snapshotChanged:
			case <-connectedChanged:
			case <-roleChanged:
			case <-granted:
				// A new holder is counted once containers have stopped arriving, so that the watcher does not slow their starts.
				_, granted = w.lastGrant.Watch()
				timer.Reset(min(busyEvery, time.Until(due)))
				waiting = true
			}
		}
	}
	return nil
}

// round looks once, and reports whether there is reason to look again soon.
func (w *containerWatcher) round(ctx context.Context, s *snapshot.Snapshot, beat func()) (busy bool) {
	look := holders.Look{BeganAt: time.Now()}
	pruneRefusals := w.refusals.Pruner()
	listing, err := w.runtime.List(ctx, func(c cri.Container) bool {
		beat()
		return w.needsVerdict(c, s)
	})
	var view containersView
	if err == nil {
		w.criFailures = 0
		pruneRefusals(listing.PodUIDs)
		view, busy = w.reviewListing(ctx, s, listing, beat)
	} else {
		w.criFailures++
		view = w.viewWithoutCRI(err)
		busy = true
	}
	look.Listing, look.Holders, look.Err = listing, view.holders, cmp.Or(err, view.holdersErr)
	view.pods = podsOf(look)
	w.events.send(ctx, reconcile.HoldsRead{Holds: w.finder.Holds(ctx, look, s.AwaitsHolders())})
	nriFindings, awaitsNRI := w.checkNRI(ctx, s)
	view.findings = slices.Concat(inspect.ListingSize(w.judge.LastListing()), view.findings, nriFindings)
	if ctx.Err() == nil {
		w.view.Set(view)
		w.report(view.findings...)
	}
	return busy || awaitsNRI || s.AwaitsHolders()
}

func (w *containerWatcher) reviewListing(ctx context.Context, s *snapshot.Snapshot, listing *cri.Listing, beat func()) (view containersView, busy bool) {
	kept := map[string]*verdict{}
	var missed []*verdict
	var sandboxed []string
	for _, c := range listing.Containers {
		if c.Described && hasStarted(c) {
			w.judgeContainer(c, s)
			beat()
		}
		v := w.verdicts[c.Ctr.GetId()]
		if v == nil {
			aboutToStart := c.Err == nil && time.Since(time.Unix(0, c.Ctr.GetCreatedAt())).Abs() < idleEvery
			busy = busy || aboutToStart
			continue
		}
		kept[c.Ctr.GetId()] = v
		isSandboxed := v.sandboxed && !s.Containerd.EndsInRunc(c.Pod.GetRuntimeHandler())
		if isSandboxed && !slices.Contains(sandboxed, c.String()) {
			sandboxed = append(sandboxed, c.String())
		}
		if v.report.Outcome == plugin.Missed && c.Running() {
			missed = append(missed, v)
		}
	}
	w.verdicts = kept

	view = containersView{missed: len(missed), findings: inspect.Unreadable(listing)}
	if !s.NoCard() {
		view.findings = append(view.findings, inspect.NVIDIARuntime(s.Containerd, listing)...)
	}
	if len(sandboxed) > 0 {
		view.findings = append(view.findings, diagnose.SandboxedPod.With(sandboxed))
	}
	view.holders, view.holdersErr = w.finder.Find(ctx, s, listing, w.lastReport)
	view.hasAllHolders = view.holdersErr == nil
	if w.config.GPUMetrics {
		view.names = usage.ContainersOf(listing)
		view.shares = w.readShares(ctx, s, listing)
	}
	hasMoreToKill := w.restartOne(ctx, s, missed)
	return view, busy || hasMoreToKill
}

// readShares asks the kubelet, unless our own device plugin is known to offer no shares.
func (w *containerWatcher) readShares(ctx context.Context, s *snapshot.Snapshot, listing *cri.Listing) map[string]report.Shares {
	isShared := func(a rules.Assignment) bool {
		return slices.ContainsFunc(a.Offers, func(offer rules.Offer) bool { return offer.Shares > 0 })
	}
	if w.config.DevicePlugin && !slices.ContainsFunc(s.Assignments, isShared) {
		return nil
	}
	// A kubelet that does not answer gives out no shares.
	shares, _ := w.finder.Shares(ctx, listing)
	return shares
}

// viewWithoutCRI has only the list of the last connect, and so kills nothing.
func (w *containerWatcher) viewWithoutCRI(err error) containersView {
	if !w.connected.Get() {
		return containersView{missed: w.view.Get().missed}
	}
	var view containersView
	for _, report := range w.judge.Missed() {
		w.remember(report, nil)
		view.missed++
	}
	if w.criFailures > maxCRIFailures {
		view.findings = diagnose.Findings{inspect.CRIError(err)}
	}
	return view
}

// checkNRI explains why we are not connected, and reports whether that calls for another look soon.
func (w *containerWatcher) checkNRI(ctx context.Context, s *snapshot.Snapshot) (findings diagnose.Findings, busy bool) {
	if w.connected.Get() || s.NoCard() {
		w.nriAwaySince = time.Time{}
		return nil, false
	}
	if w.nriAwaySince.IsZero() {
		w.nriAwaySince = time.Now()
	}
	// containerd opens NRI's socket before the CRI answers. So once that does, a socket that is missing means that NRI is off.
	mayDoWithoutNRI := w.config.GivesCDINames() && w.criFailures == 0
	if !mayDoWithoutNRI && time.Since(w.nriAwaySince) < restartsWithin {
		return nil, true
	}
	err := w.judge.CheckSocket(ctx)
	if err == nil {
		return nil, true
	}
	advice := system.NRIAdvice(hostfs.Root(w.config.HostRoot))
	if !mayDoWithoutNRI {
		return diagnose.Findings{diagnose.NRIUnavailable.With(err, advice)}, false
	}
	// Without NRI, only a look at the containers shows those that have been served.
	awaitsContainer := time.Since(w.lastGrant.Get()) < startsWithin
	return diagnose.Findings{diagnose.NRIOff.With(advice)}, awaitsContainer
}
