// Package agent is `nri-gpu run`: the reconciler, and the loops around it.
//
// Each loop is a small struct that holds its inputs, and sees nothing else. This file is the only one that knows them all.
package agent

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/inspect"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/publish"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Run serves until ctx ends, or a loop does. The findings name what has no effect in the device plugin's config.
func Run(ctx context.Context, c *config.Config, deviceConfig deviceplugin.Config, ignored diagnose.Findings) error {
	// These values are all that the loops share, besides the events that they send to the reconciler.
	var (
		current    latest.Value[*snapshot.Snapshot] // from the reconciler
		xids       latest.Value[snapshot.Xids]      // from the reconciler
		role       latest.Value[rundir.Role]        // from the publisher
		connected  latest.Value[bool]               // from the NRI connection
		settings   latest.Value[*config.Config]     // from the NRI connection, which notes when each took effect
		containers latest.Value[containersView]     // from the container watcher
		lastGrant  latest.Value[time.Time]          // from the NRI plugin, the device plugin and the claim watcher
	)
	events := make(eventQueue)
	findings := &findingBoard{log: c.Log}
	use := newUseMetrics(c, &current, &role, findings.newSource())
	metrics := newMetrics(gauges{version: c.Version, snapshot: &current, connected: &connected, containers: &containers, findings: &findings.all, use: use})
	flushLog := unblockLog(c.Log, metrics.dropped.Inc)
	defer flushLog()

	host := hostfs.Root(c.HostRoot)
	dir := rundir.At(c.HostRoot)
	runtime := cri.At(c)
	finder := holders.NewFinder(host, c.KubeletDir)
	preparer, err := prepare.New(c)
	if err != nil {
		return err
	}
	presence, err := dir.Join(c.ExcludedGPUs)
	if err != nil {
		return err
	}
	defer presence.Leave()
	preparer.OtherPublishes = presence.OtherPublishes

	loops := &supervisor{}
	answers := newAnswerLog(c.Log, dir, metrics, &lastGrant)
	settings.Set(c)
	xids.Set(snapshot.LoadXids(dir))
	connection := &nriConnection{snapshot: &current, presence: presence, connected: &connected, settings: &settings, connects: metrics.connects}
	pluginConfig := inspect.PluginConfig(c)
	pluginConfig.OnRequest = answers.onAnswer
	nri := connection.newPlugin(pluginConfig)

	offer := &offerer{needsCDI: c.GivesCDINames(), dir: dir, presence: presence, snapshot: &current, role: &role, report: findings.newSource()}
	defer offer.leave(context.WithoutCancel(ctx))
	if c.DevicePlugin {
		offer.plugin = deviceplugin.New(deviceConfig)
		offer.plugin.Log = c.Log
		offer.plugin.OnAllocate = answers.onAllocate
		offer.plugin.Dir, err = host.Local(kubelet.PluginDir)
		if err != nil {
			return err
		}
		loops.add("device plugin", offer.run)
	}

	publisher := &publisher{
		log: c.Log, dir: dir, presence: presence, files: publish.New(c, preparer.Store.DriverRoot()),
		snapshot: &current, xids: &xids, connected: &connected, settings: &settings, findings: &findings.all,
		recorded: finder.Recorded, canOffer: offer.check, blockOffer: offer.setCopyFailure,
		pluginConfig: deviceConfig.Resources(c.NVIDIAPluginConfig),
		role:         &role, events: events, report: findings.newSource(),
	}
	// The first pass must know whether it is the owner's.
	publisher.takeFirstRole()
	defer publisher.leave()

	passes := make(chan reconcile.Pass, 1)
	reconciler := &reconciler{
		log: c.Log, events: events, passes: passes, xids: &xids,
		start: reconcile.Start{
			Interval: c.NVMLInterval, Owner: role.Get() == rundir.Owner, Inherited: preparer.Inherit(), Xids: xids.Get(),
			Rules: c.Rules, Handover: publisher.handover(),
		},
		publish: func(s *snapshot.Snapshot) {
			// The two plugins come first, so that whoever sees a snapshot knows that it is being served.
			nri.Update(s.ForPlugin())
			offer.update(s)
			current.Set(s)
		},
	}

	loops.add("reconciler", reconciler.run)
	loops.addSlow("pass over the host", passWithin+3*c.NVMLTimeout, passRunner{preparer: preparer, passes: passes, events: events}.run)
	loops.add("host poller", hostPoller{poll: preparer.Poll, interval: c.NVMLInterval, snapshot: &current, events: events}.run)
	loops.add("state folder watcher", storeWatcher{preparer: preparer, snapshot: &current, events: events}.run)
	loops.add("reset watcher", resetWatcher{dir: dir, events: events}.run)
	loggedXids := make(chan loggedXid, xidBacklog)
	loops.add("kernel log reader", xidReader{host: host, count: metrics.countXid, events: events, recorder: loggedXids, report: findings.newSource()}.run)
	loops.add("incident recorder", (&incidentRecorder{
		log: c.Log, dir: dir, xids: loggedXids, snapshot: &current, role: &role, containers: &containers, lastGrant: &lastGrant,
	}).run)
	loops.add("publisher", publisher.run)
	loops.add("NRI connection", connection.run)
	loops.add("journal of refusals", answers.run)
	loops.add("auditor", (&auditor{others: inspect.NewOthers(c, preparer.Store), offer: offer, snapshot: &current, report: findings.newSource()}).run)
	loops.addSlow("collector", passWithin, collector{
		log: c.Log, store: preparer.Store, runtime: runtime, interval: c.NVMLInterval, snapshot: &current, role: &role,
	}.run)
	loops.add("container watcher", (&containerWatcher{
		config: c, metrics: metrics, runtime: runtime, judge: nri, finder: finder, refusals: rundir.Refusals[plugin.Report](dir),
		snapshot: &current, connected: &connected, role: &role, lastGrant: &lastGrant,
		view: &containers, events: events, report: findings.newSource(),
	}).run)
	if c.DRA {
		loops.add("claim watcher", claimWatcher{host: host, kubeletDir: c.KubeletDir, lastGrant: &lastGrant}.run)
	}
	loops.add("settings checker", settingsChecker{config: c, served: deviceConfig, ignored: ignored, snapshot: &current, report: findings.newSource()}.run)
	if use != nil {
		loops.add("use monitor", use.monitor.Run)
	}

	if c.Listen != "" {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", c.Listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		ready := readiness{snapshot: &current, containers: &containers, plugin: nri, checkOffer: offer.checkRegistered}
		loops.add("HTTP server", httpServer{listener: listener, alive: []func() error{loops.check, nri.Stuck}, ready: ready.check, metrics: metrics.handler()}.run)
	}

	c.Log.WithField("version", c.Version).WithField("trustedNamespaces", c.TrustedNamespaces).WithField("role", role.Get().String()).Info("starting")
	err = loops.run(ctx)
	answers.flush()
	return err
}
