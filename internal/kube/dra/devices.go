package dra

import (
	"cmp"
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// part is a whole GPU, or one of its MIG devices.
type part struct {
	uuid string
	gpu  discovery.GPU
	// mig is nil for a whole GPU.
	mig *discovery.MIGDevice
}

func findPart(s *published.Snapshot, uuid string) (p part, found bool) {
	for _, gpu := range s.GPUs {
		if gpu.UUID == uuid {
			return part{uuid: uuid, gpu: gpu}, true
		}
		for _, mig := range gpu.MIG {
			if mig.UUID == uuid {
				return part{uuid: uuid, gpu: gpu, mig: &mig}, true
			}
		}
	}
	return part{}, false
}

func (p part) String() string {
	if p.mig != nil {
		return p.uuid + " of " + p.gpu.String()
	}
	return p.gpu.String()
}

// fault says why containerd would refuse the part's CDI name, or is empty.
func (p part) fault(s *published.Snapshot) string {
	switch {
	case p.gpu.State() != discovery.Healthy:
		return p.gpu.Fault
	case !s.Usable():
		return s.Findings.Blocker().String()
	case !s.InSpec(p.uuid):
		return "the CDI spec lacks it"
	}
	return ""
}

// device is what one claim can have: a part, or one share of it.
type device struct {
	part
	share int
}

func (d device) name() string { return names.ClaimDevice(d.uuid, d.share) }

// sharesOf returns the numbers of an offer's shares.
func sharesOf(offer rules.Offer) []int {
	if offer.Shares == 0 {
		return []int{names.Unshared}
	}
	var shares []int
	for share := range offer.Shares {
		shares = append(shares, share)
	}
	return shares
}

// offeredDevices returns what the daemon offers to claims, healthy or not. s may be nil.
//
// The scheduler takes the first device that is free. So each part's first share comes before any second one, which spreads the claims.
func offeredDevices(s *published.Snapshot) []device {
	if s == nil {
		return nil
	}
	var devices []device
	for _, assignment := range s.Assignments {
		for _, offer := range assignment.Offers {
			p, found := findPart(s, offer.UUID)
			if !found || !assignment.Open() || offer.By != rules.Claim {
				continue
			}
			for _, share := range sharesOf(offer) {
				devices = append(devices, device{part: p, share: share})
			}
		}
	}
	slices.SortStableFunc(devices, func(a, b device) int { return cmp.Compare(a.share, b.share) })
	return devices
}
