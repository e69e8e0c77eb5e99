package discovery

// State says whether a GPU may be given to a container.
type State string

// The states. Only a healthy GPU is given to a workload.
const (
	Healthy State = "healthy"
	// Joining is a GPU that waits for its NVLink fabric, and will become healthy by itself.
	Joining State = "joining"
	Failed  State = "failed"
	// Withheld is a GPU that the settings keep from pods.
	Withheld State = "withheld"
)

// State returns the GPU's state. Its Fault is the reason for any state but Healthy.
//
// The state is stored in the fields Fault, Excluded, FabricPending and FabricFailed, because other
// programs and releases read and write those. Only this file knows how they go together.
func (g GPU) State() State {
	switch {
	case g.Excluded:
		return Withheld
	case g.Fault == "":
		return Healthy
	case g.FabricPending && !g.FabricFailed:
		return Joining
	default:
		return Failed
	}
}

// SetState puts the GPU in a state. Every state but Healthy needs a reason.
func (g *GPU) SetState(state State, reason string) {
	g.Fault = reason
	g.Excluded = state == Withheld
	g.FabricPending = state == Joining
	g.FabricFailed = false
}

// HasFault reports whether the GPU has failed, or has yet to join its fabric.
func (g GPU) HasFault() bool { return g.State() == Failed || g.State() == Joining }

// OutsideFabric reports whether the GPU answers, and its only fault is that it has not joined its fabric, or could not.
func (g GPU) OutsideFabric() bool { return g.FabricPending }

// failToJoin marks a GPU that has tried to join its fabric, so that waiting will not help.
func (g *GPU) failToJoin(reason string) {
	g.SetState(Failed, reason)
	g.FabricPending = true
	g.FabricFailed = true
}
