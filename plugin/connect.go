package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"github.com/containerd/ttrpc"
	"github.com/fsnotify/fsnotify"
	"github.com/sirupsen/logrus"
)

const (
	pluginName  = "nri-gpu"
	pluginIndex = "50"

	// The socket's return is seen through inotify. Redials are for when that fails.
	minRedial, maxRedial = time.Millisecond, time.Second
)

var errDropped = errors.New("the connection was closed")

// Connected reports whether containerd is sending its containers to the plugin.
func (p *Plugin) Connected() bool { return p.connected.Load() }

// Run keeps the plugin connected until ctx ends.
func (p *Plugin) Run(ctx context.Context) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		p.config.Log.WithError(err).Warn("cannot watch for the NRI socket; reconnecting will take up to a second")
	} else {
		defer watcher.Close()
	}
	for delay, warned := minRedial, false; ; delay = min(2*delay, maxRedial) {
		began := time.Now()
		err := p.session(ctx, func() {
			warned = false
			p.setConnected(true)
			p.config.Log.Info("connected to containerd")
		})
		wasConnected := p.Connected()
		p.setConnected(false)
		if ctx.Err() != nil {
			return
		}
		if wasConnected && time.Since(began) > 10*time.Millisecond {
			delay = minRedial
		}
		if !warned {
			warned = true
			p.config.Log.WithError(err).Warn("not connected to containerd; new containers start without their GPUs until this is mended")
		}
		if p.awaitSocket(ctx, watcher, delay) {
			delay = minRedial
		}
	}
}

func (p *Plugin) setConnected(connected bool) {
	if p.connected.Swap(connected) != connected && p.config.OnConnection != nil {
		p.config.OnConnection(connected)
	}
}

// awaitSocket waits for the delay, and returns true early if the socket or a folder above it appears.
func (p *Plugin) awaitSocket(ctx context.Context, watcher *fsnotify.Watcher, delay time.Duration) bool {
	var events <-chan fsnotify.Event
	var failures <-chan error
	socket, err := p.host.Local(p.config.Socket)
	if watcher != nil && err == nil {
		// The watch stays between calls, so that nothing is lost while we dial.
		watched := len(watcher.WatchList())
		for dir := filepath.Dir(socket); watcher.Add(dir) != nil && dir != filepath.Dir(dir); {
			dir = filepath.Dir(dir)
		}
		if len(watcher.WatchList()) > watched {
			return true
		}
		events, failures = watcher.Events, watcher.Errors
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	for {
		select {
		case event := <-events:
			if event.Has(fsnotify.Create) && strings.HasPrefix(socket+"/", event.Name+"/") {
				return true
			}
		case <-failures:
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

func (p *Plugin) dial(ctx context.Context) (net.Conn, error) {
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

// session serves one connection, and calls synchronized once containerd has
// listed its containers. That has no deadline: containerd first waits for each
// container that is stopping, and creates none meanwhile.
func (p *Plugin) session(ctx context.Context, synchronized func()) error {
	raw, err := p.dial(ctx)
	if err != nil {
		return err
	}
	conn := &watchedConn{Conn: raw, dropped: make(chan struct{})}
	defer conn.Close()
	synced := make(chan struct{}, 1)
	s, err := stub.New(p, stub.WithPluginName(pluginName), stub.WithPluginIdx(pluginIndex), stub.WithConnection(conn),
		stub.WithOnClose(func() {}), stub.WithLogger(stubLog{p.config.Log}), signalSynchronize(synced))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failed, started := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(started)
		if err := s.Start(ctx); err != nil {
			failed <- err
		}
	}()
	defer func() { go release(context.WithoutCancel(ctx), s, started) }()
	for {
		select {
		case <-synced:
			synchronized()
		case err := <-failed:
			return err
		case <-conn.dropped:
			return errDropped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// release ends a stub whose connection is closed. If that happened between
// registration and Configure, its Start waits for Configure for ever, so we make the call ourselves.
func release(ctx context.Context, s stub.Stub, started <-chan struct{}) {
	select {
	case <-started:
	case <-time.After(time.Second):
		if service, ok := s.(api.PluginService); ok {
			_, _ = service.Configure(ctx, &api.ConfigureRequest{})
		}
	}
	s.Stop()
}

// signalSynchronize signals when the last part of containerd's list has been handled.
func signalSynchronize(done chan<- struct{}) stub.Option {
	intercept := func(ctx context.Context, unmarshal ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, method ttrpc.Method) (any, error) {
		reply, err := method(ctx, unmarshal)
		if list, ok := reply.(*api.SynchronizeResponse); ok && err == nil && !list.GetMore() {
			select {
			case done <- struct{}{}:
			default:
			}
		}
		return reply, err
	}
	return stub.WithTTRPCOptions(nil, []ttrpc.ServerOpt{ttrpc.WithUnaryServerInterceptor(intercept)})
}

// watchedConn shows a drop at any point, which the stub does only once it has started.
type watchedConn struct {
	net.Conn
	once    sync.Once
	dropped chan struct{}
}

func (c *watchedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if err != nil {
		c.once.Do(func() { close(c.dropped) })
	}
	return n, err
}

// stubLog sends the stub's account of each handshake to the debug level.
type stubLog struct{ log logrus.FieldLogger }

func (l stubLog) Debugf(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }
func (l stubLog) Infof(_ context.Context, format string, args ...any)  { l.log.Debugf(format, args...) }
func (l stubLog) Warnf(_ context.Context, format string, args ...any)  { l.log.Debugf(format, args...) }
func (l stubLog) Errorf(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }
