package rules

import (
	"cmp"
	"slices"
	"strings"
)

// The names that NVIDIA's device plugin gives to resources.
const (
	GPUResource = "nvidia.com/gpu"
	MIGPrefix   = "nvidia.com/mig-"
)

// Offer says how pods get one device: a whole GPU, or a MIG device.
type Offer struct {
	UUID string `json:"uuid"`
	// By is Limit or Claim.
	By Allocator `json:"by"`
	// Resource is empty for a claim.
	Resource string `json:"resource,omitempty"`
	// Shares is 0 for a device that is not shared, and else at least 2.
	Shares int `json:"shares,omitempty"`
}

// Assign returns what the rules make of a GPU as it is now, if nobody holds it.
func (set Set) Assign(gpu GPU) Assignment {
	settings, sources := set.For(gpu)
	a := Assignment{GPU: gpu.UUID, Settings: settings, Sources: sources}
	if settings.Offer != Limit && settings.Offer != Claim {
		return a
	}
	for _, offer := range set.defaultOffers(gpu, settings) {
		a.Offers = append(a.Offers, set.share(offer, settings, sources))
	}
	return a
}

// defaultOffers lists a GPU, or its MIG devices in its place, under the names that NVIDIA's device plugin would give them.
func (set Set) defaultOffers(gpu GPU, settings Settings) []Offer {
	configOffersMIG := set.MIGStrategy == "single" || set.MIGStrategy == "mixed"
	offersMIG := configOffersMIG || settings.MIG != nil || settings.Offer == Claim
	if !gpu.MIGMode || !offersMIG {
		return []Offer{{UUID: gpu.UUID, By: settings.Offer, Resource: GPUResource}}
	}
	var offers []Offer
	for _, mig := range gpu.MIG {
		switch {
		case set.MIGStrategy == "single":
			offers = append(offers, Offer{UUID: mig.UUID, By: settings.Offer, Resource: GPUResource})
		case mig.Profile != "":
			offers = append(offers, Offer{UUID: mig.UUID, By: settings.Offer, Resource: MIGResource(mig.Profile)})
		}
	}
	return offers
}

// MIGResource replaces the plus of a profile such as 1g.5gb+me, which a resource's name must not have.
func MIGResource(profile string) string { return MIGPrefix + strings.ReplaceAll(profile, "+", ".") }

// share gives a default offer its shares and its name. The device plugin's config comes last, and is noted in sources if it counts.
func (set Set) share(offer Offer, settings Settings, sources Sources) Offer {
	shares := settings.Shares
	i := slices.IndexFunc(set.Rules, func(rule Rule) bool { return rule.ForResource == offer.Resource })
	if shares == 0 && i >= 0 && offer.By == Limit {
		shares = set.Rules[i].Shares
		sources["shares"] = set.Rules[i].Source
		if set.Rules[i].Rename {
			offer.Resource += ".shared"
		}
	}
	if shares > 1 {
		offer.Shares = shares
	}
	offer.Resource = cmp.Or(settings.Resource, offer.Resource)
	if offer.By == Claim {
		offer.Resource = ""
	}
	return offer
}

// HasProfiles reports whether a GPU is cut as a list of profiles says, in whatever order.
func (gpu GPU) HasProfiles(profiles []string) bool {
	var present []string
	for _, mig := range gpu.MIG {
		present = append(present, mig.Profile)
	}
	slices.Sort(present)
	return gpu.MIGMode == (len(profiles) > 0) && slices.Equal(present, slices.Sorted(slices.Values(profiles)))
}
