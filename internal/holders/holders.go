// Package holders finds out who holds a node's GPUs, for `status` and for the metrics.
package holders

import (
	"errors"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/hostspec"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// Finder joins the kubelet's records with what each container has been given.
type Finder struct {
	host    hostfs.Root
	records *kubelet.Records
}

// NewFinder does no I/O.
func NewFinder(host hostfs.Root, kubeletDir string) Finder {
	return Finder{host, kubelet.NewRecords(host, kubeletDir)}
}

// Find returns the holders that it could find, and why there may be more.
func (f Finder) Find(snapshot plugin.Snapshot, listing *cri.Listing, explain func(cri.Container) plugin.Report) (report.Holders, error) {
	inv := grant.NewInventory(snapshot.Spec, snapshot.Problem, snapshot.GPUs)
	holders := report.Holders{}
	var failure error
	for _, pod := range listing.LivePods {
		containers := given(listing, pod.GetUid(), explain)
		holdings, err := f.holdings(pod.GetUid(), containers)
		if err != nil {
			failure = err
		}
		for _, hold := range grant.Holds(holdings, containers, inv) {
			holders[hold.UUID] = append(holders[hold.UUID], report.Holder{
				Namespace: pod.GetNamespace(), Pod: pod.GetName(), Container: hold.Container, Via: hold.Via, Manages: hold.Manages,
			})
		}
	}
	return holders, failure
}

func given(listing *cri.Listing, podUID string, explain func(cri.Container) plugin.Report) (containers []grant.Given) {
	for _, c := range listing.Containers {
		name := c.Ctr.GetName()
		if c.Pod.GetUid() != podUID || slices.ContainsFunc(containers, func(newer grant.Given) bool { return newer.Container == name }) {
			continue
		}
		r := explain(c)
		// Its report has what it should have got. A claim's GPUs are held all the same.
		if r.Outcome == plugin.Missed && r.Reason != grant.ReasonClaim {
			r.GPUs = nil
		}
		containers = append(containers, grant.Given{Container: name, Reason: r.Reason, GPUs: r.GPUs, Live: c.Live(), AskedForAll: r.AskedForAll})
	}
	return containers
}

// holdings parses a claim's spec, which takes milliseconds, only if no container shows a GPU.
func (f Finder) holdings(podUID string, containers []grant.Given) (grant.Holdings, error) {
	allocations, err := f.records.Allocations(podUID)
	claims, claimsErr := f.records.Claims(podUID)
	holdings := grant.Holdings{Allocations: allocations}
	shown := slices.ContainsFunc(containers, func(c grant.Given) bool { return len(c.GPUs) > 0 })
	for _, claim := range claims {
		held := grant.Claim{Claim: claim}
		if !shown && slices.ContainsFunc(claim.CDIDevices, isOfGPUClaim) {
			var specErr error
			held.Edits, specErr = hostspec.Edits(f.host, claim.CDIDevices)
			claimsErr = errors.Join(claimsErr, specErr)
		}
		holdings.Claims = append(holdings.Claims, held)
	}
	return holdings, errors.Join(err, claimsErr)
}

func isOfGPUClaim(cdiName string) bool {
	kind, _, _ := strings.Cut(cdiName, "=")
	return hostspec.IsClaimKind(kind)
}
