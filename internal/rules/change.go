package rules

import (
	"slices"
	"time"
)

// SettleFor is how long a GPU stays withdrawn before a look at its holders counts. A pod that the kubelet was
// admitting is in its records by then, and an instance that was ending has given up its registration.
const SettleFor = 4 * time.Second

// Change is one GPU between what is in service and what the rules want.
//
// No change takes a GPU from a pod, or gives a held GPU to a second one. So a GPU that is seen to be free is
// withdrawn, and only if it is still free after SettleFor does it change.
type Change struct {
	GPU GPU
	// Last is the GPU's assignment so far. It is the zero value if nothing is known to have offered the GPU.
	Last Assignment
	// Wanted is the result of Assign, with ChangesMIG filled in.
	Wanted Assignment
	Holds  Holds
	// Stalled keeps the GPU from being withdrawn, as while NVML has not described it.
	Stalled bool
}

// TakeOver returns an assignment of another process as ours. What that process had withdrawn must settle again.
func (a Assignment) TakeOver(now time.Time) Assignment {
	a.withdrawnAt = now
	if a.Phase == Changing {
		a.Phase = Withdrawn
	}
	return a
}

// Suspend returns the assignment of a GPU that does not work. Its change starts anew when it does, and until then its fault must show.
func (a Assignment) Suspend() Assignment {
	if a.Phase == Withdrawn || a.Phase == Changing {
		a.Phase = Pending
	}
	if a.Phase == Pending {
		a.Holders = nil
		a.HoldersError = ""
	}
	return a
}

// Next returns the GPU's new assignment.
func (c Change) Next(now time.Time) Assignment {
	next := c.Wanted
	next.withdrawnAt = c.Last.withdrawnAt
	if c.Wanted.Settings.Offer == None && !c.isReleased() {
		return c.release(next, now)
	}
	if c.appliesAtOnce() {
		return next
	}

	holders := c.holders()
	wasWithdrawn := c.Last.Phase == Withdrawn || c.Last.Phase == Changing
	isFree := c.Holds.Complete && len(holders) == 0
	staysFree := wasWithdrawn && isFree && c.hasSettled()
	if staysFree && !c.Wanted.ChangesMIG {
		return next
	}

	next.Offers = c.oldOffers()
	// Only a complete look can tell a holder from a pod that has ended.
	mustWait := (c.Holds.Complete && !isFree) || c.Holds.Error != ""
	switch {
	case staysFree && !c.Stalled:
		next.Phase = Changing
	case mustWait:
		next.Phase = Pending
		next.Holders = holders
		next.HoldersError = c.Holds.Error
	case wasWithdrawn:
		next.Phase = Withdrawn
	case isFree && c.Last.Phase == Pending && !c.Stalled:
		next.Phase = Withdrawn
		next.withdrawnAt = now
	default:
		next.Phase = Pending
	}
	return next
}

func (c Change) hasSettled() bool { return !c.Holds.ReadAt.Before(c.Last.withdrawnAt.Add(SettleFor)) }

// appliesAtOnce reports whether the new offers only add to all that has been given out, or could be at this moment.
func (c Change) appliesAtOnce() bool {
	switch {
	case c.Wanted.ChangesMIG:
		return false
	case c.Wanted.Settings.Offer == "" || c.Wanted.Settings.Offer == None:
		// We give out nothing.
		return true
	default:
		return includeAll(c.Wanted.Offers, c.Holds.takenOf(c.GPU)) && includeAll(c.Wanted.Offers, c.lastOffers())
	}
}

// holders returns those who stand in the way. A container that has the GPU without an allocation loses nothing by a new name or new shares.
func (c Change) holders() []string {
	isTaken := len(c.Holds.takenOf(c.GPU)) > 0
	if !isTaken && !c.Wanted.ChangesMIG {
		return nil
	}
	holders := c.Holds.holdersOf(c.GPU)
	if isTaken && len(holders) == 0 {
		return []string{"a pod that is starting or ending"}
	}
	return holders
}

// lastOffers leaves out the offers of devices that the GPU no longer has.
func (c Change) lastOffers() []Offer {
	uuids := c.GPU.uuids()
	return slices.DeleteFunc(slices.Clone(c.Last.Offers), func(offer Offer) bool { return !slices.Contains(uuids, offer.UUID) })
}

// oldOffers returns the rule that the holders came under. Where no process has left word of it, the kubelet's records show enough.
func (c Change) oldOffers() []Offer {
	last := c.lastOffers()
	taken := c.Holds.takenOf(c.GPU)
	if !c.Holds.Complete || includeAll(last, taken) {
		return last
	}
	var offers []Offer
	for _, held := range taken {
		i := slices.IndexFunc(offers, func(offer Offer) bool { return offer.UUID == held.UUID })
		if i < 0 {
			offers = append(offers, held)
		} else if held.Includes(offers[i]) {
			offers[i] = held
		}
	}
	// Another program can have given one device out under two rules. Neither is safe then.
	if !includeAll(offers, taken) {
		return nil
	}
	return offers
}

// isReleased reports whether a GPU that is not to be offered has no pod that could still need it.
func (c Change) isReleased() bool {
	isTaken := len(c.Holds.takenOf(c.GPU)) > 0
	switch {
	case c.Last.Phase == Releasing:
		return c.Holds.Complete && c.hasSettled() && !isTaken
	case c.Last.Settings.Offer == None:
		return true
	default:
		return len(c.Last.Offers) == 0 && !isTaken
	}
}

// release ends the offers at once. The GPU stays in the spec, because a holder's container may have to start again.
func (c Change) release(next Assignment, now time.Time) Assignment {
	next.Phase = Releasing
	if c.Last.Phase != Releasing {
		next.withdrawnAt = now
	}
	if c.Holds.Complete && len(c.Holds.takenOf(c.GPU)) > 0 {
		next.Holders = c.holders()
	}
	return next
}
