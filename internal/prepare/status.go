package prepare

import (
	"errors"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/atomicfile"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Status is the result of one pass. It does not change afterwards.
type Status struct {
	Kernel discovery.Kernel `json:"-"`
	// Cards holds those that should serve pods: neither excluded nor set aside for virtual machines.
	Cards []discovery.Card `json:"-"`
	// Driver and Generation are nil if the pass did not get that far.
	Driver     *discovery.Driver `json:"-"`
	Generation *stage.Generation `json:"-"`

	// DriverVersion is that of the loaded module.
	DriverVersion string
	Findings      diagnose.Findings
	GPUs          []discovery.GPU
	Spec          *specs.Spec
	Links         probe.Links `json:",omitempty"`
	// Key sums up what NVML's answer depends on, and AskedAt is when it was given.
	Key     string
	AskedAt time.Time
}

// Usable reports whether a GPU answers through the staged root.
func (s *Status) Usable() bool { return s.Findings.Blocker() == nil }

// NoCard reports whether the node has no card for this driver.
func (s *Status) NoCard() bool { return s.Findings.Has(diagnose.NoGPU) }

// Waiting reports whether the result may change with nothing to show for it in proc, sys or dev.
func (s *Status) Waiting() bool {
	return !s.Usable() || s.Findings.Has(diagnose.FabricNotReady, diagnose.StateDirUnusable)
}

// HasUnhealthyGPU reports whether a GPU that is not excluded has a fault.
func (s *Status) HasUnhealthyGPU() bool {
	return slices.ContainsFunc(s.GPUs, func(g discovery.GPU) bool { return g.Fault != "" && !g.Excluded })
}

func (s *Status) isSettled() bool { return s.Spec != nil && !s.Waiting() && !s.HasUnhealthyGPU() }

// Snapshot returns what the plugin may give out.
func (s *Status) Snapshot() plugin.Snapshot {
	if blocker := s.Findings.Blocker(); blocker != nil {
		return plugin.Snapshot{Problem: blocker.String(), GPUs: s.GPUs}
	}
	return plugin.Snapshot{Spec: s.Spec, GPUs: s.GPUs}
}

// Age is how long ago NVML was asked. A time from a file has no monotonic part, so one in the future counts as long ago.
func (s *Status) Age() time.Duration {
	if age := time.Since(s.AskedAt); age >= 0 {
		return age
	}
	return math.MaxInt64
}

// LastStatus returns what the last pass since boot announced, or nil.
func LastStatus(dir rundir.Dir) *Status {
	s := &Status{}
	if !dir.Load(rundir.StatusFile, s) {
		return nil
	}
	return s
}

// Announce writes the status, and writes or withdraws the CDI spec.
func (p *Preparer) Announce(s *Status) error {
	spec, err := p.SpecFile()
	if err != nil {
		return err
	}
	if s.Usable() {
		err = cdi.Write(s.Spec, atomicfile.Own(spec))
	} else {
		err = os.RemoveAll(spec)
	}
	return errors.Join(err, p.runDir.Save(rundir.StatusFile, s))
}

// SpecFile returns the local path of the CDI spec. A link in its place is not followed.
func (p *Preparer) SpecFile() (string, error) {
	dir, err := p.root.Local(path.Dir(cdi.SpecPath))
	return filepath.Join(dir, path.Base(cdi.SpecPath)), err
}

// PluginConfig returns the settings of the NRI plugin.
func PluginConfig(c *config.Config) plugin.Config {
	return plugin.Config{
		HostRoot: c.HostRoot, Socket: c.NRISocket, KubeletDir: c.KubeletDir, Log: c.Log,
		TrustedNamespaces: c.TrustedNamespaces, RuntimeHandlers: c.RuntimeHandlers, Since: c.Since,
	}
}
