package rules

import (
	"slices"
	"time"
)

// Holds is who held the node's GPUs at one moment.
type Holds struct {
	// Taken has an entry for each device or share that the kubelet has given out. See TakenUnder.
	Taken []Offer
	// Holders names the containers that have a GPU or a MIG device in any way, by its UUID. It leaves out those that only manage GPUs.
	Holders map[string][]string
	// Complete is set if both lists have all that is held, and nothing else. Only then can they show that a GPU is free.
	Complete bool
	// Error says why a look that should have been complete is not.
	Error string
	// ReadAt is when the look began.
	ReadAt time.Time
}

// Then returns what is known after another look. Only a complete one can show that something is no longer taken.
func (h Holds) Then(look Holds) Holds {
	// A look that began before a handover can lack what the last owner gave out.
	if look.ReadAt.Before(h.ReadAt) {
		return h
	}
	if look.Complete {
		return look
	}
	taken := slices.Clone(h.Taken)
	for _, offer := range look.Taken {
		if !slices.Contains(taken, offer) {
			taken = append(taken, offer)
		}
	}
	look.Taken = taken
	return look
}

// TakenUnder returns the least offer under which a pod can have got this share of a device. A negative share is the whole device.
func TakenUnder(uuid string, by Allocator, resource string, share int) Offer {
	offer := Offer{UUID: uuid, By: by, Resource: resource}
	if share >= 0 {
		offer.Shares = max(2, share+1)
	}
	return offer
}

// Includes reports whether all that the other offer can give out is a part of this one, under the same name.
func (o Offer) Includes(other Offer) bool {
	isSameDevice := o.UUID == other.UUID && o.By == other.By && o.Resource == other.Resource
	bothOrNeitherShared := (o.Shares > 0) == (other.Shares > 0)
	return isSameDevice && bothOrNeitherShared && o.Shares >= other.Shares
}

// includeAll reports whether each of the others is a part of one of the offers.
func includeAll(offers, others []Offer) bool {
	for _, other := range others {
		if !slices.ContainsFunc(offers, func(offer Offer) bool { return offer.Includes(other) }) {
			return false
		}
	}
	return true
}

// Gives reports whether the kubelet may give this out now.
func (a Assignment) Gives(taken Offer) bool { return a.Open() && includeAll(a.Offers, []Offer{taken}) }

func (gpu GPU) uuids() []string {
	uuids := []string{gpu.UUID}
	for _, mig := range gpu.MIG {
		uuids = append(uuids, mig.UUID)
	}
	return uuids
}

// takenOf returns what is taken of a GPU and of its MIG devices.
func (h Holds) takenOf(gpu GPU) []Offer {
	uuids := gpu.uuids()
	return slices.DeleteFunc(slices.Clone(h.Taken), func(taken Offer) bool { return !slices.Contains(uuids, taken.UUID) })
}

func (h Holds) holdersOf(gpu GPU) []string {
	var holders []string
	for _, uuid := range gpu.uuids() {
		holders = append(holders, h.Holders[uuid]...)
	}
	slices.Sort(holders)
	return slices.Compact(holders)
}
