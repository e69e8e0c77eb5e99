package dra

import (
	"time"

	healthapi "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"

	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
)

// healthEvery is within the 30 s after which the kubelet takes a device's health to be unknown.
const healthEvery = 20 * time.Second

// NodeWatchResources tells the kubelet the health of each device, for the status of the pods that hold it.
func (d *Driver) NodeWatchResources(_ *healthapi.NodeWatchResourcesRequest, stream healthapi.DRAResourceHealth_NodeWatchResourcesServer) error {
	for {
		s, changed := d.config.Files.Snapshot.Watch()
		if err := stream.Send(d.healthOf(s)); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-idle.After(healthEvery):
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (d *Driver) healthOf(s *published.Snapshot) *healthapi.NodeWatchResourcesResponse {
	response := &healthapi.NodeWatchResourcesResponse{}
	for _, device := range offeredDevices(s) {
		health := &healthapi.DeviceHealth{
			Device:          &healthapi.DeviceIdentifier{PoolName: d.config.Node, DeviceName: device.name()},
			Health:          healthapi.HealthStatus_HEALTHY,
			LastUpdatedTime: time.Now().Unix(),
			Message:         device.fault(s),
		}
		if health.Message != "" {
			health.Health = healthapi.HealthStatus_UNHEALTHY
		}
		response.Devices = append(response.Devices, health)
	}
	return response
}
