package deviceplugin

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/test/sample"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// fakeKubelet speaks the kubelet's side of the protocol. The cluster tests have a real one.
type fakeKubelet struct {
	pluginapi.UnimplementedRegistrationServer
	dir    string
	server *grpc.Server
	// registrations gets each one.
	registrations chan *registration
}

type registration struct {
	*pluginapi.RegisterRequest
	// target is where the endpoint leads, if it is a link.
	target string
	// lists gets each list of devices, and is closed when the stream ends.
	lists  chan []*pluginapi.Device
	hangUp func()
}

func startKubelet(t *testing.T, dir string) *fakeKubelet {
	k := &fakeKubelet{dir: dir, server: grpc.NewServer(), registrations: make(chan *registration, 10)}
	pluginapi.RegisterRegistrationServer(k.server, k)
	listener := tools.Must(net.Listen("unix", filepath.Join(dir, kubeletSocket)))
	go func() { _ = k.server.Serve(listener) }()
	t.Cleanup(k.server.Stop)
	return k
}

func (k *fakeKubelet) Register(ctx context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	socket := filepath.Join(k.dir, request.GetEndpoint())
	conn := tools.Must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	r := &registration{RegisterRequest: request, lists: make(chan []*pluginapi.Device, 10), hangUp: func() { _ = conn.Close() }}
	r.target, _ = os.Readlink(socket)
	go r.watch(context.WithoutCancel(ctx), conn)
	k.registrations <- r
	return &pluginapi.Empty{}, nil
}

func (r *registration) watch(ctx context.Context, conn *grpc.ClientConn) {
	defer close(r.lists)
	defer r.hangUp()
	stream, err := pluginapi.NewDevicePluginClient(conn).ListAndWatch(ctx, &pluginapi.Empty{})
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		list, err = stream.Recv()
		if err == nil {
			r.lists <- list.GetDevices()
		}
	}
}

// next waits far longer than anything should take.
func next[T any](t *testing.T, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(time.Minute):
		panic(errors.New(t.Name() + " has waited in vain"))
	}
}

// awaitOffer returns the next registration, once that has sent a list.
func (k *fakeKubelet) awaitOffer(t *testing.T) *registration {
	t.Helper()
	r := next(t, k.registrations)
	require.Equal(t, gpuResource, r.GetResourceName())
	require.Len(t, next(t, r.lists), 4)
	return r
}

// newDir makes a folder with a path that is short enough for a socket.
func newDir(t *testing.T) string {
	dir := tools.Must(os.MkdirTemp("", "plugins")) //nolint:usetesting // The test's name would be in the path.
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func startPlugin(t *testing.T, dir string) (p *Plugin, stop func()) {
	p = New(Config{})
	p.Dir = dir
	p.Log, _ = test.NewNullLogger()
	spec, gpus := sample.Snapshot()
	p.Update(assigned(Config{}, Snapshot{Spec: spec, GPUs: gpus}))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		p.Run(ctx, func() {})
		p.Leave(context.WithoutCancel(ctx))
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return p, stop
}

func TestItRegistersOnceTheKubeletIsThereAndSendsEachChange(t *testing.T) {
	dir := newDir(t)
	leftover := filepath.Join(dir, newSocketName())
	require.NoError(t, os.WriteFile(leftover, nil, 0o600))
	p, stop := startPlugin(t, dir)
	require.Error(t, p.Registered())

	r := startKubelet(t, dir).awaitOffer(t)
	require.NoFileExists(t, leftover)
	_, gpus := sample.Snapshot()
	p.Update(assigned(Config{}, Snapshot{GPUs: gpus}))
	for _, device := range next(t, r.lists) {
		require.Equal(t, pluginapi.Unhealthy, device.GetHealth())
	}
	stop()
	require.Error(t, p.Registered())
	require.NoFileExists(t, filepath.Join(dir, r.GetEndpoint()))
}

func TestItRegistersAgainUnderANewName(t *testing.T) {
	for name, cause := range map[string]func(p *Plugin, r *registration, nvidia net.Listener){
		"the kubelet hangs up":             func(_ *Plugin, r *registration, _ net.Listener) { r.hangUp() },
		"the kubelet is seen to lack GPUs": func(p *Plugin, _ *registration, _ net.Listener) { p.RegisterAgain() },
		"NVIDIA's plugin ends":             func(_ *Plugin, _ *registration, nvidia net.Listener) { _ = nvidia.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			dir := newDir(t)
			nvidia := tools.Must(net.Listen("unix", filepath.Join(dir, "nvidia-other.sock")))
			defer nvidia.Close()
			kubelet := startKubelet(t, dir)
			p, _ := startPlugin(t, dir)
			first := kubelet.awaitOffer(t)
			cause(p, first, nvidia)
			require.NotEqual(t, first.GetEndpoint(), kubelet.awaitOffer(t).GetEndpoint())
			require.Nil(t, next(t, first.lists), "the first stream has ended")
		})
	}
}

func TestItHandsTheGPUsBackToNVIDIAsPlugin(t *testing.T) {
	dir := newDir(t)
	nvidia := tools.Must(net.Listen("unix", filepath.Join(dir, "nvidia-gpu.sock")))
	defer nvidia.Close()
	kubelet := startKubelet(t, dir)
	_, stop := startPlugin(t, dir)
	kubelet.awaitOffer(t)
	stop()
	back := next(t, kubelet.registrations)
	defer back.hangUp()
	require.Equal(t, gpuResource, back.GetResourceName())
	require.Equal(t, "nvidia-gpu.sock", back.target)
}
