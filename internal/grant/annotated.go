package grant

import (
	"fmt"
	"slices"

	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

// addAnnotated gives what an annotation names, if the pod holds it or its namespace is trusted.
func (g *grant) addAnnotated(s selection) *refusal {
	needsClaims := s.allocated || len(s.claims) > 0
	if needsClaims && g.held.ClaimsErr != nil {
		return unreadable(g.held.ClaimsErr)
	}
	for _, name := range s.claims {
		if refused := g.addNamedClaim(name); refused != nil {
			return refused
		}
	}
	asked, refused := g.inv.resolve(s.devices)
	if refused != nil {
		return refused
	}
	if s.all {
		asked = appendNew(asked, g.inv.forWorkloads()...)
	}
	held, refused := g.addWhatComesWith(asked, s.allocated)
	if refused != nil {
		return refused
	}
	if s.allocated {
		if len(held) == 0 {
			return g.notHeld("the GPUs that its pod holds", nil)
		}
		g.devices = appendNew(g.devices, held...)
	}
	if g.trusted && (s.all || len(s.devices) > 0) {
		g.because(ReasonAnnotation, "it is annotated in a trusted namespace")
		return g.addTrusted(s)
	}
	for _, d := range asked {
		switch {
		case slices.Contains(held, d):
		case g.held.ClaimsErr != nil:
			return unreadable(g.held.ClaimsErr)
		default:
			return g.notHeld("GPU "+describe([]*device{d}), held)
		}
	}
	g.devices = appendNew(g.devices, asked...)
	g.because(ReasonAnnotation, "it is annotated for what its own pod holds")
	return nil
}

// addWhatComesWith adds what the asked devices' allocations and claims brought, such as the MPS pipe.
// It returns each usable device that the pod holds. One that is not usable matters only if everything is asked for.
func (g *grant) addWhatComesWith(asked []*device, everything bool) (held []*device, _ *refusal) {
	isAsked := func(d *device) bool { return slices.Contains(asked, d) }
	for _, a := range g.held.Allocations {
		devices, refused := g.inv.resolveAllocation(a)
		if refused != nil && everything {
			return nil, refused
		}
		held = appendNew(held, devices...)
		if everything || slices.ContainsFunc(devices, isAsked) {
			if refused := g.addExtras(a.Rest.Env, a.Channels); refused != nil {
				return nil, refused
			}
			g.extras = append(g.extras, sharedPartOf(a))
		}
	}
	for _, c := range g.held.Claims {
		devices, refused := g.inv.resolveClaim(c)
		held = appendNew(held, devices...)
		// A claim's edits come whole, so only to a container that asks for all of its GPUs.
		allUsable := len(devices) > 0 && refused == nil
		allAsked := !slices.ContainsFunc(devices, func(d *device) bool { return !isAsked(d) })
		wholeClaim := allUsable && allAsked
		if c.hasGPU() && (everything || wholeClaim) {
			if refused := g.addClaim(c); refused != nil {
				return nil, refused
			}
		}
	}
	return held, nil
}

func (g *grant) addNamedClaim(name string) *refusal {
	matches := slices.DeleteFunc(slices.Clone(g.held.Claims), func(c Claim) bool { return c.Name != name })
	if len(matches) == 0 {
		prefix, shortened := kubelet.GeneratedPrefix(g.r.Pod.GetName(), name)
		matches = slices.DeleteFunc(slices.Clone(g.held.Claims), func(c Claim) bool { return !c.HasGeneratedName(prefix) })
		ambiguous := shortened && !g.isOnlyEntryWith(prefix, name)
		if len(matches) > 0 && ambiguous {
			return refuse(ReasonNotAllowed, "annotation %s: claim=%.80s is ambiguous, because Kubernetes has shortened the names of this pod's claims to %q. "+
				"Use the value `allocated`, or keep the pod's name and the claim's to 55 characters together", g.r.annotationKey, name, g.held.claimNames())
		}
	}
	if len(matches) != 1 || !matches[0].hasGPU() {
		return refuse(ReasonNotAllowed, "annotation %s: claim=%.80s does not name exactly one GPU claim of this pod, whose claims are %q%s",
			g.r.annotationKey, name, g.held.claimNames(), g.held.doubtAboutClaim())
	}
	return g.addClaim(matches[0])
}

// isOnlyEntryWith reports whether the pod's spec is known, and has this entry, and no other, for claims of that prefix.
func (g *grant) isOnlyEntryWith(prefix, name string) bool {
	applied, known := readApplied(g.r.Pod)
	var entries []string
	for _, entry := range applied.Spec.ResourceClaims {
		if theirs, _ := kubelet.GeneratedPrefix(g.r.Pod.GetName(), entry.Name); theirs == prefix {
			entries = append(entries, entry.Name)
		}
	}
	return known && slices.Equal(entries, []string{name})
}

func (g *grant) addClaim(c Claim) *refusal {
	devices, refused := g.inv.resolveClaim(c)
	g.devices = appendNew(g.devices, devices...)
	g.extras = append(g.extras, c.Edits...)
	return refused
}

func (g *grant) notHeld(what string, held []*device) *refusal {
	var why string
	fix := "Add `nvidia.com/gpu: 1` to a container's resources.limits"
	if len(held) > 0 {
		fix = "Use the value `allocated` for the pod's own GPUs"
	}
	if !g.trusted {
		why = fmt.Sprintf(", and the namespace %q is not trusted", g.r.Pod.GetNamespace())
		fix += ", or, for a pod that manages GPUs, add its namespace to --trusted-namespaces"
	}
	return refuse(ReasonNotAllowed, "annotation %s asks for %s, but this pod holds %s%s. %s%s%s",
		g.r.annotationKey, what, describe(held), why, fix, g.held.doubtAboutLimit(), g.held.doubtAboutClaim())
}
