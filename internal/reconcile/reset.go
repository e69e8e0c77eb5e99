package reconcile

import "time"

// ResetWithin is how long passes wait for a reset. Its GPU stays withdrawn for as long as it takes.
const ResetWithin = 5 * time.Minute

// reset follows `nri-gpu reset`. Its zero value is no reset.
//
// A pass opens every GPU, and the driver resets none that is open. So the GPU is withdrawn only once no pass runs,
// which is the command's sign to go on, and no pass starts until the command has ended.
type reset struct {
	busID string
	phase resetPhase
	// passesWaitUntil is the zero time once the command has ended.
	passesWaitUntil time.Time
}

type resetPhase int

const (
	// resetAsked waits for the pass that is running.
	resetAsked resetPhase = iota + 1
	resetRunning
	// resetOver waits for a pass to start, and resetChecking for the result of that pass.
	resetOver
	resetChecking
)

// withdrawn returns the address of the GPU that the reset keeps from pods, or "".
func (r reset) withdrawn() string {
	if r.phase < resetRunning {
		return ""
	}
	return r.busID
}

// advance moves on from one phase, and leaves any other as it is.
func (r *reset) advance(from, to resetPhase) {
	if r.phase == from {
		r.phase = to
	}
}

func (s *State) endReset(event ResetEnded, now time.Time) {
	if s.reset.withdrawn() == "" {
		// The command gave up before it had the GPU.
		s.reset = reset{}
		return
	}
	if event.Done {
		s.Xids = s.Xids.AfterReset(s.reset.busID)
		// The reset may be what a change of MIG mode was waiting for.
		s.rules.failures = nil
	}
	s.reset = reset{busID: s.reset.busID, phase: resetOver}
	s.mustAskNVML = true
	s.passBy(now)
}
