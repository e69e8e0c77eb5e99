package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// check is a line of the checklist.
type check struct {
	name string
	// reached is unset if an earlier fault stood in the check's way.
	reached bool
	// detail is shown if the check has passed.
	detail string
	// faults holds one row of the table for each code that belongs to the check.
	faults []diagnose.Fault
}

func (r *Report) checklist() []check {
	s := r.snapshot
	driver := cmp.Or(r.Driver, &Driver{})
	flavor := "proprietary"
	if driver.OpenModules {
		flavor = "open"
	}
	checks := []check{{
		name: "cards", reached: true, detail: fmt.Sprintf("%d on the PCI bus", len(s.Kernel.Cards)),
		faults: []diagnose.Fault{diagnose.NoGPU, diagnose.CardTooOld, diagnose.CardNotBound},
	}, {
		name: "kernel modules", reached: !s.NoCard(), detail: driver.Version + ", " + flavor,
		faults: []diagnose.Fault{diagnose.ModulesNotLoaded, diagnose.CardNeedsOpenModules, diagnose.DeviceNodesMissing},
	}, {
		name: "driver files", reached: s.Driver != nil, detail: driver.LibraryDir + ", " + driver.ToolDir,
		faults: []diagnose.Fault{diagnose.DriverFilesMissing, diagnose.FilesLeftOut, diagnose.VersionMismatch},
	}, {
		name: "state folder", reached: s.Driver != nil,
		faults: []diagnose.Fault{
			diagnose.StateDirUnusable, diagnose.StateDirClosed, diagnose.StateDirInMemory, diagnose.HookDamaged, diagnose.RunDirUnusable, diagnose.SELinuxEnforcing,
		},
	}, {
		name: "NVML", reached: len(r.GPUs) > 0,
		faults: []diagnose.Fault{
			diagnose.NVMLFailed, diagnose.NVMLUnresponsive, diagnose.GPULost, diagnose.GPUUnhealthy, diagnose.KernelLogUnreadable, diagnose.FabricNotReady, diagnose.PersistencedAbsent,
			diagnose.GPUResetting, diagnose.IMEXDomainBroken, diagnose.NVSwitchFailed,
		},
	}, {
		name: "containerd", reached: !s.NoCard(),
		faults: []diagnose.Fault{
			diagnose.NRIUnavailable, diagnose.NRIOff, diagnose.CDIOff, diagnose.CRIAbsent, diagnose.ContainersUnreadable, diagnose.NVIDIAHandlerInUse, diagnose.ContainersTooLarge,
		},
	}, {
		name: "plugin", reached: r.serving,
		faults: []diagnose.Fault{diagnose.PluginNotServing, diagnose.ContainersMissed, diagnose.GPUsNotOffered, diagnose.SandboxedPod, diagnose.ConfigIgnored},
	}, {
		name: "other programs", reached: !s.NoCard(),
		faults: []diagnose.Fault{diagnose.RecordsUnreadable, diagnose.DeviceRecordMissing, diagnose.CDISpecBroken, diagnose.ValidatorClash, diagnose.TwoDevicePlugins},
	}}
	if len(r.Purposes) > 0 {
		checks = append(checks, check{name: "rules", reached: true, faults: []diagnose.Fault{diagnose.RulePending, diagnose.MIGImpossible, diagnose.MIGOfferedWhole}})
	}
	return checks
}

func (c check) result(all diagnose.Findings) (mark, detail string) {
	var codes []string
	for _, fault := range c.faults {
		codes = append(codes, fault.Code)
	}
	own := all.Only(codes...)
	switch {
	case own.Blocker() != nil:
		return "FAIL", own.Blocker().Code
	case len(own) > 0:
		return "warn", own[0].Code
	case !c.reached:
		return "skip", ""
	default:
		return "ok", c.detail
	}
}

// WriteText prints the checklist, the GPUs, and then each finding with its fix.
func (r *Report) WriteText(w io.Writer) {
	fmt.Fprintf(w, "Host: %s\n\n", cmp.Or(r.snapshot.System.Name, "unknown"))
	for _, check := range r.checklist() {
		mark, detail := check.result(r.Findings)
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  [%-4s] %-16s %s", mark, check.name, detail), " "))
	}
	r.writeGPUs(w)
	if len(r.Purposes) > 0 {
		fmt.Fprintln(w)
		r.Purposes.WriteText(w)
	}
	WriteFindings(w, r.Findings)
	if r.Ready {
		fmt.Fprintln(w, "\nReady: a GPU container would be served.")
	} else {
		fmt.Fprintln(w, "\nNot ready: a GPU container would not be served.")
	}
}

// writeGPUs prints NVML's GPUs, and the cards that are not meant for pods.
func (r *Report) writeGPUs(w io.Writer) {
	if len(r.GPUs) > 0 {
		fmt.Fprintln(w)
	}
	for _, gpu := range r.GPUs {
		fmt.Fprintf(w, "%s: %s\n", gpu, cmp.Or(gpu.Fault, gpu.Name))
		for _, mig := range gpu.MIG {
			fmt.Fprintf(w, "  MIG device %d:%d (%s)\n", gpu.Index, mig.Index, mig.UUID)
		}
	}
	for _, card := range r.snapshot.Kernel.Cards {
		printed := slices.ContainsFunc(r.GPUs, func(gpu discovery.GPU) bool { return gpu.BusID == card.BusID })
		switch {
		case printed || slices.Contains(r.snapshot.Cards, card):
		case prepare.IsPassedThrough(card):
			fmt.Fprintf(w, "Card at %s: bound to %s\n", card.BusID, card.Driver)
		default:
			fmt.Fprintf(w, "Card at %s: excluded\n", card.BusID)
		}
	}
}

// WriteFindings prints each finding with its fix.
func WriteFindings(w io.Writer, findings diagnose.Findings) {
	for _, f := range findings {
		fmt.Fprintf(w, "\n%s %s: %s\n", f.Severity, f.Code, f.Message)
		report.WriteFix(w, f.Fix)
	}
}
