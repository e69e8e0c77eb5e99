package grant

import (
	"fmt"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// Holdings is what the kubelet has given to a pod.
type Holdings struct {
	Allocations []kubelet.Allocation
	Claims      []Claim
	// Err is why the allocations are not known. ClaimsErr matters only to a container that is annotated for a claim.
	Err, ClaimsErr error
	Gaps           kubelet.Gaps
}

// Claim is a DRA claim, with what the CDI devices of other drivers than ours add to a container.
type Claim struct {
	kubelet.Claim
	Edits []specs.ContainerEdits
}

func (c Claim) nodes() []string {
	var nodes []string
	for _, edits := range c.Edits {
		for _, node := range edits.DeviceNodes {
			nodes = append(nodes, node.Path)
		}
	}
	return nodes
}

func (c Claim) hasGPU() bool {
	return len(c.Devices) > 0 || slices.ContainsFunc(c.nodes(), names.IsGPUNode)
}

// claims reports whether the built-in DRA driver has given the pod this GPU or MIG device.
func (h Holdings) claims(uuid string) bool {
	return slices.ContainsFunc(h.Claims, func(c Claim) bool { return slices.Contains(c.UUIDs(), uuid) })
}

func (h Holdings) claimNames() []string {
	var list []string
	for _, c := range h.Claims {
		list = append(list, c.Name)
	}
	return list
}

func (h Holdings) of(container string) []kubelet.Allocation {
	return slices.DeleteFunc(slices.Clone(h.Allocations), func(a kubelet.Allocation) bool { return a.Container != container })
}

func (h Holdings) surelyEmpty() bool {
	isKnown := h.Err == nil && h.ClaimsErr == nil
	return isKnown && len(h.Allocations) == 0 && len(h.Claims) == 0
}

const noRecord = "the kubelet's record of allocations, " + kubelet.DevicesPath + ", does not exist; if it was deleted, create the pod again"

// doubtAboutLimit and doubtAboutClaim end a message with what may hide a pod's holdings from us.
func (h Holdings) doubtAboutLimit() string {
	if !h.Gaps.NoDeviceRecord {
		return ""
	}
	return ". If it has a limit already: " + noRecord
}

func (h Holdings) doubtAboutClaim() string {
	if h.Gaps.NotKubeletDir == "" {
		return ""
	}
	return fmt.Sprintf(". If it has a claim: %s is not the kubelet's folder; set --kubelet-dir (Helm: kubeletDir)", h.Gaps.NotKubeletDir)
}
