// Package agent is `nri-gpu run`: the loops that tie the host to the plugin.
//
// Each piece of state is written by one loop. What other loops need of it, that
// loop publishes through an atomic, as a value that never changes.
package agent

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

type agent struct {
	*config.Config
	host     hostfs.Root
	runDir   rundir.Dir
	runtime  cri.Runtime
	preparer *prepare.Preparer
	plugin   *plugin.Plugin
	// devices is nil without --device-plugin.
	devices  *deviceplugin.Plugin
	presence *rundir.Presence
	metrics  *metrics
	health   health

	// status is the follower's. It is nil until the first pass has ended.
	status atomic.Pointer[prepare.Status]
	// These are the keeper's, the log reader's, the auditor's and the watcher's.
	runDirFindings, logFindings, auditFindings atomic.Pointer[diagnose.Findings]
	containers                                 atomic.Pointer[containersView]
	// dated is the settings, with the time of the first connect once there has been one. It is the connection's.
	dated atomic.Pointer[config.Config]
	// xids takes the kernel's errors from the log reader to the follower.
	xids xidQueue
	// allocatedAt is the time of the device plugin's last reply.
	allocatedAt atomic.Pointer[time.Time]

	// A value on one of these has that loop look at once.
	wakeAuditor, wakeFollower, wakeKeeper, wakeOfferer, wakeWatcher bell
	// soonWatcher has the watcher count a new holder, once containers have stopped arriving.
	soonWatcher *time.Timer
	// answers takes the plugin's reports to the recorder, so that no answer waits for the disk.
	answers chan plugin.Report
}

// loop runs until ctx ends, and calls beat more often than every stuckAfter.
type loop struct {
	name       string
	stuckAfter time.Duration
	run        func(ctx context.Context, beat func()) error
}

const stuckAfter = 2 * time.Minute

// Run serves until ctx ends, or a loop does. It logs the warnings about the device plugin's config.
func Run(ctx context.Context, c *config.Config, devices deviceplugin.Config, warnings []string) error {
	a, err := newAgent(c, devices)
	if err != nil {
		return err
	}
	defer a.unblockLog()()
	if a.presence, err = a.runDir.Join(c.ExcludedGPUs); err != nil {
		return fmt.Errorf("write to the host's %s, which takes root and a writable mount: %w", rundir.Path, err)
	}
	defer a.leave()
	a.preparer.Alone = a.alone
	loops := []loop{
		{"connection", stuckAfter, a.connect},
		{"follower", stuckAfter, a.newFollower().run},
		{"keeper", stuckAfter, a.newKeeper().run},
		{"watcher", stuckAfter, a.newWatcher().run},
		{"recorder", stuckAfter, a.record},
		{"auditor", stuckAfter, a.audit},
		{"log reader", stuckAfter, a.readKernelLog},
	}
	if c.DevicePlugin {
		loops = append(loops, loop{"device plugin", stuckAfter, a.offer})
	}
	for _, warning := range warnings {
		c.Log.WithField("file", c.DevicePluginConfig).Warn(warning)
	}
	if c.Listen != "" {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", c.Listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		// A server that is stuck fails the probe by itself.
		loops = append(loops, loop{"HTTP server", 0, func(ctx context.Context, _ func()) error { return a.serveHTTP(ctx, listener) }})
	}
	c.Log.WithField("version", c.Version).WithField("trustedNamespaces", c.TrustedNamespaces).Info("starting")
	err = a.health.runAll(ctx, loops)
	a.recordRest()
	return err
}

func newAgent(c *config.Config, devices deviceplugin.Config) (*agent, error) {
	a := &agent{
		Config: c, host: hostfs.Root(c.HostRoot), runDir: rundir.At(c.HostRoot), runtime: cri.At(c),
		wakeAuditor: newBell(), wakeFollower: newBell(), wakeKeeper: newBell(), wakeOfferer: newBell(), wakeWatcher: newBell(), answers: make(chan plugin.Report, 1024),
	}
	for _, findings := range []*atomic.Pointer[diagnose.Findings]{&a.runDirFindings, &a.logFindings, &a.auditFindings} {
		findings.Store(&diagnose.Findings{})
	}
	a.soonWatcher = time.AfterFunc(idleEvery, a.wakeWatcher.ring)
	a.allocatedAt.Store(&time.Time{})
	a.containers.Store(&containersView{})
	a.metrics = newMetrics(a)
	settings := prepare.PluginConfig(c)
	settings.OnRequest, settings.OnConnection, settings.OnAlive = a.onRequest, a.onConnection, func() { a.health.beat("connection") }
	a.dated.Store(c)
	settings.Since = func(namespace, handler string) (_, _ time.Time) { return a.dated.Load().Since(namespace, handler) }
	a.plugin = plugin.New(settings)
	var err error
	if a.preparer, err = prepare.New(c); err == nil && c.DevicePlugin {
		a.devices = deviceplugin.New(devices)
		a.devices.Log, a.devices.OnAllocate = c.Log, a.onAllocate
		a.devices.Dir, err = a.host.Local(kubelet.PluginDir)
	}
	return a, err
}

// connect starts at once on a node that nobody serves, since a refusal is
// better than a miss. Beside an instance that serves, it first gets ready.
func (a *agent) connect(ctx context.Context, beat func()) error {
	for a.presence.Others(rundir.Serving) && !a.usable() {
		if beat(); !pause(ctx, 10*time.Millisecond, nil) {
			return nil
		}
	}
	a.plugin.Run(ctx)
	return nil
}

func (a *agent) onConnection(connected bool) {
	if connected {
		a.metrics.connects.Inc()
		a.dated.CompareAndSwap(a.Config, a.ConnectedAt(time.Now()))
	}
	a.wakeKeeper.ring()
	a.wakeWatcher.ring()
}

func (a *agent) alone() bool { return !a.presence.Others(rundir.Running) }

func (a *agent) usable() bool {
	s := a.status.Load()
	return s != nil && s.Usable()
}

// ownFindings returns those that do not come from a pass over the host.
func (a *agent) ownFindings() diagnose.Findings {
	return slices.Concat(diagnose.Listing(a.plugin.LastListing()), *a.runDirFindings.Load(), *a.logFindings.Load(), *a.auditFindings.Load(), a.containers.Load().findings)
}

// bell wakes a loop. Ringing never blocks.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// pause waits for the time or the bell, and returns false if ctx has ended.
func pause(ctx context.Context, d time.Duration, wake bell) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
