package rules

import "time"

// Phase says how far a GPU is on its way to what the rules want.
type Phase string

// The phases.
const (
	// Applied is a GPU whose rules are in service.
	Applied Phase = ""
	// Pending is a GPU whose change waits for its holders. The old rule is in service.
	Pending Phase = "pending"
	// Withdrawn is a GPU that was seen to be free. Nothing may give it out, so that it is still free at the next look.
	Withdrawn Phase = "withdrawn"
	// Changing is a GPU that has stayed free, and whose MIG devices are being changed.
	Changing Phase = "changing"
	// Releasing is a GPU that is no longer offered, and which its holders keep until they end.
	Releasing Phase = "releasing"
)

// Assignment is what one GPU is for at one moment. Its JSON is a part of the snapshot's.
type Assignment struct {
	// GPU is its UUID.
	GPU string `json:"gpu"`
	// Settings is what the rules want, and Sources says which rule wants each.
	Settings Settings `json:"settings,omitzero"`
	Sources  Sources  `json:"sources,omitempty"`
	// Offers is what is in service. It says nothing of health: a device may be given out only while the snapshot's spec has it.
	Offers []Offer `json:"offers,omitempty"`
	Phase  Phase   `json:"phase,omitempty"`
	// ChangesMIG is set if the GPU is not yet cut as the rules want, and can be.
	ChangesMIG bool `json:"changesMIG,omitempty"`
	// Holders names those for whom a pending change waits. HoldersError says why they are not known.
	Holders      []string `json:"holders,omitempty"`
	HoldersError string   `json:"holdersError,omitempty"`
	// Failure is why the last change of the MIG devices has failed.
	Failure *Failure `json:"failure,omitempty"`

	// withdrawnAt is when this process last closed the offers.
	withdrawnAt time.Time
}

// AwaitsHolders reports whether the GPU's next step depends on who holds it.
func (a Assignment) AwaitsHolders() bool { return a.Phase != Applied }

// Withholds reports whether no container at all may start with the GPU, be it one that needs no allocation.
func (a Assignment) Withholds() bool {
	return a.IsBeingCut() || (a.Settings.Offer == None && a.Phase != Releasing)
}

// IsBeingCut reports whether the GPU is withdrawn for a change of its MIG devices.
func (a Assignment) IsBeingCut() bool {
	return a.ChangesMIG && (a.Phase == Withdrawn || a.Phase == Changing)
}

// Open reports whether an allocator may give out the offers.
func (a Assignment) Open() bool { return a.Phase == Applied || a.Phase == Pending }

// Check is what NVML says of a GPU's rules. Each reason is a clause that can follow a colon.
type Check struct {
	// MIGImpossible says why the GPU can never have the profiles, and names those that it has.
	MIGImpossible string `json:"migImpossible,omitempty"`
	// MIGModePending is set while the GPU's next reset would change its MIG mode.
	MIGModePending bool `json:"migModePending,omitempty"`
	// MIGHalfMade is set while the GPU has a GPU instance that is no MIG device, as a crash can leave one.
	MIGHalfMade bool `json:"migHalfMade,omitempty"`
	// PowerFailure says why the power limit is not in force.
	PowerFailure string `json:"powerFailure,omitempty"`
}

// Failure says why a change of MIG devices has failed.
type Failure struct {
	// Reason is a clause that can follow a colon, and Fix is a sentence for the operator, with no full stop.
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
	// MayPass is set if another try may succeed, as when a process of the host has the GPU open.
	MayPass bool `json:"mayPass,omitempty"`
}
