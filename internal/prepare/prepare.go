// Package prepare is one pass from the host to a status: modules, device
// nodes, driver files, staging, NVML. A second pass changes nothing.
package prepare

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// Preparer runs passes, one at a time.
type Preparer struct {
	Store     *stage.Store
	Host      diagnose.Host
	Validator ValidatorFiles
	// Alone reports whether no other instance is running. Beside one, its hook and its driver root are as good as ours.
	Alone func() bool

	config *config.Config
	root   hostfs.Root
	runDir rundir.Dir
	probe  probe.Runner
	// askNVML is the probe's Run.
	askNVML func(context.Context, probe.Request) (probe.Result, error)
	loadErr error
	// last is the result of the last Prepare.
	last *Status
	// ownHook is the installed hook's stamp when it was last found to be ours.
	ownHook string
}

// New changes nothing.
func New(c *config.Config) (*Preparer, error) {
	root := hostfs.Root(c.HostRoot)
	store, err := stage.Open(root, c.StateDir)
	if err != nil {
		return nil, err
	}
	p := &Preparer{
		Store: store, Host: diagnose.ReadHost(root), Validator: ValidatorFiles{Host: root, DriverRoot: store.DriverRoot()}, Alone: func() bool { return true },
		config: c, root: root, runDir: rundir.At(c.HostRoot), probe: probe.Runner{Timeout: c.NVMLTimeout},
	}
	p.askNVML = p.probe.Run
	return p, nil
}

func (p *Preparer) hints() discovery.Hints {
	return discovery.Hints{LibraryDirs: p.config.LibraryDirs, ToolDirs: p.config.ToolDirs}
}

// LoadModules loads those that are missing, if the node has a card. Later passes report a failure.
func (p *Preparer) LoadModules(ctx context.Context) {
	p.loadErr = nil
	var missing []config.Module
	for _, m := range p.config.Modules {
		if !kernel.IsLoaded(p.root, m.Name) {
			missing = append(missing, m)
		} else if len(m.Parameters) > 0 {
			p.config.Log.WithField("module", m.Name).Info("the module is already loaded, so --module-parameters does not apply to it now")
		}
	}
	if len(missing) == 0 {
		return
	}
	if k, err := p.readKernel(ctx); err != nil || len(diagnose.Cards(k)) == 0 {
		return
	}
	for _, m := range missing {
		log := p.config.Log.WithField("module", m.Name)
		switch err := kernel.Load(p.root, m.Name, p.config.Modules); {
		case err == nil:
			log.Info("loaded a kernel module")
		case m.Required():
			p.loadErr = err
			return
		default:
			log.WithError(err).Info("an optional kernel module is not loaded")
		}
	}
}

// readKernel has a deadline, because the module's files in proc block while the driver hangs.
func (p *Preparer) readKernel(ctx context.Context) (discovery.Kernel, error) {
	return probe.Within(ctx, &p.probe, func(context.Context) discovery.Kernel { return discovery.ReadKernel(string(p.root)) })
}

// Prepare makes the node ready. The caller must release the status's generation.
func (p *Preparer) Prepare(ctx context.Context) *Status {
	p.last = p.pass(ctx, p.checkKernel, p.makeNodes, p.findDriver, p.stage, p.checkAccess, p.checkPersistence, p.describe)
	return p.last
}

// Inspect looks at the node as Prepare does, and changes nothing. Its status has no spec.
func (p *Preparer) Inspect(ctx context.Context) *Status {
	return p.withKnownXids(p.pass(ctx, p.checkKernel, p.checkNodes, p.findDriver, p.checkStore, p.checkAccess, p.checkPersistence, p.listGPUs))
}

type step func(context.Context, *Status) diagnose.Findings

// pass stops at the first error, which is the cause of all that would follow.
func (p *Preparer) pass(ctx context.Context, steps ...step) *Status {
	s := &Status{}
	for _, step := range steps {
		if s.Findings = append(s.Findings, step(ctx, s)...); !s.Usable() {
			break
		}
	}
	return s
}

func (p *Preparer) checkKernel(ctx context.Context, s *Status) diagnose.Findings {
	var err error
	if s.Kernel, err = p.readKernel(ctx); err != nil {
		return diagnose.Findings{diagnose.NVML(err)}
	}
	s.DriverVersion = s.Kernel.Version
	wanted := s.Kernel
	wanted.Cards = slices.DeleteFunc(slices.Clone(wanted.Cards), func(c discovery.Card) bool { return p.config.Excludes(c.UUID, c.BusID) })
	if s.Cards = diagnose.Cards(wanted); len(s.Cards) == 0 && len(diagnose.Cards(s.Kernel)) > 0 {
		return diagnose.Findings{diagnose.AllExcluded()}
	}
	return append(p.Host.SELinux(), p.Host.Kernel(wanted, p.config.Modules, p.loadErr)...)
}

func (p *Preparer) makeNodes(_ context.Context, s *Status) diagnose.Findings {
	made, err := kernel.EnsureNodes(p.root, kernel.WantedNodes(p.root, s.Kernel))
	if len(made) > 0 {
		p.config.Log.WithField("nodes", strings.Join(made, ",")).Info("made device nodes")
	}
	if err != nil {
		return diagnose.Findings{diagnose.DeviceNodes(err)}
	}
	return nil
}

func (p *Preparer) checkNodes(_ context.Context, s *Status) diagnose.Findings {
	var missing []string
	for _, node := range kernel.WantedNodes(p.root, s.Kernel) {
		if !node.Exists(p.root) {
			missing = append(missing, node.Path)
		}
	}
	if missing == nil {
		return nil
	}
	f := diagnose.DeviceNodes(fmt.Errorf("these device nodes are missing or have old numbers: %s", strings.Join(missing, ", ")))
	if slices.Contains(missing, "/dev/nvidiactl") {
		f.Severity = diagnose.Error
	}
	return diagnose.Findings{f}
}

func (p *Preparer) findDriver(_ context.Context, s *Status) diagnose.Findings {
	var err error
	if s.Driver, err = discovery.FindDriver(string(p.root), s.Kernel.Version, p.hints()); err != nil {
		return diagnose.Findings{p.Host.DriverFiles(err, p.hints())}
	}
	findings := diagnose.LeftOut(s.Driver.LeftOut)
	if s.Driver.ToolDir == "" {
		findings = append(findings, diagnose.NoTools())
	}
	return findings
}
