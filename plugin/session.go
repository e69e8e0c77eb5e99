package plugin

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"github.com/containerd/ttrpc"
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/nri-gpu/nri-gpu/internal/idle"
)

const (
	pluginName  = "nri-gpu"
	pluginIndex = "50"
)

var (
	errDropped   = errors.New("the connection was closed")
	errAbandoned = errors.New("containerd gave up sending its containers")
)

// session is one connection. The stub subscribes to the events that it has a method for, so it is given this, and not the Plugin.
type session struct {
	p    *Plugin
	conn *watchedConn
	// registered is closed once containerd has answered our registration.
	registered chan struct{}
	// configured is set once containerd has accepted the plugin. synced gets a value once it has sent all of its containers.
	configured atomic.Bool
	synced     chan struct{}

	// Only the handler of containerd's list uses suspects, listing and largest. It leaves a copy of listing in received after each part.
	suspects suspectList
	listing  Listing
	largest  *api.Container
	received atomic.Pointer[Listing]
}

// serve serves one connection. Getting connected has no deadline: containerd
// first waits for each container that is stopping, and creates none meanwhile.
func (p *Plugin) serve(ctx context.Context) error {
	socket, _ := p.host.Stat(p.config.Socket)
	raw, err := p.dial(ctx)
	if err != nil {
		return err
	}
	s := &session{p: p, conn: watch(raw), registered: make(chan struct{}), synced: make(chan struct{}, 1)}
	s.received.Store(&Listing{})
	defer s.conn.Close()
	nri, err := s.newStub()
	if err != nil {
		return err
	}
	// The stub outlives ctx by the requests in flight.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	failed := make(chan error, 1)
	started := make(chan struct{})
	go func() {
		defer close(started)
		if err := nri.Start(serving); err != nil {
			failed <- err
		}
	}()
	defer func() { go s.release(context.WithoutCancel(ctx), nri, started) }()
	for {
		p.alive()
		select {
		case <-idle.After(aliveEvery):
		case <-s.synced:
			p.listing.Store(s.received.Load())
			p.setConnected(true)
			p.config.Log.Info("connected to containerd")
		case err := <-failed:
			return err
		case <-s.conn.dropped:
			synced := p.Connected() || len(s.synced) > 0
			wasListing := s.configured.Load() && !synced
			if !wasListing || !p.isSameSocket(socket) {
				return errDropped
			}
			abandoned := *s.received.Load()
			abandoned.Abandoned = true
			p.listing.Store(&abandoned)
			return errAbandoned
		case <-ctx.Done():
			s.conn.drain()
			return ctx.Err()
		}
	}
}

func (s *session) newStub() (stub.Stub, error) {
	return stub.New(s,
		stub.WithPluginName(pluginName),
		stub.WithPluginIdx(pluginIndex),
		stub.WithConnection(s.conn),
		// KeepConnected would let a plugin that hangs fail every container of the node.
		stub.WithFailurePolicy(&api.FailurePolicy{FailRequest: true}),
		stub.WithOnClose(func() {}),
		stub.WithLogger(stubLog{s.p.config.Log}),
		stub.WithTTRPCOptions(
			[]ttrpc.ClientOpts{ttrpc.WithUnaryClientInterceptor(s.noteRegistration)},
			[]ttrpc.ServerOpt{ttrpc.WithUnaryServerInterceptor(s.intercept)},
		),
	)
}

// isSameSocket is false for a containerd that was stopped, which removes its socket. One that drops us or crashes does not.
func (p *Plugin) isSameSocket(before os.FileInfo) bool {
	now, err := p.host.Stat(p.config.Socket)
	if err != nil || before == nil {
		return false
	}
	return os.SameFile(before, now) && before.ModTime().Equal(now.ModTime())
}

// intercept sees each request before the stub, which would keep all parts of containerd's list in memory.
func (s *session) intercept(ctx context.Context, unmarshal ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, method ttrpc.Method) (any, error) {
	defer s.conn.handling()()
	return method(ctx, func(request any) error {
		err := unmarshal(request)
		if part, ok := request.(*api.SynchronizeRequest); ok && err == nil {
			s.takePart(part)
		}
		return err
	})
}

func (s *session) takePart(part *api.SynchronizeRequest) {
	s.suspects.add(part.GetPods(), part.GetContainers())
	for _, pod := range part.GetPods() {
		s.listing.Size += proto.Size(pod)
	}
	for _, ctr := range part.GetContainers() {
		size := proto.Size(ctr)
		if size > s.listing.LargestSize {
			s.listing.LargestSize = size
			s.largest = &api.Container{Name: ctr.GetName(), PodSandboxId: ctr.GetPodSandboxId()}
		}
		s.listing.Size += size
		s.listing.Containers++
	}
	s.listing.Largest = s.largest.GetName()
	if pod := s.suspects.pods[s.largest.GetPodSandboxId()]; pod != nil {
		s.listing.Largest = pod.GetNamespace() + "/" + pod.GetName() + "/" + s.largest.GetName()
	}
	s.received.Store(new(s.listing))
	if part.GetMore() {
		return
	}
	s.p.setSuspects(&s.suspects)
	s.suspects = suspectList{}
	s.conn.afterReply(func(delivered bool) {
		if delivered {
			s.synced <- struct{}{}
		}
	})
}

func (s *session) Configure(context.Context, string, string, string) (api.EventMask, error) {
	s.configured.Store(true)
	var events api.EventMask
	events.Set(api.Event_CREATE_CONTAINER)
	if s.p.config.OnPodRemoved != nil {
		events.Set(api.Event_REMOVE_POD_SANDBOX)
	}
	return events, nil
}

// CreateContainer reports an answer only once it is on its way. After a pause of ours, containerd has long gone on without it.
func (s *session) CreateContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	a := s.p.answer(ctx, pod, ctr)
	s.conn.afterReply(func(delivered bool) {
		if delivered {
			s.p.report(a)
		}
	})
	return a.adjustment, nil, a.err
}

func (s *session) RemovePodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return s.p.RemovePodSandbox(ctx, pod)
}

// noteRegistration sees each of our own requests, of which the registration is the only one.
func (s *session) noteRegistration(ctx context.Context, request *ttrpc.Request, reply *ttrpc.Response, _ *ttrpc.UnaryClientInfo, invoke ttrpc.Invoker) error {
	err := invoke(ctx, request, reply)
	if err == nil && request.GetMethod() == "RegisterPlugin" {
		close(s.registered)
	}
	return err
}

// release ends a stub whose connection is closed. If that happened between
// registration and Configure, its Start waits for Configure for ever, so we make the call ourselves.
func (s *session) release(ctx context.Context, nri stub.Stub, started <-chan struct{}) {
	select {
	case <-started:
	case <-s.registered:
		service, isService := nri.(api.PluginService)
		if isService && !s.configured.Load() {
			_, _ = service.Configure(ctx, &api.ConfigureRequest{})
		}
	}
	nri.Stop()
}

// stubLog sends the stub's account of each handshake to the debug level.
type stubLog struct{ log logrus.FieldLogger }

func (l stubLog) Debugf(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }

func (l stubLog) Infof(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }

func (l stubLog) Warnf(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }

func (l stubLog) Errorf(_ context.Context, format string, args ...any) { l.log.Debugf(format, args...) }
