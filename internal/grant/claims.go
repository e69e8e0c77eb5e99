package grant

import (
	"cmp"
	"slices"
	"strings"
)

// resolveClaim returns those of a claim's devices that can be used, and the refusal for the first that cannot.
// The built-in DRA driver names its devices, and another driver's are known by their nodes.
func (inv *Inventory) resolveClaim(c Claim) ([]*device, *refusal) {
	devices, refused := inv.resolve(c.UUIDs())
	return appendNew(devices, inv.reachedThrough(c.nodes())...), cmp.Or(refused, inv.checkNodes(c.nodes()))
}

// claimedDevices returns what this container has from the built-in DRA driver, healthy or not.
// The kubelet records claims by pod, and containerd 2.0 shows no CDI names, so only the nodes tell which are this container's.
func (g *grant) claimedDevices() []*device {
	if g.inv == nil || len(g.held.Claims) == 0 {
		return nil
	}
	nodes := g.r.givenNodes()
	return g.inv.where(func(d *device) bool {
		return g.held.claims(d.uuid) && slices.Contains(nodes, d.node) && !d.needsMoreThan(nodes)
	})
}

func (g *grant) becauseOfClaims() {
	g.because(ReasonClaim, "a DRA claim of this pod (%s) brought the GPU's device nodes", strings.Join(g.held.claimNames(), ", "))
}
