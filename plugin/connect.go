package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/nri-gpu/nri-gpu/internal/idle"
)

// aliveEvery is how often Config.OnAlive is called.
const aliveEvery = 10 * time.Second

// MaxListingSize is the most, in bytes, that a node's pods and containers should have together.
// containerd sends them all at each connect, creates no container meanwhile, and gives up after 2 s.
const MaxListingSize = 96 << 20

// Listing describes what containerd sent at a connect.
type Listing struct {
	// Containers and Size, in bytes, count what arrived.
	Containers, Size int
	// Abandoned is set if containerd gave up and closed the connection.
	Abandoned bool
	// Largest names the container of LargestSize bytes, as NAMESPACE/POD/CONTAINER or as much of that as is known.
	Largest     string
	LargestSize int
}

// LastListing describes the last connect. It is the zero value before the first.
func (p *Plugin) LastListing() Listing { return *cmp.Or(p.listing.Load(), &Listing{}) }

// Connected reports whether containerd is sending its containers to the plugin.
func (p *Plugin) Connected() bool { return p.connected.Load() }

// Run keeps the plugin connected until ctx ends, and then finishes the requests in flight. Only one call may run at a time.
//
// Where containerd has failure policies (2.3.8, 2.4.3 and later), a request
// that the plugin does not answer fails. Elsewhere the container starts unchanged.
func (p *Plugin) Run(ctx context.Context) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		p.config.Log.WithError(err).Warn("cannot watch for the NRI socket; reconnecting will take up to a second")
	} else {
		defer watcher.Close()
	}
	pauses := backoff{redial: minRedial}
	warned := false
	for {
		p.watchSocket(watcher)
		began := time.Now()
		err := p.serve(ctx)
		wasConnected := p.Connected()
		p.setConnected(false)
		if ctx.Err() != nil {
			return
		}
		if wasConnected || !warned {
			warned = true
			p.config.Log.WithError(err).Warn("not connected to containerd's NRI")
		}
		pause, heedSocket := pauses.after(attempt{err: err, connected: wasConnected, took: time.Since(began)})
		if !heedSocket {
			p.awaitSocket(ctx, nil, pause)
		} else if p.awaitSocket(ctx, watcher, pause) {
			pauses.socketReturned()
		}
	}
}

func (p *Plugin) setConnected(connected bool) {
	if p.connected.Swap(connected) != connected && p.config.OnConnection != nil {
		p.config.OnConnection(connected)
	}
}

func (p *Plugin) alive() {
	if p.config.OnAlive != nil {
		p.config.OnAlive()
	}
}

// watchSocket watches the nearest folder above the socket that exists, and reports whether that is new.
// The watch stays, so that nothing is lost while we dial.
func (p *Plugin) watchSocket(watcher *fsnotify.Watcher) (socket string, added bool) {
	socket, err := p.host.Local(p.config.Socket)
	if watcher == nil || err != nil {
		return "", false
	}
	watched := len(watcher.WatchList())
	dir := filepath.Dir(socket)
	for watcher.Add(dir) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return socket, len(watcher.WatchList()) > watched
}

// awaitSocket waits for the delay, and returns true early if the socket or a folder above it appears.
func (p *Plugin) awaitSocket(ctx context.Context, watcher *fsnotify.Watcher, delay time.Duration) bool {
	socket, added := p.watchSocket(watcher)
	if added {
		return true
	}
	var events <-chan fsnotify.Event
	var failures <-chan error
	if socket != "" {
		events = watcher.Events
		failures = watcher.Errors
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	for {
		p.alive()
		select {
		case event := <-events:
			if event.Has(fsnotify.Create) && strings.HasPrefix(socket+"/", event.Name+"/") {
				return true
			}
		case <-failures:
		case <-idle.After(aliveEvery):
		case <-timer.C:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// CheckSocket reports whether NRI listens. It does not register, and so does not disturb containerd.
func (p *Plugin) CheckSocket(ctx context.Context) error {
	conn, err := p.dial(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (p *Plugin) dialSocket(ctx context.Context) (net.Conn, error) {
	socket, err := p.host.Local(p.config.Socket)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("dial the NRI socket %s: %w", p.config.Socket, errors.Unwrap(err))
	}
	return conn, nil
}
