package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/idle"
)

const (
	// When a stream ends, a kubelet before 1.37 drops whichever plugin has that resource by then. So each end must have passed before we register.
	settleFor = 100 * time.Millisecond
	// retryEvery is for a kubelet that is away, and for watching another plugin.
	retryEvery = 250 * time.Millisecond
	idleEvery  = time.Minute
)

// Plugin is the device plugin. Update is for one goroutine, and Run and Leave for another; the rest is safe from any.
type Plugin struct {
	// Dir is the local path of kubelet.PluginDir.
	Dir string
	Log logrus.FieldLogger
	// OnAllocate must not block.
	OnAllocate func(resource string, uuids []string)
	// OnRegistered, if set, is called whenever Run finds that the kubelet has each resource. It must not block.
	OnRegistered func()

	// endpoints is by resource. It outlives Run, which holds mu.
	mu        sync.Mutex
	endpoints map[string]*endpoint

	config Config
	offer  atomic.Pointer[offer]
	wake   chan struct{}
	// lost asks Run to register again.
	lost atomic.Bool
	// failure is why Run has not registered every resource. It points to nil once it has.
	failure atomic.Pointer[error]
}

var errNotYet = errors.New("the built-in device plugin has not registered yet")

// New returns a plugin that offers nothing yet. Its exported fields must be set.
func New(config Config) *Plugin {
	p := &Plugin{config: config, endpoints: map[string]*endpoint{}, wake: make(chan struct{}, 1)}
	p.offer.Store(&offer{replaced: make(chan struct{})})
	p.failure.Store(&errNotYet)
	return p
}

// Update replaces what is offered.
func (p *Plugin) Update(s Snapshot) {
	old := p.offer.Load()
	p.offer.Store(old.next(p.config, s))
	close(old.replaced)
	notify(p.wake)
}

// Check says why the plugin could not offer GPUs if it were its turn.
func (p *Plugin) Check() error {
	o := p.offer.Load()
	switch {
	case o.err != nil:
		return o.err
	case o.healthy() == 0 && !o.mayBeEmpty:
		return errors.New("this node has no usable GPU or MIG device under this migStrategy")
	}
	if err := unix.Access(p.Dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be written: %w", kubelet.PluginDir, err)
	}
	return nil
}

// Registered returns nil while the kubelet has each of our resources, and else says why not.
func (p *Plugin) Registered() error { return *p.failure.Load() }

// RegisterAgain is for a caller that has seen the kubelet without our devices.
func (p *Plugin) RegisterAgain() {
	p.lost.Store(true)
	notify(p.wake)
}

// Run keeps each resource registered until ctx ends, and calls beat at least every minute. Only the holder of the node's lock may run it.
// The registrations then stay until Leave or GiveWay.
func (p *Plugin) Run(ctx context.Context, beat func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var events <-chan fsnotify.Event
	if watcher, err := fsnotify.NewWatcher(); err == nil {
		defer watcher.Close()
		_ = watcher.Add(p.Dir)
		events = watcher.Events
		go func() {
			for range watcher.Errors {
				notify(p.wake)
			}
		}()
	}
	p.removeLeftovers()
	var otherPlugins []string
	for ctx.Err() == nil {
		beat()
		// Another plugin's end takes our registration with it, and the kubelet may not tell us.
		before := otherPlugins
		otherPlugins = kubelet.NVIDIAsPlugins(p.Dir)
		otherHasEnded := slices.ContainsFunc(before, func(name string) bool { return !slices.Contains(otherPlugins, name) })
		dropped := p.lost.Swap(false)
		p.closeEnded(dropped || otherHasEnded)
		err := p.registerAll(ctx)
		p.failure.Store(&err)
		if err == nil && p.OnRegistered != nil {
			p.OnRegistered()
		}
		wait := idleEvery
		if err != nil || otherPlugins != nil {
			wait = retryEvery
		}
		p.await(ctx, events, idle.After(wait))
	}
}

// await returns when there may be something to do. Our own sockets' coming and going is no news.
func (p *Plugin) await(ctx context.Context, events <-chan fsnotify.Event, timeout <-chan time.Time) {
	for {
		select {
		case <-ctx.Done():
		case <-p.wake:
		case <-timeout:
		case event := <-events:
			name := filepath.Base(event.Name)
			if strings.HasPrefix(name, socketPrefix) {
				continue
			}
			// A socket exists a moment before it listens.
			if strings.HasPrefix(name, kubelet.NVIDIAsPrefix) && event.Has(fsnotify.Create) {
				time.Sleep(settleFor)
			}
		}
		return
	}
}

// closeEnded closes the endpoints on which the kubelet has hung up, or all of them.
func (p *Plugin) closeEnded(all bool) {
	closed := false
	for resource, e := range p.endpoints {
		if all || len(e.ended) > 0 {
			e.server.Stop()
			delete(p.endpoints, resource)
			closed = true
		}
	}
	if closed {
		p.failure.Store(&errNotYet)
		time.Sleep(settleFor)
	}
}

// registerAll opens an endpoint for each resource that has devices and lacks one.
func (p *Plugin) registerAll(ctx context.Context) error {
	o := p.offer.Load()
	resources := o.resources
	for _, resource := range slices.Sorted(maps.Keys(resources)) {
		if p.endpoints[resource] != nil || len(resources[resource]) == 0 {
			continue
		}
		if !kubelet.Listens(filepath.Join(p.Dir, kubeletSocket)) {
			return errors.New("the kubelet does not answer at " + filepath.Join(kubelet.PluginDir, kubeletSocket))
		}
		e, err := p.open(ctx, resource)
		if err != nil {
			return err
		}
		p.endpoints[resource] = e
		p.Log.WithField("resource", resource).WithField("devices", len(resources[resource])).Info("registered with the kubelet")
	}
	if len(p.endpoints) == 0 && !o.mayBeEmpty {
		return errNotYet
	}
	return nil
}

// removeLeftovers removes the sockets of instances that were killed.
func (p *Plugin) removeLeftovers() {
	sockets, _ := filepath.Glob(filepath.Join(p.Dir, socketPrefix+"*.sock"))
	for _, socket := range sockets {
		if !kubelet.Listens(socket) {
			_ = os.Remove(socket)
		}
	}
}

// GiveWay ends the registrations, once another instance has made its own.
//
// From Kubernetes 1.37 the kubelet goes on with those, and there is no gap. An older one hangs up on them too, and that instance registers again.
func (p *Plugin) GiveWay() { p.closeAll() }

// closeAll returns the resources that were registered.
func (p *Plugin) closeAll() []string {
	// A Run that is stuck in the kernel must not keep the process from ending.
	if !p.mu.TryLock() {
		return nil
	}
	defer p.mu.Unlock()
	p.failure.Store(&errNotYet)
	resources := slices.Collect(maps.Keys(p.endpoints))
	for _, e := range p.endpoints {
		e.server.Stop()
	}
	clear(p.endpoints)
	return resources
}

// Leave ends the registrations, and registers NVIDIA's plugin again if that runs. Our end makes the kubelet drop it, and it would not notice.
func (p *Plugin) Leave(ctx context.Context) {
	resources := p.closeAll()
	if len(resources) == 0 {
		return
	}
	time.Sleep(settleFor)
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	otherPlugins := kubelet.NVIDIAsPlugins(p.Dir)
	for _, resource := range resources {
		theirs := kubelet.NVIDIAsPrefix + filepath.Base(resource) + ".sock"
		if !slices.Contains(otherPlugins, theirs) {
			continue
		}
		log := p.Log.WithField("resource", resource)
		if err := p.registerOther(ctx, resource, theirs); err != nil {
			log.WithError(err).Error("cannot hand the GPUs back to NVIDIA's device plugin; delete its pod")
		} else {
			log.Info("handed the GPUs back to NVIDIA's device plugin")
		}
	}
}

// registerOther registers another plugin's socket under a new name, because a kubelet that still has it would refuse its own path.
func (p *Plugin) registerOther(ctx context.Context, resource, socketName string) error {
	alias := newSocketName()
	if err := os.Symlink(socketName, filepath.Join(p.Dir, alias)); err != nil {
		return err
	}
	defer os.Remove(filepath.Join(p.Dir, alias))
	return p.register(ctx, resource, alias)
}
