package kubelet

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// Claim is a DRA claim that the kubelet has prepared.
type Claim struct {
	// Name is the name of the ResourceClaim object.
	Name       string
	CDIDevices []string
	// Devices holds the devices that it has from the built-in DRA driver, as names.ClaimDevice names them.
	Devices []string
}

// UUIDs returns the GPUs and MIG devices that the claim has from the built-in DRA driver.
func (c Claim) UUIDs() []string {
	var uuids []string
	for _, device := range c.Devices {
		uuid, _ := names.ParseClaimDevice(device)
		uuids = append(uuids, uuid)
	}
	return slices.Compact(slices.Sorted(slices.Values(uuids)))
}

// OthersCDIDevices returns the CDI names that other drivers have given.
func (c Claim) OthersCDIDevices() []string {
	uuids := c.UUIDs()
	return slices.DeleteFunc(slices.Clone(c.CDIDevices), func(name string) bool {
		return slices.Contains(uuids, strings.TrimPrefix(name, names.OurKind+"="))
	})
}

type claimEntry struct {
	ClaimName string
	PodUIDs   map[string]struct{}
	// Kubernetes has DriverState from 1.31, and CDIDevices before that.
	DriverState present[map[string]struct {
		Devices []struct {
			DeviceName   string
			CDIDeviceIDs []string
		}
	}]
	CDIDevices present[map[string][]string]
}

func parseClaims(data []byte) (map[string][]Claim, error) {
	// From Kubernetes 1.32 the list is in a JSON document inside the string Data.
	var outer struct {
		Data    string
		Version string
		Entries []claimEntry
	}
	if err := json.Unmarshal(data, &outer); err != nil {
		return nil, err
	}
	entries := outer.Entries
	if outer.Version != "v1" {
		var inner struct {
			APIVersion         string
			ClaimInfoStateList []claimEntry
		}
		if json.Unmarshal([]byte(outer.Data), &inner) != nil || inner.APIVersion != "checkpoint.dra.kubelet.k8s.io/v1" {
			return nil, errUnknownShape
		}
		entries = inner.ClaimInfoStateList
	}
	pods := map[string][]Claim{}
	for _, entry := range entries {
		listsDevices := entry.DriverState.found || entry.CDIDevices.found
		if entry.ClaimName == "" || !listsDevices {
			return nil, errUnknownShape
		}
		claim := Claim{Name: entry.ClaimName}
		for _, driver := range entry.DriverState.value {
			for _, device := range driver.Devices {
				claim.CDIDevices = append(claim.CDIDevices, device.CDIDeviceIDs...)
			}
		}
		for _, cdiNames := range entry.CDIDevices.value {
			claim.CDIDevices = append(claim.CDIDevices, cdiNames...)
		}
		for _, device := range entry.DriverState.value[names.OurDRADriver].Devices {
			claim.Devices = append(claim.Devices, device.DeviceName)
		}
		// A kubelet that prepares a claim again after its restart lists each device twice.
		claim.Devices = slices.Compact(slices.Sorted(slices.Values(claim.Devices)))
		slices.Sort(claim.CDIDevices)
		for uid := range entry.PodUIDs {
			pods[uid] = append(pods[uid], claim)
		}
	}
	return pods, nil
}

// Claims returns a pod's claims. The kubelet does not record which container uses which.
func (r *Records) Claims(podUID string) ([]Claim, error) {
	pods, err := r.claims.load()
	return pods[podUID], err
}

// ClaimedDevices returns each device of the built-in DRA driver that a prepared claim has, once.
func (r *Records) ClaimedDevices() ([]string, error) {
	pods, err := r.claims.load()
	var devices []string
	for _, claims := range pods {
		for _, claim := range claims {
			devices = append(devices, claim.Devices...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(devices))), err
}

// ClaimingPods returns the UIDs of the pods that have such a device.
func (r *Records) ClaimingPods() ([]string, error) {
	pods, err := r.claims.load()
	var uids []string
	for uid, claims := range pods {
		if slices.ContainsFunc(claims, func(c Claim) bool { return len(c.Devices) > 0 }) {
			uids = append(uids, uid)
		}
	}
	return uids, err
}

// HasNVIDIAsClaims reports whether a pod has a GPU of NVIDIA's DRA driver, which it keeps while that driver is down.
func (r *Records) HasNVIDIAsClaims() bool {
	pods, _ := r.claims.load()
	for _, claims := range pods {
		if slices.ContainsFunc(claims, func(c Claim) bool { return slices.ContainsFunc(c.CDIDevices, names.IsClaimDevice) }) {
			return true
		}
	}
	return false
}

// HasOurDRADriver reports whether an instance of the built-in DRA driver listens where the kubelet of this folder looks.
func HasOurDRADriver(host hostfs.Root, dir string) bool {
	registry, err := host.Local(path.Join(dir, "plugins_registry"))
	return err == nil && len(listening(registry, names.OurDRADriver)) > 0
}

// GeneratedPrefix returns how the name of a claim starts that Kubernetes
// generates for an entry of a pod's spec.resourceClaims. If the two names are
// too long it shortens both, and entries that differ can then share a prefix.
func GeneratedPrefix(pod, entry string) (prefix string, shortened bool) {
	const maxPrefix = 57
	prefix = pod + "-" + entry + "-"
	if len(prefix) <= maxPrefix {
		return prefix, false
	}
	return pod[:len(pod)*maxPrefix/len(prefix)] + "-" + entry[:len(entry)*maxPrefix/len(prefix)], true
}

// HasGeneratedName reports whether the claim's name is the prefix and a random suffix.
func (c Claim) HasGeneratedName(prefix string) bool {
	const randomSuffix = 5
	suffix, ok := strings.CutPrefix(c.Name, prefix)
	return ok && len(suffix) == randomSuffix && !strings.Contains(suffix, "-")
}
