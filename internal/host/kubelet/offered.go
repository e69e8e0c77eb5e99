package kubelet

import (
	"context"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

// Offered returns the IDs of the healthy devices that the kubelet has from device plugins, by resource, for GPUs and MIG devices.
// Network cards and the cards of virtual machines go by nvidia.com too, and are left out.
func Offered(ctx context.Context, host hostfs.Root, dir string) (map[string][]string, error) {
	socket, err := host.Local(path.Join(dir, "pod-resources/kubelet.sock"))
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxRecordSize)))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	reply, err := podresources.NewPodResourcesListerClient(conn).GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
	offered := map[string][]string{}
	for _, devices := range reply.GetDevices() {
		if name := devices.GetResourceName(); strings.HasPrefix(name, "nvidia.com/gpu") || strings.HasPrefix(name, "nvidia.com/mig-") {
			offered[name] = append(offered[name], devices.GetDeviceIds()...)
		}
	}
	return offered, err
}
