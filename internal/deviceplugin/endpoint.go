package deviceplugin

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/cdi"
)

const (
	socketPrefix   = "nri-gpu-"
	kubeletSocket  = "kubelet.sock"
	registerWithin = 15 * time.Second
)

// endpoint is one registration of one resource. It is never used for a second.
type endpoint struct {
	pluginapi.UnimplementedDevicePluginServer
	plugin   *Plugin
	resource string
	server   *grpc.Server
	// watched gets a value once the kubelet has our list, and ended one when it has hung up.
	watched, ended chan struct{}
}

// newSocketName is new each time: Kubernetes 1.37 refuses a path that it believes to be connected.
func newSocketName() string { return socketPrefix + strings.ToLower(rand.Text()[:10]) + ".sock" }

// open serves a resource, and registers it.
func (p *Plugin) open(ctx context.Context, resource string) (*endpoint, error) {
	name := newSocketName()
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", filepath.Join(p.Dir, name))
	if err != nil {
		return nil, err
	}
	e := &endpoint{plugin: p, resource: resource, server: grpc.NewServer(), watched: make(chan struct{}, 1), ended: make(chan struct{}, 1)}
	pluginapi.RegisterDevicePluginServer(e.server, e)
	go func() { _ = e.server.Serve(listener) }()
	ctx, cancel := context.WithTimeout(ctx, registerWithin)
	defer cancel()
	err = p.register(ctx, resource, name)
	if err == nil {
		select {
		case <-e.watched:
			return e, nil
		case <-time.After(time.Second):
			err = fmt.Errorf("the kubelet did not ask for the devices of %s", resource)
		}
	}
	e.server.Stop()
	_ = listener.Close()
	return nil, err
}

func (p *Plugin) register(ctx context.Context, resource, socketName string) error {
	conn, err := grpc.NewClient("unix://"+filepath.Join(p.Dir, kubeletSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = pluginapi.NewRegistrationClient(conn).Register(ctx, &pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: socketName, ResourceName: resource})
	if err != nil {
		return fmt.Errorf("register %s with the kubelet: %w", resource, err)
	}
	return nil
}

func notify(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (*endpoint) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: true}, nil
}

func (e *endpoint) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	defer notify(e.plugin.wake)
	defer notify(e.ended)
	var sent *pluginapi.ListAndWatchResponse
	for {
		o := e.plugin.offer.Load()
		list := &pluginapi.ListAndWatchResponse{Devices: o.resources[e.resource]}
		if sent == nil || !proto.Equal(list, sent) {
			if err := stream.Send(list); err != nil {
				return err
			}
			sent = list
			notify(e.watched)
		}
		select {
		case <-o.replaced:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// GetPreferredAllocation never fails, because the kubelet would fail the pod for good.
func (e *endpoint) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	reply := &pluginapi.PreferredAllocationResponse{}
	o := e.plugin.offer.Load()
	for _, r := range request.GetContainerRequests() {
		ids := o.prefer(e.plugin.config, e.resource, r.GetAvailableDeviceIDs(), r.GetMustIncludeDeviceIDs(), int(r.GetAllocationSize()))
		reply.ContainerResponses = append(reply.ContainerResponses, &pluginapi.ContainerPreferredAllocationResponse{DeviceIDs: ids})
	}
	return reply, nil
}

// Allocate does not look at a device's health, because an error would fail the pod for good too. One that has failed is not in the spec, so its container waits.
func (e *endpoint) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	reply := &pluginapi.AllocateResponse{}
	c := e.plugin.config
	o := e.plugin.offer.Load()
	for _, r := range request.GetContainerRequests() {
		ids := r.GetDevicesIds()
		severalReplicas := len(ids) > 1 && slices.ContainsFunc(ids, isReplica)
		if severalReplicas && c.OnlyOne {
			return nil, fmt.Errorf("nri-gpu: %s is shared by time-slicing, and failRequestsGreaterThanOne allows a container 1, not %d", e.resource, len(ids))
		}
		var uuids []string
		for _, id := range ids {
			if err := o.checkGiven(e.resource, id); err != nil {
				return nil, err
			}
			uuids = append(uuids, uuidOf(id))
		}
		uuids = slices.Compact(slices.Sorted(slices.Values(uuids)))
		// These names are the promise of this and every later release: the kubelet replays a reply at each restart of its container.
		response := &pluginapi.ContainerAllocateResponse{Envs: uuidVariables(e.resource, uuids)}
		for _, name := range slices.Concat(uuids, o.extras) {
			response.CdiDevices = append(response.CdiDevices, &pluginapi.CDIDevice{Name: cdi.Kind + "=" + name})
		}
		for _, name := range c.Extras {
			response.Envs["NVIDIA_"+strings.ToUpper(name)] = "enabled"
		}
		reply.ContainerResponses = append(reply.ContainerResponses, response)
		e.plugin.OnAllocate(e.resource, uuids)
	}
	return reply, nil
}
