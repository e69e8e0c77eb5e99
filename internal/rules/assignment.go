package rules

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
	// Holders names those for whom a pending change waits.
	Holders []string `json:"holders,omitempty"`
}

// Open reports whether an allocator may give out the offers.
func (a Assignment) Open() bool { return a.Phase == Applied || a.Phase == Pending }

// Check is what NVML says of a GPU's rules. Each reason is a clause that can follow a colon.
type Check struct {
	// MIGImpossible says why the GPU can never have the profiles, and names those that it has.
	MIGImpossible string `json:"migImpossible,omitempty"`
	// MIGModePending is set while the GPU's next reset would change its MIG mode.
	MIGModePending bool `json:"migModePending,omitempty"`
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
