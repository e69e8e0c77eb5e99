package dra

import (
	"time"

	healthapi "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"

	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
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

// healthOf goes by the offers, which stay while a card or the whole driver is gone. It has no device while the daemon is down, and the kubelet then calls each unknown.
func (d *Driver) healthOf(s *published.Snapshot) *healthapi.NodeWatchResourcesResponse {
	response := &healthapi.NodeWatchResourcesResponse{}
	if s == nil || !d.config.RunDir.HasInstance() {
		return response
	}
	for _, assignment := range s.Assignments {
		for _, offer := range assignment.Offers {
			if offer.By == rules.Claim {
				response.Devices = append(response.Devices, d.healthOfOffer(s, offer)...)
			}
		}
	}
	return response
}

func (d *Driver) healthOfOffer(s *published.Snapshot, offer rules.Offer) (all []*healthapi.DeviceHealth) {
	fault := "the driver no longer lists it"
	if p, found := findPart(s, offer.UUID); found {
		fault = p.fault(s)
	}
	status := healthapi.HealthStatus_HEALTHY
	if fault != "" {
		status = healthapi.HealthStatus_UNHEALTHY
	}
	for _, share := range sharesOf(offer) {
		all = append(all, &healthapi.DeviceHealth{
			Device:          &healthapi.DeviceIdentifier{PoolName: d.config.Node, DeviceName: names.ClaimDevice(offer.UUID, share)},
			Health:          status,
			LastUpdatedTime: time.Now().Unix(),
			Message:         fault,
		})
	}
	return all
}
