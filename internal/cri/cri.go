// Package cri stops a container through the runtime's CRI socket. NRI's own eviction does nothing in containerd.
package cri

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Kill ends a container if it is running, and reports whether it was.
//
// It gives no grace period. A container that left with status 0 would count as
// done, and an init container or a Job's would not be run again.
func Kill(ctx context.Context, socket, id string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return false, err
	}
	defer conn.Close()
	client := runtimeapi.NewRuntimeServiceClient(conn)
	status, err := client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err != nil || status.GetStatus().GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return false, err
	}
	_, err = client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id})
	return err == nil, err
}
