// Package status lists a node's GPUs with their holders, and changes nothing.
package status

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/command/doctor"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/hostspec"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/prepare"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Read returns the node's status.
func Read(ctx context.Context, c *config.Config) (*report.Status, error) {
	node, err := readNode(ctx, c)
	if err != nil {
		return nil, err
	}
	s := &report.Status{Version: c.Version, Driver: node.DriverVersion, Devices: holders.Devices(node.GPUs), Findings: []diagnose.Finding{}}
	s.Findings = append(s.Findings, node.Findings...)
	s.Purposes = holders.Purposes(node)
	if len(c.ExcludedGPUs) > 0 {
		s.UnmatchedExclusions = unmatchedExclusions(c.ExcludedGPUs, discovery.ReadKernel(c.HostRoot).Cards, node.GPUs)
	}
	if len(s.Devices) == 0 {
		return s, ctx.Err()
	}
	held, shares, err := findUse(ctx, c, node)
	if err != nil {
		s.HoldersError = err.Error()
	}
	held.Assign(s.Devices, err == nil)
	s.AssignShares(shares)
	markChanging(s.Devices, node)
	return s, ctx.Err()
}

// markChanging tells a GPU that is withheld while it is cut from one that is excluded.
func markChanging(devices []report.Device, node *snapshot.Snapshot) {
	for i, d := range devices {
		if d.State == report.Excluded && node.AssignmentOf(cmp.Or(d.Parent, d.UUID)).IsBeingCut() {
			devices[i].State = report.Changing
		}
	}
}

// readNode takes a running instance's word, so that asking a whole cluster does not wake every GPU.
func readNode(ctx context.Context, c *config.Config) (*snapshot.Snapshot, error) {
	dir := rundir.At(c.HostRoot)
	running := dir.HasInstance()
	node := snapshot.Load(dir)
	var theirs diagnose.Findings
	if running {
		dir.Load(rundir.FindingsFile, &theirs)
	}
	isPublished := running && node != nil && node.DriverVersion != ""
	if !isPublished {
		p, err := prepare.New(c)
		if err != nil {
			return nil, err
		}
		node = p.Inspect(ctx)
	}
	node.Findings = slices.Concat(node.Findings, theirs)
	served := dir.Any(rundir.Serving) || node.Findings.Has(diagnose.NRIOff.Code)
	switch {
	case served || !node.Usable():
	case running:
		node.Findings = append(node.Findings, diagnose.PluginNotServing.With())
	default:
		node.Findings = append(node.Findings, diagnose.PluginNotRunning.With())
	}
	return node, nil
}

// findUse returns the holders and the shares that it could find, and why there may be more holders.
func findUse(ctx context.Context, c *config.Config, node *snapshot.Snapshot) (report.Holders, map[string]report.Shares, error) {
	listing, err := cri.At(c).List(ctx, func(cri.Container) bool { return true })
	if err != nil {
		return nil, nil, err
	}
	judge := doctor.Judge(c)
	explain := func(c cri.Container) plugin.Report { return judge.Explain(c.Pod, c.Ctr) }
	finder := holders.NewFinder(hostfs.Root(c.HostRoot), c.KubeletDir)
	held, err := finder.Find(ctx, node, listing, explain)
	// A kubelet that does not answer gives out no shares, and that makes the holders no less certain.
	shares, _ := finder.Shares(ctx, listing)
	maps.Copy(shares, finder.ClaimShares(node.Assignments))
	return held, shares, err
}

// Specs returns the node's CDI specs for NVIDIA's devices. One that cannot be read is an error text.
func Specs(c *config.Config) map[string]json.RawMessage {
	host := hostfs.Root(c.HostRoot)
	all := map[string]json.RawMessage{}
	for _, file := range hostspec.Files(host) {
		spec, err := hostspec.Read(host, file)
		switch {
		case err != nil:
			// The parser's message can quote the file.
			all[file] = json.RawMessage(`"this is not a valid CDI spec"`)
		case spec.Kind == names.OurKind:
			all[file], _ = json.Marshal(spec)
		case strings.Contains(spec.Kind, "nvidia"):
			all[file], _ = json.Marshal(withoutValues(spec))
		}
	}
	return all
}

// withoutValues leaves only the names of a spec's variables: a claim's spec can hold a workload's.
func withoutValues(spec *specs.Spec) *specs.Spec {
	lists := [][]string{spec.ContainerEdits.Env}
	for _, device := range spec.Devices {
		lists = append(lists, device.ContainerEdits.Env)
	}
	for _, env := range lists {
		for i := range env {
			env[i], _, _ = strings.Cut(env[i], "=")
		}
	}
	return spec
}
