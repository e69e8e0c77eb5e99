package reconcile

import (
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// Event is something that has happened. These are all of them.
type Event interface{ isEvent() }

// Timer says that Actions.WakeAt has come.
type Timer struct{}

// PassEnded brings the result of the pass that Actions.Pass started.
type PassEnded struct {
	Snapshot *snapshot.Snapshot
	// Fingerprint is the host's from before the pass, so that a change during the pass is not lost.
	Fingerprint string
	// ReusedAnswer is set if NVML was not asked, because the answer in Pass.Previous still held.
	ReusedAnswer bool
	// MIGFailures holds, by UUID, each GPU of Pass.ChangeMIG that has not got its profiles.
	MIGFailures map[string]rules.Failure
}

// HostPolled is what a cheap look at the host has found.
type HostPolled struct {
	// DriverVersion is that of the loaded module, or empty.
	DriverVersion string
	// Fingerprint changes whenever a pass could have another result.
	Fingerprint string
}

// FilesDamaged says that the state folder is no longer as the last pass left it.
type FilesDamaged struct{}

// XidLogged is an error of a GPU in the kernel's log.
type XidLogged struct {
	BusID string
	Xid   kernel.Xid
}

// XidsLost says that the kernel overwrote lines of its log before we had read them.
type XidsLost struct{}

// OwnerChanged says that this instance has become the owner of the node, or has ceased to be.
type OwnerChanged struct {
	Owner bool
	// Handover is nil if the instance does not hold the lock.
	Handover *Handover
}

// HoldsRead is a look at who holds the GPUs.
type HoldsRead struct{ Holds rules.Holds }

// ResetBegan says that `nri-gpu reset` wants a GPU withdrawn.
type ResetBegan struct{ BusID string }

// ResetEnded says that the command has ended, in whatever way. Done is set if it has reset the GPU.
type ResetEnded struct{ Done bool }

func (Timer) isEvent()        {}
func (PassEnded) isEvent()    {}
func (HostPolled) isEvent()   {}
func (FilesDamaged) isEvent() {}
func (XidLogged) isEvent()    {}
func (XidsLost) isEvent()     {}
func (OwnerChanged) isEvent() {}
func (HoldsRead) isEvent()    {}
func (ResetBegan) isEvent()   {}
func (ResetEnded) isEvent()   {}
