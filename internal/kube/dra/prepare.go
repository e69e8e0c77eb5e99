package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// The ends of a refusal. The scheduler never changes an allocation, so a device that will not return takes a new one.
const (
	tryAgain      = "The kubelet will try again"
	allocateAgain = "To get another device, delete the claim's pods and create them again"
)

var errNotKnownYet = errors.New("this node's GPUs are not known yet. " + tryAgain)

// PrepareResourceClaims names the CDI devices of each claim, or says why it must not start.
func (d *Driver) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	// The daemon gives a withdrawn GPU to another allocator after a few seconds, so only the file itself is new enough.
	var s *published.Snapshot
	if !d.config.RunDir.Load(rundir.StatusFile, &s) {
		s = nil
	}
	blocker := d.blocker(s)
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		result := kubeletplugin.PrepareResult{Err: blocker}
		if blocker == nil {
			result.Devices, result.Err = prepare(s, d.config.Node, claim)
		}
		log := d.config.Log.WithField("claim", claim.Namespace+"/"+claim.Name)
		if result.Err != nil {
			log.WithError(result.Err).Warn("refused a claim")
			result.Err = fmt.Errorf("nri-gpu: %w", result.Err)
		} else {
			log.WithField("devices", deviceNames(result.Devices)).Info("prepared a claim")
		}
		results[claim.UID] = result
	}
	return results, nil
}

// UnprepareResourceClaims has nothing to undo.
func (*Driver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func deviceNames(devices []kubeletplugin.Device) (list []string) {
	for _, device := range devices {
		list = append(list, device.DeviceName)
	}
	return list
}

// prepare treats admin access like any other: the scheduler has let it share the device, and the rest is the same.
func prepare(s *published.Snapshot, node string, claim *resourceapi.ResourceClaim) ([]kubeletplugin.Device, error) {
	allocation := claim.Status.Allocation.Devices
	var devices []kubeletplugin.Device
	for _, result := range allocation.Results {
		if result.Driver != names.OurDRADriver {
			continue
		}
		if result.Pool != node {
			return nil, fmt.Errorf("the device %s is in the pool %s, and this node is %s. %s", result.Device, result.Pool, node, allocateAgain)
		}
		if err := checkConfig(allocation.Config, result.Request); err != nil {
			return nil, err
		}
		uuid, share := names.ParseClaimDevice(result.Device)
		if err := checkDevice(s, uuid, share, claim); err != nil {
			return nil, err
		}
		devices = append(devices, kubeletplugin.Device{
			Requests:   []string{result.Request},
			PoolName:   result.Pool,
			DeviceName: result.Device,
			// These names are the promise of every later release: the kubelet replays them at each restart of a container.
			CDIDeviceIDs: []string{names.OurKind + "=" + uuid},
		})
	}
	return devices, nil
}

// checkConfig refuses every config for us, since we know none. One for NVIDIA's driver is left over in
// a claim that has moved here, and the pod would run without the MPS or the time slice that it asks for.
func checkConfig(configs []resourceapi.DeviceAllocationConfiguration, request string) error {
	for _, config := range configs {
		namesRequest := slices.Contains(config.Requests, request) || slices.Contains(config.Requests, resourceclaim.BaseRequestRef(request))
		applies := config.Opaque != nil && (namesRequest || len(config.Requests) == 0)
		if !applies || !slices.Contains([]string{names.OurDRADriver, names.NVIDIAsDRADriver}, config.Opaque.Driver) {
			continue
		}
		source := "claim"
		if config.Source == resourceapi.AllocationConfigSourceClass {
			source = "DeviceClass"
		}
		return fmt.Errorf("the %s has an opaque config for %s that applies to the request %s, and %s takes no config. "+
			"Remove it, and create the claim and its pods again. To share a GPU, give it `shares` in a rule", source, config.Opaque.Driver, request, names.OurDRADriver)
	}
	return nil
}

// checkDevice repeats the scheduler's decision on today's snapshot. The daemon cannot see a claim
// until it is prepared, and so may have given its GPU to the device plugin since.
func checkDevice(s *published.Snapshot, uuid string, share int, claim *resourceapi.ResourceClaim) error {
	p, found := findPart(s, uuid)
	switch {
	case !found && !s.Usable():
		return fmt.Errorf("%s cannot be used: %s. %s", uuid, s.Findings.Blocker(), tryAgain)
	case len(s.Assignments) == 0:
		return errNotKnownYet
	case !found:
		return fmt.Errorf("%s is not on this node. %s, in case it returns. %s", uuid, tryAgain, allocateAgain)
	}
	if fault := p.fault(s); fault != "" {
		return fmt.Errorf("%s cannot be used: %s. %s. %s", p, fault, tryAgain, allocateAgain)
	}

	assignment, _ := s.Assignment(p.gpu.UUID)
	if assignment.Settings.Offer == rules.None {
		if isHolder(assignment, claim) {
			return nil
		}
		return fmt.Errorf("%s is no longer offered, because %s has `offer: none`. %s", p, assignment.Sources["offer"], allocateAgain)
	}
	if !assignment.Open() {
		return fmt.Errorf("%s is withdrawn while its rules change. %s", p, tryAgain)
	}
	i := slices.IndexFunc(assignment.Offers, func(offer rules.Offer) bool { return offer.UUID == uuid })
	switch {
	case i < 0:
		return fmt.Errorf("%s is no longer offered. %s", p, allocateAgain)
	case assignment.Offers[i].By != rules.Claim:
		return fmt.Errorf("%s has gone to the device plugin since the claim was allocated. %s", p, allocateAgain)
	case !slices.Contains(sharesOf(assignment.Offers[i]), share):
		return fmt.Errorf("%s has changed its shares since the claim was allocated. %s", p, allocateAgain)
	}
	return nil
}

// isHolder reports a claim that one of the GPU's holders has. A kubelet that has restarted prepares such a claim again.
func isHolder(assignment rules.Assignment, claim *resourceapi.ResourceClaim) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(pod resourceapi.ResourceClaimConsumerReference) bool {
		return slices.Contains(assignment.Holders, claim.Namespace+"/"+pod.Name)
	})
}
