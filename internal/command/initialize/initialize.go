// Package initialize is `nri-gpu init`, which prepares the node once.
package initialize

import (
	"context"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/publish"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const retryEvery = time.Second

// Run prepares the node, and reports whether it is ready. While it is not, Run tries again for as long as wait.
// It calls onFindings whenever they change.
//
// Beside a running instance, as in a rollout, Run only stages the driver: the files are the owner's.
func Run(ctx context.Context, c *config.Config, wait time.Duration, onFindings func(diagnose.Findings)) (ready bool, err error) {
	preparer, err := prepare.New(c)
	if err != nil {
		return false, err
	}
	dir := rundir.At(c.HostRoot)
	presence, err := dir.Join(c.ExcludedGPUs)
	if err != nil {
		return false, err
	}
	defer presence.Leave()
	node := &node{config: c, dir: dir, presence: presence, preparer: preparer, files: publish.New(c, preparer.Store.DriverRoot())}

	deadline := time.Now().Add(wait)
	var last *snapshot.Snapshot
	var lastFindings diagnose.Findings
	for {
		result, err := node.prepare(ctx, last == nil)
		if err != nil {
			return false, err
		}
		result.LogChanges(c.Log, last)
		findings := result.Findings
		if c.GivesCDINames() {
			result.OfferBlockers().LogNew(c.Log, lastFindings)
			findings = slices.Concat(findings, result.OfferBlockers())
		}
		if last == nil || !slices.Equal(lastFindings, findings) {
			onFindings(findings)
		}
		last = result
		lastFindings = findings
		ready = findings.Blocker() == nil
		if ready || time.Now().After(deadline) {
			return ready, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(retryEvery, time.Until(deadline))):
		}
	}
}

type node struct {
	config   *config.Config
	dir      rundir.Dir
	presence *rundir.Presence
	preparer *prepare.Preparer
	files    *publish.Files

	modulesLoaded bool
}

// prepare runs one pass, and publishes its result if nobody else owns the node.
func (n *node) prepare(ctx context.Context, isFirst bool) (*snapshot.Snapshot, error) {
	role, err := n.presence.Update(rundir.Standing{})
	if err != nil {
		return nil, err
	}
	owner := role == rundir.Owner
	if owner {
		if err := n.dir.SaveSettings(n.config); err != nil {
			diagnose.RunDirUnusable.With(err).Log(n.config.Log)
		}
	}
	if !n.modulesLoaded {
		n.modulesLoaded = n.preparer.LoadModules(ctx)
	}

	inherited := n.preparer.Inherit()
	result := n.preparer.Prepare(ctx, reconcile.Pass{Owner: owner, Previous: inherited}).Snapshot.WithKnownXids(n.dir)
	result.Generation.Release()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if isFirst && result.Inconclusive() && inherited.Usable() {
		n.config.Log.Warn(reconcile.InconclusiveWarning)
		return result, nil
	}
	if !owner {
		return result, nil
	}
	// The next instance starts from what was in service.
	if last := snapshot.Load(n.dir); last != nil {
		result.Assignments = last.Assignments
	}
	if err := n.files.Snapshot(result); err != nil {
		return result, err
	}
	return result, n.files.SpecCopy(result)
}
