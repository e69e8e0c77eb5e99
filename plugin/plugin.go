// Package plugin is the NRI plugin: it answers containerd with the devices,
// mounts and hook that each container is due.
//
// Make one with [New], give it a [Snapshot] with [Plugin.Update], and call
// [Plugin.Run]. The package never calls NVML, and builds without cgo. Run needs
// root, for containerd's socket, and so does reading the kubelet's records.
//
// A Plugin's methods are safe to call from several goroutines, but for Missed.
// The zero Plugin cannot be used.
package plugin

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

// containerd asks about one container at a time, so each wait of ours is the whole node's.
const (
	// replyWithin is half of containerd's deadline.
	replyWithin = time.Second
	// updateWithin is how long all requests together wait for the first Update.
	updateWithin = 500 * time.Millisecond
)

// Config holds a plugin's settings. Paths are host paths.
type Config struct {
	// HostRoot is the folder under which this process sees the host. If empty, the three are
	// /, /var/run/nri/nri.sock and /var/lib/kubelet.
	HostRoot, Socket, KubeletDir string
	// TrustedNamespaces may name GPUs that their pods do not hold.
	TrustedNamespaces []string
	// RuntimeHandlers are served besides the default handler. Without "runc" here, a pod that names it gets nothing.
	RuntimeHandlers []string
	// Since, if set, says from when a trusted namespace and a handler have been in force, or returns zero times.
	// Explain judges an older container without them.
	Since func(namespace, handler string) (trusted, served time.Time)
	// Log is logrus's standard logger if nil. While a write to it blocks, Run does not reconnect.
	Log logrus.FieldLogger
	// The functions below may be nil. They are called from several goroutines, and must not block.
	//
	// OnRequest is told of each answer, unless containerd had given up waiting for it.
	OnRequest func(report Report, took time.Duration)
	// OnPodRemoved, if set, subscribes the plugin to the removal of pods, which then waits for it.
	OnPodRemoved func(podUID string)
	OnConnection func(connected bool)
	// OnAlive is called at least every 10 s while Run is not stuck, connected or not.
	OnAlive func()
}

// Plugin is an NRI plugin.
type Plugin struct {
	config    Config
	host      hostfs.Root
	records   *kubelet.Records
	inventory atomic.Pointer[grant.Inventory]
	// updated is closed by the first Update. updateDeadline is fixed by the first request that waits for that.
	updated        chan struct{}
	updateDeadline func() time.Time
	// overdue counts the looks at the disk that were given up and have not ended.
	overdue atomic.Int32

	// Run owns these two.
	connected atomic.Bool
	listing   atomic.Pointer[Listing]

	mu       sync.Mutex
	suspects map[string]*suspect
}

// New returns a plugin that refuses GPU requests until its first Update. It does no I/O.
func New(config Config) *Plugin {
	config.Log = cmp.Or[logrus.FieldLogger](config.Log, logrus.StandardLogger())
	config.Socket = cmp.Or(config.Socket, api.DefaultSocketPath)
	config.KubeletDir = cmp.Or(config.KubeletDir, kubelet.DefaultDir)
	host := hostfs.Root(cmp.Or(config.HostRoot, "/"))
	return &Plugin{
		config: config, host: host, records: kubelet.NewRecords(host, config.KubeletDir),
		updated: make(chan struct{}), updateDeadline: sync.OnceValue(func() time.Time { return time.Now().Add(updateWithin) }),
	}
}

// CreateContainer answers within a second, with edits or an error, whatever the host does.
//
// A container that shows a sign of wanting a GPU and is left alone gets one annotation, which says so.
func (p *Plugin) CreateContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	a := p.answer(ctx, pod, ctr)
	p.report(a)
	return a.adjustment, nil, a.err
}

type answer struct {
	report     Report
	took       time.Duration
	adjustment *api.ContainerAdjustment
	err        error
}

func (p *Plugin) report(a answer) {
	if p.config.OnRequest != nil {
		p.config.OnRequest(a.report, a.took)
	}
}

func (p *Plugin) answer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) answer {
	start := time.Now()
	if _, served := readMarker(ctr, injectedKey); served {
		return answer{report: Report{Outcome: Untouched, Reason: grant.ReasonAlreadyServed}.about(pod, ctr), took: time.Since(start)}
	}
	r := grant.ReadRequest(pod, ctr)
	d := p.decideInTime(ctx, r)
	a := answer{report: newReport(r, d)}
	switch {
	case d.Outcome == grant.Refused:
		a.err = fmt.Errorf("nri-gpu: %s", d.Message)
	case d.Outcome == grant.Injected:
		a.adjustment = adjust(r, d)
		addMarker(a.adjustment, injectedKey, a.report)
	case r.ShowsAnySign() && !d.Unsure:
		// A second instance must not set it again: NRI would fail the container.
		if _, seen := readMarker(ctr, seenKey); !seen {
			a.adjustment = adjust(r, d)
			addMarker(a.adjustment, seenKey, a.report)
		}
	}
	a.took = time.Since(start)
	return a
}

func (p *Plugin) settings() grant.Settings {
	return grant.Settings{TrustedNamespaces: p.config.TrustedNamespaces, RuntimeHandlers: p.config.RuntimeHandlers}
}

func (p *Plugin) decideInTime(ctx context.Context, r grant.Request) grant.Decision {
	withoutDisk := func() grant.Decision {
		return grant.Decide(r, grant.Holdings{Err: grant.ErrTimeout}, p.inventory.Load(), p.settings())
	}
	if !grant.NeedsHoldings(r, p.settings()) || p.overdue.Load() > 0 {
		return withoutDisk()
	}
	// ctx itself also ends when we shut down, which is no reason to refuse a container.
	limit := replyWithin
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	decided := make(chan grant.Decision, 1)
	go func() {
		d := p.decide(r, p.settings())
		if d.Reason == grant.ReasonStarting {
			select {
			case <-p.updated:
				d = p.decide(r, p.settings())
			case <-time.After(min(time.Until(p.updateDeadline()), limit/2)):
			}
		}
		decided <- d
	}()
	select {
	case d := <-decided:
		return d
	case <-timer.C:
	}
	p.overdue.Add(1)
	go func() {
		<-decided
		p.overdue.Add(-1)
	}()
	return withoutDisk()
}

// decide reads what the grant needs, and checks that the files which it names are there.
func (p *Plugin) decide(r grant.Request, settings grant.Settings) (d grant.Decision) {
	defer func() {
		if cause := recover(); cause != nil {
			if d = grant.Refusal(grant.ReasonPanic, "internal error, please report it: %v", cause); !r.AsksForGPU() {
				d.Outcome, d.Unsure = grant.Untouched, true
			}
		}
	}()
	var h grant.Holdings
	if grant.NeedsHoldings(r, settings) {
		h = p.readHoldings(r)
	}
	return p.spareVolumes(r, p.checkOthersSpec(r, p.checkFiles(grant.Decide(r, h, p.inventory.Load(), settings))))
}

// RemovePodSandbox passes the event on to Config.OnPodRemoved.
func (p *Plugin) RemovePodSandbox(_ context.Context, pod *api.PodSandbox) error {
	if p.config.OnPodRemoved != nil {
		p.config.OnPodRemoved(pod.GetUid())
	}
	return nil
}
