package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// WriteText prints the checklist, and then each finding with its fix.
func (r *Report) WriteText(w io.Writer) {
	s := r.status
	fmt.Fprintf(w, "Host: %s\n\n", cmp.Or(r.host, "unknown"))
	driver := cmp.Or(r.Driver, &Driver{})
	flavor := map[bool]string{true: "open", false: "proprietary"}[driver.OpenModules]
	// A check that was not reached is skipped: an earlier fault stands in its way.
	check := func(name string, reached bool, detail string, codes ...string) {
		mark := "ok"
		own := slices.DeleteFunc(slices.Clone(r.Findings), func(f diagnose.Finding) bool { return !slices.Contains(codes, f.Code) })
		switch {
		case own.Blocker() != nil:
			mark, detail = "FAIL", own.Blocker().Code
		case len(own) > 0:
			mark, detail = "warn", own[0].Code
		case !reached:
			mark, detail = "skip", ""
		}
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  [%-4s] %-16s %s", mark, name, detail), " "))
	}
	check("cards", true, fmt.Sprintf("%d on the PCI bus", len(s.Kernel.Cards)), diagnose.NoGPU, diagnose.CardUnsupported, diagnose.CardNotBound)
	check("kernel modules", !s.NoCard(), driver.Version+", "+flavor, diagnose.ModulesNotLoaded, diagnose.OpenModulesRequired, diagnose.DeviceNodesMissing)
	check("driver files", s.Driver != nil, driver.LibraryDir+", "+driver.ToolDir, diagnose.DriverFilesMissing, diagnose.FilesLeftOut, diagnose.VersionMismatch)
	check("state folder", s.Driver != nil, "", diagnose.StateDirUnusable, diagnose.StateDirClosed, diagnose.StateDirInMemory, diagnose.HookDamaged, diagnose.RunDirUnusable, diagnose.SELinuxEnforcing)
	check("NVML", len(r.GPUs) > 0, "", diagnose.NVMLFailed, diagnose.NVMLUnresponsive, diagnose.GPULost, diagnose.GPUUnhealthy, diagnose.KernelLogUnreadable, diagnose.FabricNotReady, diagnose.PersistencedAbsent)
	check("containerd", !s.NoCard(), "", diagnose.NRIUnavailable, diagnose.NRIOff, diagnose.CRIUnavailable, diagnose.NVIDIARuntime, diagnose.ContainersTooLarge)
	check("plugin", r.serving, "", diagnose.PluginNotServing, diagnose.ContainersMissed, diagnose.GPUsNotOffered, diagnose.SandboxedPod)
	check("other programs", !s.NoCard(), "", diagnose.RecordsUnreadable, diagnose.RecordsMissing, diagnose.CDISpecBroken, diagnose.ValidatorClash, diagnose.TwoAllocators)
	if len(r.GPUs) > 0 {
		fmt.Fprintln(w)
	}
	for _, gpu := range r.GPUs {
		fmt.Fprintf(w, "%s: %s\n", gpu, cmp.Or(gpu.Fault, gpu.Name))
		for _, mig := range gpu.MIG {
			fmt.Fprintf(w, "  MIG device %d:%d (%s)\n", gpu.Index, mig.Index, mig.UUID)
		}
	}
	for _, card := range s.Kernel.Cards {
		if !slices.Contains(s.Cards, card) && !slices.ContainsFunc(r.GPUs, func(g discovery.GPU) bool { return g.BusID == card.BusID }) {
			fmt.Fprintf(w, "Card at %s: %s\n", card.BusID, map[bool]string{true: "bound to " + card.Driver, false: "excluded"}[strings.Contains(card.Driver, "vfio")])
		}
	}
	WriteFindings(w, r.Findings)
	if r.Ready {
		fmt.Fprintln(w, "\nReady: a GPU container would be served.")
	} else {
		fmt.Fprintln(w, "\nNot ready: a GPU container would not be served.")
	}
}

// WriteFindings prints each finding with its fix.
func WriteFindings(w io.Writer, findings diagnose.Findings) {
	for _, f := range findings {
		fmt.Fprintf(w, "\n%s %s: %s\n", f.Severity, f.Code, f.Message)
		report.WriteFix(w, f.Fix)
	}
}
