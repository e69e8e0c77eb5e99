//go:build cluster

package cluster

import (
	"context"
	"net"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// scripted is a device plugin with one device and one reply. It stands for those that need more than a simulated GPU to run.
type scripted struct {
	pluginapi.UnimplementedDevicePluginServer
	id    string
	reply *pluginapi.ContainerAllocateResponse
}

func (*scripted) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (s *scripted) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: []*pluginapi.Device{{ID: s.id, Health: pluginapi.Healthy}}})
	<-stream.Context().Done()
	return err
}

func (s *scripted) Allocate(context.Context, *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{s.reply}}, nil
}

func (c *cluster) serveScripted(resource, id string, reply *pluginapi.ContainerAllocateResponse) {
	endpoint := path.Base(resource) + ".sock"
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, &scripted{id: id, reply: reply})
	listener := tools.Must(net.Listen("unix", c.Host.Path(pluginapi.DevicePluginPath+endpoint)))
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(server.Stop)
	conn := tools.Must(grpc.NewClient("unix://"+c.Host.Path(pluginapi.KubeletSocket), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	tools.Must(pluginapi.NewRegistrationClient(conn).Register(c.t.Context(), &pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: endpoint, ResourceName: resource}))
	c.awaitAllocatable(resource, 1)
}
