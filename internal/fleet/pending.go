package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// whyNotStarted says what a pod that has a node waits for. It returns "" for a pod that is not pending.
func (c *cluster) whyNotStarted(ctx context.Context, pod *corev1.Pod) string {
	if pod.Status.Phase != corev1.PodPending {
		return ""
	}
	reason, message := waitsFor(pod)
	return "its containers to start: " + cmp.Or(message, c.lastFailure(ctx, pod.ObjectMeta), reason)
}

// explainUnscheduled says what a pod with no node waits for, and, if it asks for GPUs, who holds them.
func (c *cluster) explainUnscheduled(ctx context.Context, pod *corev1.Pod, ofRules []string, e *explanation) error {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		e.WaitsFor = "its scheduling gate " + gates[0].Name + " to be removed"
		return nil
	}
	e.WaitsFor = "a node: " + cmp.Or(scheduledCondition(pod).Message, "the scheduler "+pod.Spec.SchedulerName+" has not tried it yet")
	limits := limitsOf(pod, ofRules...)
	if len(limits) == 0 && len(pod.Spec.ResourceClaims) == 0 {
		return nil
	}
	e.Advice = c.adviseOnClaims(ctx, pod)
	status, err := c.readStatus(ctx, nil)
	if err != nil {
		return err
	}
	e.Nodes = status.Nodes
	e.Advice = append(e.Advice, adviseOn(limits, status.Nodes, status.dra)...)
	return nil
}

// adviseOn names each limit that no node could meet, even if all of its GPUs were free, and each that DRA may meet.
func adviseOn(limits map[string]int64, nodes []nodeStatus, dra draOffer) []string {
	// A user who may not list nodes does not learn what they offer.
	offersKnown := slices.ContainsFunc(nodes, func(n nodeStatus) bool { return n.Offered != nil })
	if !offersKnown {
		return nil
	}
	largest := largestOffers(nodes)
	var advice []string
	for _, resource := range slices.Sorted(maps.Keys(limits)) {
		fitsDevicePlugin := largest[resource] >= limits[resource]
		switch {
		case fitsDevicePlugin:
		case dra.err != nil:
			const unknown = "No device plugin offers %d of %s on one node. Whether a DRA driver does is not known: %v."
			advice = append(advice, fmt.Sprintf(unknown, limits[resource], resource, dra.err))
		case dra.mayServe(resource, largest[resource]):
			advice = append(advice, dra.adviseOn(resource))
		case largest[resource] > 0:
			advice = append(advice, fmt.Sprintf("It asks for %d of %s, and no node offers more than %d.", limits[resource], resource, largest[resource]))
		case len(nodesAwaiting(resource, nodes)) > 0:
			const waits = "No node offers %s yet: a rule gives that name on %s, where the change waits until the GPU is free."
			advice = append(advice, fmt.Sprintf(waits, resource, joinFirst(nodesAwaiting(resource, nodes), 8)))
		default:
			advice = append(advice, adviseOnUnoffered(resource, nodes, dra))
		}
	}
	return slices.Compact(advice)
}

// nodesAwaiting returns the nodes on which a change that is pending would offer the resource.
func nodesAwaiting(resource string, nodes []nodeStatus) (names []string) {
	awaits := func(p report.Purpose) bool {
		isWantedMIG := slices.ContainsFunc(p.Settings.MIG, func(profile string) bool { return rules.MIGResource(profile) == resource })
		isWanted := p.Settings.Resource == resource || (p.Settings.Resource == "" && isWantedMIG)
		return isWanted && p.Change == rules.Pending
	}
	for _, n := range nodes {
		if slices.ContainsFunc(n.Purposes, awaits) {
			names = append(names, n.Name)
		}
	}
	return names
}

// adviseOnUnoffered is for a resource that neither a device plugin nor a DeviceClass has.
func adviseOnUnoffered(resource string, nodes []nodeStatus, dra draOffer) string {
	offered := slices.Collect(maps.Keys(largestOffers(nodes)))
	for _, n := range nodes {
		offered = append(offered, n.ServedByDRA...)
	}
	slices.Sort(offered)
	offered = slices.Compact(offered)
	switch {
	case len(offered) > 0:
		return fmt.Sprintf("No node offers %s. They offer %s.", resource, strings.Join(offered, ", "))
	case len(dra.nodes) > 0:
		return fmt.Sprintf("A DRA driver has the GPUs, and no DeviceClass serves %s. Give the pod a claim, "+
			"or on Kubernetes 1.36 or later make that the extendedResourceName of a class (Helm: dra.extendedResource).", resource)
	default:
		return "No node offers a GPU to the scheduler. `kubectl nri-gpu doctor` says why."
	}
}

// largestOffers returns the most that one node offers, by resource.
func largestOffers(nodes []nodeStatus) map[string]int64 {
	largest := map[string]int64{}
	for _, n := range nodes {
		for resource, amount := range n.Offered {
			largest[resource] = max(largest[resource], amount)
		}
	}
	return largest
}
