package snapshot

import (
	"maps"
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// Xids holds, by PCI address, each GPU's gravest error that no answer of NVML has cleared.
// Its methods return a new map, and change none. Its JSON is xids.json.
type Xids map[string]XidRecord

// XidRecord is one GPU's error.
type XidRecord struct {
	Xid kernel.Xid
	// Gone is set once the GPU has been seen not to answer since the error.
	Gone bool
}

// LoadXids returns what earlier instances have seen since boot.
func LoadXids(dir rundir.Dir) Xids {
	var xids Xids
	if !dir.Load(rundir.XidsFile, &xids) {
		return nil
	}
	return xids
}

// With adds an error. A program's own fault counts for nothing, because any pod can cause one.
func (x Xids) With(busID string, xid kernel.Xid) Xids {
	if xid.ByProgram() {
		return x
	}
	record, known := x[busID]
	if !known || gravity(xid) > gravity(record.Xid) {
		record.Xid = xid
	}
	if xid.Action() != "" {
		record.Gone = false
	}
	next := Xids{}
	maps.Copy(next, x)
	next[busID] = record
	return next
}

func gravity(xid kernel.Xid) int {
	switch {
	case xid == kernel.FellOffTheBus:
		return 2
	case xid.Action() != "":
		return 1
	case xid == kernel.ActionChanged:
		return -1
	default:
		return 0
	}
}

// After leaves out each error that a pass shows to be over. The pass must have started after those errors.
func (x Xids) After(pass *Snapshot) Xids {
	next := Xids{}
	for busID, record := range x {
		gpu, listed := pass.gpuAt(busID)
		switch {
		case !listed:
			// A pass that failed as a whole shows nothing, unless the module or the card has gone.
			driverGone := pass.Findings.Has(diagnose.ModulesNotLoaded.Code, diagnose.NoGPU.Code)
			record.Gone = record.Gone || driverGone || len(pass.GPUs) > 0
		case gpu.State() == discovery.Withheld:
		case !works(gpu):
			// A GPU for which the driver names an action does still answer.
			record.Gone = record.Gone || gpu.Action == ""
		case record.isOver(gpu):
			continue
		}
		next[busID] = record
	}
	return next
}

// works reports whether NVML finds nothing wrong with the GPU itself.
func works(gpu discovery.GPU) bool { return gpu.State() == discovery.Healthy || gpu.OutsideFabric() }

// isOver is for a GPU that works. An old driver cannot say that a GPU is well, so there it must have gone and come back.
func (r XidRecord) isOver(gpu discovery.GPU) bool {
	return gpu.Action == discovery.ActionNone || r.Gone || r.Xid.Action() == ""
}

// withdraws reports whether the error by itself fails a GPU. Where the driver names recovery actions, we wait for its word.
func (r XidRecord) withdraws(gpu discovery.GPU) bool {
	driverNamesActions := gpu.Action != ""
	return r.Xid == kernel.FellOffTheBus || (r.Xid.Action() != "" && !driverNamesActions)
}

// fail returns the GPU as failed, with the error as its reason.
func (r XidRecord) fail(gpu discovery.GPU) discovery.GPU {
	reason := gpu.Fault
	if works(gpu) {
		reason = "NVIDIA's catalog asks for this action: " + r.Xid.Action()
	}
	if !gpu.NeedsAction() && r.Xid.Action() != "" {
		gpu.Action = r.Xid.Action()
	}
	gpu.Xid = int(r.Xid)
	gpu.SetState(discovery.Failed, r.Xid.String()+"; "+reason)
	return gpu
}

// WithXids returns the snapshot in which the errors fail the GPUs that they should, and explain those that have failed.
func (s *Snapshot) WithXids(xids Xids) *Snapshot {
	if s == nil || len(xids) == 0 || len(s.GPUs) == 0 {
		return s
	}
	gpus := slices.Clone(s.GPUs)
	for i, gpu := range gpus {
		record, known := xids[gpu.BusID]
		if !known || gpu.State() == discovery.Withheld {
			continue
		}
		// An inherited snapshot can have the error in it already.
		if gpu.Xid != 0 {
			continue
		}
		if record.withdraws(gpu) || !works(gpu) {
			gpus[i] = record.fail(gpu)
		}
	}
	return s.WithGPUs(gpus)
}

// WithKnownXids is WithXids for a command that has made one pass, and does not read the kernel's log itself.
func (s *Snapshot) WithKnownXids(dir rundir.Dir) *Snapshot {
	return s.WithXids(LoadXids(dir).After(s))
}
