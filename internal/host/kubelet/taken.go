package kubelet

import (
	"context"
	"errors"
	"strconv"
	"strings"

	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// Taken returns what the records show to be given out, with the rule that each holder came under.
// The record of device plugins keeps a pod that has ended until the next one arrives, so isLive picks the pods by UID.
func (r *Records) Taken(isLive func(podUID string) bool) ([]rules.Offer, error) {
	devices, devicesErr := r.devices.load()
	claims, claimsErr := r.claims.load()
	var taken []rules.Offer
	for uid, entries := range devices {
		if !isLive(uid) {
			continue
		}
		for _, entry := range entries {
			for _, ids := range entry.DeviceIDs {
				taken = append(taken, takenByLimit(entry.ResourceName, ids)...)
			}
		}
	}
	// The kubelet removes a claim from its record once no pod needs it.
	for _, ofPod := range claims {
		for _, claim := range ofPod {
			for _, device := range claim.Devices {
				taken = append(taken, takenByClaim(device))
			}
		}
	}
	return taken, errors.Join(devicesErr, claimsErr)
}

// TakenNow asks the kubelet itself. It knows a pod from the moment of its admission, but has no init containers.
// It knows our device of a claim at once, too. The record gets that only when every other driver has prepared the pod's claims.
func (r *Records) TakenNow(ctx context.Context) ([]rules.Offer, error) {
	pods, err := r.listPods(ctx)
	var taken []rules.Offer
	for _, pod := range pods {
		for _, ctr := range pod.GetContainers() {
			for _, devices := range ctr.GetDevices() {
				taken = append(taken, takenByLimit(devices.GetResourceName(), devices.GetDeviceIds())...)
			}
			for _, claim := range ctr.GetDynamicResources() {
				for _, device := range claim.GetClaimResources() {
					if device.GetDriverName() == names.OurDRADriver {
						taken = append(taken, takenByClaim(device.GetDeviceName()))
					}
				}
			}
		}
	}
	return taken, err
}

func takenByClaim(device string) rules.Offer {
	uuid, share := names.ParseClaimDevice(device)
	return rules.TakenUnder(uuid, rules.Claim, "", share)
}

func takenByLimit(resource string, ids []string) (taken []rules.Offer) {
	for _, id := range ids {
		taken = append(taken, TakenAs(resource, id))
	}
	return taken
}

// TakenAs returns the least offer that has this device ID of NVIDIA's plugin or of ours.
func TakenAs(resource, id string) rules.Offer {
	uuid, number, _ := strings.Cut(id, replicaSeparator)
	share, err := strconv.Atoi(number)
	if err != nil {
		share = names.Unshared
	}
	return rules.TakenUnder(uuid, rules.Limit, resource, share)
}

// areGPUs goes by the IDs too, because a rule can give GPUs any resource name.
func areGPUs(devices *podresources.ContainerDevices) bool {
	ids := devices.GetDeviceIds()
	hasUUIDs := len(ids) > 0 && (strings.HasPrefix(ids[0], "GPU-") || strings.HasPrefix(ids[0], "MIG-"))
	return hasUUIDs || names.IsGPUResource(devices.GetResourceName())
}
