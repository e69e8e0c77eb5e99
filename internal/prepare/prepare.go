// Package prepare is one pass from the host to a snapshot: modules, device
// nodes, driver files, staging, NVML. A second pass changes nothing.
package prepare

import (
	"context"
	"errors"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/system"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// Preparer runs passes, one at a time. Poll and Damaged are safe beside a pass.
type Preparer struct {
	Store *stage.Store
	// OtherPublishes reports whether an instance of a release that knows no owner is running. It may be nil.
	OtherPublishes func() bool

	config     *config.Config
	host       hostfs.Root
	probe      probe.Runner
	containerd containerdConfig
	// askNVML is the probe's Run.
	askNVML func(context.Context, probe.Request) (probe.Result, error)
	// loadErr is why LoadModules last failed.
	loadErr error
}

// New changes nothing.
func New(c *config.Config) (*Preparer, error) {
	host := hostfs.Root(c.HostRoot)
	store, err := stage.Open(host, c.StateDir)
	if err != nil {
		return nil, err
	}
	p := &Preparer{Store: store, config: c, host: host, probe: probe.Runner{Timeout: c.NVMLTimeout}}
	p.askNVML = p.probe.Run
	p.containerd.runtime = cri.At(c)
	return p, nil
}

// pass is a snapshot in the making.
type pass struct {
	*Preparer
	reconcile.Pass
	result       *snapshot.Snapshot
	reusedAnswer bool
	// migChanged holds the changes that the child has made, and migFailures, by UUID, those that failed.
	migChanged  []probe.Change
	migFailures map[string]rules.Failure
}

// step fills in a part of the result, and returns what is wrong with that part.
type step func(context.Context) diagnose.Findings

// Prepare makes the node ready. The caller must release the generation of the snapshot.
func (p *Preparer) Prepare(ctx context.Context, how reconcile.Pass) reconcile.PassEnded {
	fingerprint := p.Poll(ctx, how.Previous).Fingerprint
	ps := &pass{Preparer: p, Pass: how}
	ps.run(ctx, ps.placeSpec, ps.checkKernel, ps.makeNodes, ps.findDriver, ps.stage, ps.checkAccess, ps.checkPersistence, ps.changeMIG, ps.describeGPUs)
	ps.confirmMIG()
	return reconcile.PassEnded{Snapshot: ps.result, Fingerprint: fingerprint, ReusedAnswer: ps.reusedAnswer, MIGFailures: ps.migFailures}
}

// Inspect looks at the node as Prepare does, and changes nothing. Its snapshot has no spec.
func (p *Preparer) Inspect(ctx context.Context) *snapshot.Snapshot {
	p.askContainerd(ctx)
	ps := &pass{Preparer: p}
	ps.run(ctx, ps.checkSpecPlace, ps.checkKernel, ps.checkNodes, ps.findDriver, ps.checkStore, ps.checkAccess, ps.checkPersistence, ps.listGPUs)
	return ps.result.WithKnownXids(rundir.At(p.config.HostRoot))
}

// run stops at the first error, which is the cause of all that would follow.
func (ps *pass) run(ctx context.Context, steps ...step) {
	ps.result = &snapshot.Snapshot{System: system.Read(ps.host)}
	for _, step := range steps {
		findings := step(ctx)
		ps.result.Findings = append(ps.result.Findings, findings...)
		if !ps.result.Usable() {
			return
		}
	}
}

func (ps *pass) findDriver(context.Context) diagnose.Findings {
	hints := discovery.Hints{LibraryDirs: ps.config.LibraryDirs, ToolDirs: ps.config.ToolDirs}
	driver, err := discovery.FindDriver(string(ps.host), ps.result.Kernel.Version, hints)
	if err != nil {
		return diagnose.Findings{ps.explainNoDriver(err)}
	}
	ps.result.Driver = driver

	var findings diagnose.Findings
	var leftOut []string
	for _, file := range driver.LeftOut {
		leftOut = append(leftOut, file.Source+" ("+file.Reason+")")
	}
	if len(leftOut) > 0 {
		findings = append(findings, diagnose.FilesLeftOut.With(leftOut))
	}
	if driver.ToolDir == "" {
		findings = append(findings, diagnose.ToolsMissing.With())
	}
	return findings
}

func (ps *pass) explainNoDriver(err error) diagnose.Finding {
	notFound, isNotFound := errors.AsType[*discovery.NotFoundError](err)
	switch {
	case isNotFound && len(notFound.Others) > 0:
		return diagnose.VersionMismatch.On(ps.result.System, err, notFound.Version)
	case len(ps.config.LibraryDirs) > 0:
		return diagnose.WrongLibraryDirs.With(err)
	default:
		return diagnose.DriverFilesMissing.On(ps.result.System, err)
	}
}
