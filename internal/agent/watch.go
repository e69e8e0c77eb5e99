package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// The watcher looks often only while some container needs it.
const busyEvery, idleEvery = 2 * time.Second, 30 * time.Second

// restartsWithin is how long containerd may be away before that is a finding.
const restartsWithin = 5 * time.Second

// startsWithin is how long the watcher stays alert for a container that has been allocated a GPU.
const startsWithin = 2 * time.Minute

// containersView is what the watcher shows the other loops.
type containersView struct {
	missed int
	// nriOff is set if containerd runs without NRI, and the built-in device plugin makes that no fault.
	nriOff   bool
	findings diagnose.Findings
	holders  report.Holders
	// allHolders is unset while the CRI or the kubelet's records cannot be read.
	allHolders bool
}

// watcher owns what is known of containerd's containers. It finds those that lack their GPU, by asking the CRI.
type watcher struct {
	*agent
	// These are the runtime's and the plugin's methods.
	list      func(context.Context, func(cri.Container) bool) (*cri.Listing, error)
	explain   func(cri.Container) plugin.Report
	kill      func(ctx context.Context, id string) error
	connected func() bool

	finder            holders.Finder
	known             map[string]*watched
	started, lastKill time.Time
	// criFailures counts the rounds since the CRI last answered.
	criFailures int
}

// watched is a container that has been judged.
type watched struct {
	report plugin.Report
	// under is the status at that time.
	under *prepare.Status
	// tries counts the attempts to kill it, so that one that cannot be stopped does not hold up the rest.
	tries int
	// sandboxed is its name, if its handler cannot use what it holds.
	sandboxed string
}

func (a *agent) newWatcher() *watcher {
	return &watcher{
		agent: a, list: a.runtime.List, kill: a.runtime.Kill, connected: a.plugin.Connected,
		explain: func(c cri.Container) plugin.Report { return a.plugin.Explain(c.Pod, c.Ctr) },
		finder:  holders.NewFinder(a.host, a.KubeletDir), known: map[string]*watched{}, started: time.Now(),
	}
}

func (w *watcher) run(ctx context.Context, beat func()) error {
	for _, f := range w.preparer.Host.Runtime() {
		f.Log(w.Log)
	}
	var awaySince time.Time
	for wait := busyEvery; pause(ctx, wait, w.wakeWatcher); beat() {
		if w.status.Load() == nil {
			continue
		}
		view, busy := w.round(ctx, beat)
		switch awaySince = cmp.Or(awaySince, time.Now()); {
		case w.connected() || w.status.Load().NoCard():
			awaySince = time.Time{}
		case w.devices != nil && w.criFailures == 0 && w.plugin.CheckSocket(ctx) != nil:
			// containerd opens NRI's socket before the CRI answers. Only a look at the containers shows those that we serve now.
			view.nriOff, view.findings = true, append(view.findings, w.preparer.Host.NRIOff())
			busy = busy || time.Since(*w.allocatedAt.Load()) < startsWithin
		case time.Since(awaySince) < restartsWithin:
			busy = true
		default:
			if err := w.plugin.CheckSocket(ctx); err != nil {
				view.findings = append(view.findings, w.preparer.Host.NRI(err))
			}
		}
		if ctx.Err() == nil {
			w.containers.Store(&view)
		}
		if wait = idleEvery; busy {
			wait = busyEvery
		}
	}
	return nil
}

// round judges each container once it has started: a runtime can still add a GPU until then.
func (w *watcher) round(ctx context.Context, beat func()) (view containersView, busy bool) {
	status := w.status.Load()
	pruneRefusals := rundir.Refusals[plugin.Report](w.runDir).Pruner()
	listing, err := w.list(ctx, func(c cri.Container) bool {
		beat()
		return w.needsJudging(c, status)
	})
	if err != nil {
		return w.roundWithoutCRI(err), true
	}
	w.criFailures = 0
	pruneRefusals(listing.PodUIDs)
	known := map[string]*watched{}
	var missed []*watched
	var sandboxed []string
	for _, c := range listing.Containers {
		id := c.Ctr.GetId()
		if c.Described && (c.Running() || !c.Live()) {
			w.judge(c, status)
			beat()
		}
		entry := w.known[id]
		if entry == nil {
			busy = busy || time.Since(time.Unix(0, c.Ctr.GetCreatedAt())).Abs() < idleEvery
			continue
		}
		if entry.sandboxed != "" && !slices.Contains(sandboxed, entry.sandboxed) {
			sandboxed = append(sandboxed, entry.sandboxed)
		}
		if known[id] = entry; entry.report.Outcome == plugin.Missed && c.Running() {
			missed = append(missed, entry)
		}
	}
	w.known = known
	view = containersView{missed: len(missed), findings: diagnose.Sandboxed(sandboxed)}
	if status != nil {
		view.holders, err = w.finder.Find(ctx, plugin.Snapshot{Spec: status.Spec, GPUs: status.GPUs}, listing, w.lastReport)
		view.allHolders = err == nil
	}
	return view, w.restartOne(ctx, missed) || busy
}

func (w *watcher) lastReport(c cri.Container) plugin.Report {
	return cmp.Or(w.known[c.Ctr.GetId()], &watched{}).report
}

func (w *watcher) needsJudging(c cri.Container, status *prepare.Status) bool {
	entry := w.known[c.Ctr.GetId()]
	if entry == nil {
		return c.Running() || !c.Live()
	}
	return entry.report.Outcome == plugin.Missed && c.Running() && (entry.under != status || grant.MayPass(entry.report.Reason))
}

func (w *watcher) judge(c cri.Container, under *prepare.Status) {
	report, isNew := w.explain(c), w.known[c.Ctr.GetId()] == nil
	w.note(report, under)
	if report.ByName && isNew && c.Ctr.GetCreatedAt() > w.started.UnixNano() {
		w.metrics.decisions[report.Outcome].WithLabelValues(report.Reason).Inc()
		w.logReport(report)
	}
	if grant.IsSandboxed(grant.ReadRequest(c.Pod, c.Ctr), grant.Settings{RuntimeHandlers: w.RuntimeHandlers}) {
		w.known[report.ContainerID].sandboxed = c.String()
	}
}

// note logs a miss once.
func (w *watcher) note(report plugin.Report, under *prepare.Status) {
	entry := w.known[report.ContainerID]
	if entry == nil {
		entry = &watched{}
		w.known[report.ContainerID] = entry
	}
	if report.Outcome == plugin.Missed && entry.report.Outcome != plugin.Missed {
		w.logReport(report)
	}
	entry.report, entry.under = report, under
}

// roundWithoutCRI has only the list of the last connect, and kills nothing.
func (w *watcher) roundWithoutCRI(err error) (view containersView) {
	if w.criFailures++; !w.connected() {
		return containersView{missed: w.containers.Load().missed}
	}
	for _, report := range w.plugin.Missed() {
		w.note(report, nil)
		view.missed++
	}
	// containerd opens NRI's socket before its own.
	if w.criFailures > 5 {
		view.findings = diagnose.Findings{diagnose.CRI(err)}
	}
	return view
}
