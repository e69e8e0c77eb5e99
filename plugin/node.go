package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostspec"
	"github.com/nri-gpu/nri-gpu/internal/host/inside"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

// hostNode answers the questions of one decision from the host, all by one deadline. It holds no rule.
type hostNode struct {
	p        *Plugin
	deadline time.Time
}

func (n hostNode) AwaitInventory() *grant.Inventory {
	inv, updated := n.p.inventory.Watch()
	if inv != nil {
		return inv
	}
	// Half of the time is left for the reads that follow.
	wait := min(time.Until(n.p.updateDeadline()), time.Until(n.deadline)/2)
	select {
	case <-updated:
	case <-time.After(wait):
	}
	return n.p.inventory.Get()
}

func (n hostNode) Holdings(podUID string, needs grant.Needs) grant.Holdings {
	holdings, err := read(&n.p.reads, readKey{path: kubelet.DevicesPath}, n.deadline, func() (h grant.Holdings, err error) {
		h.Allocations, err = n.p.records.Allocations(podUID)
		if len(h.Allocations) == 0 {
			h.Gaps = n.p.records.Gaps()
		}
		return h, err
	})
	holdings.Err = err
	if needs.Claims {
		holdings.Claims, holdings.ClaimsErr = n.claims(podUID, needs.ClaimEdits)
	}
	return holdings
}

func (n hostNode) claims(podUID string, withEdits bool) ([]grant.Claim, error) {
	prepared, failure := read(&n.p.reads, readKey{path: n.p.config.KubeletDir}, n.deadline, func() ([]kubelet.Claim, error) {
		return n.p.records.Claims(podUID)
	})
	var claims []grant.Claim
	for _, claim := range prepared {
		held := grant.Claim{Claim: claim}
		// The inventory describes the devices of the built-in DRA driver, also those that the spec has lost.
		if others := claim.OthersCDIDevices(); withEdits && len(others) > 0 {
			var err error
			held.Edits, err = read(&n.p.reads, readKey{path: hostspec.Dirs[0]}, n.deadline, func() ([]specs.ContainerEdits, error) {
				return hostspec.Edits(n.p.host, others)
			})
			if err != nil {
				failure = fmt.Errorf("the claim %s cannot be read: %w", claim.Name, err)
			}
		}
		claims = append(claims, held)
	}
	return claims, failure
}

func (n hostNode) Exists(hostPath string) (bool, error) {
	return read(&n.p.reads, readKey{path: hostPath}, n.deadline, func() (bool, error) { return n.p.host.Exists(hostPath), nil })
}

func (n hostNode) CanRun(hostPath string) (bool, error) {
	return read(&n.p.reads, readKey{path: hostPath}, n.deadline, func() (bool, error) { return n.p.host.CanRun(hostPath), nil })
}

func (n hostNode) ListVolume(hostPath string) ([]string, error) {
	return read(&n.p.reads, readKey{path: hostPath, ofPod: true}, n.deadline, func() ([]string, error) {
		// The host's own folder has two names for each GPU, and a pod's could have millions.
		return n.p.host.Names(hostPath, 1024), nil
	})
}

func (n hostNode) CheckEdits(edits specs.ContainerEdits) error {
	// A pod's volume can pass for one of the spec's mounts, so the key is all of them.
	key := readKey{ofPod: true}
	for _, mount := range edits.Mounts {
		key.path += mount.HostPath + ":"
	}
	_, err := read(&n.p.reads, key, n.deadline, func() (struct{}, error) {
		return struct{}{}, hostspec.CheckEdits(n.p.host, edits, discovery.ReadModule(string(n.p.host)).Version)
	})
	return err
}

func (n hostNode) LookInside(ctr *api.Container) inside.Contents {
	deadline := time.Now().Add(inside.SearchWithin + time.Second)
	contents, _ := read(&n.p.reads, readKey{path: ctr.GetId(), ofPod: true}, deadline, func() (inside.Contents, error) {
		return inside.Look(n.p.host, ctr), nil
	})
	return contents
}

func (n hostNode) Restarts(pod *api.PodSandbox, ctr *api.Container) grant.Restarts {
	dir := cmp.Or(kubelet.DirOf(pod, ctr), n.p.config.KubeletDir)
	names, err := kubelet.Containers(n.p.host, dir, pod.GetUid())
	return grant.Restarts{
		OnlyPodPolicy: errors.Is(err, kubelet.ErrOldKubelet),
		Alone:         slices.Equal(names, []string{ctr.GetName()}),
		CameBack:      cri.CameBack(ctr),
	}
}
