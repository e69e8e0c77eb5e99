package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/nri-gpu/nri-gpu/internal/names"
)

// gpuResources returns the amounts of GPU resources that are above zero, by name. It takes the names that rules give to GPUs.
func gpuResources(list corev1.ResourceList, ofRules ...string) map[string]int64 {
	amounts := map[string]int64{}
	for name, amount := range list {
		isGPU := names.IsGPUResource(string(name)) || isClassResource(string(name)) || slices.Contains(ofRules, string(name))
		if isGPU && !amount.IsZero() {
			amounts[string(name)] = amount.Value()
		}
	}
	return amounts
}

// limitsOf returns the GPUs that a node must have for the pod, by resource.
func limitsOf(pod *corev1.Pod, ofRules ...string) map[string]int64 {
	return gpuResources(resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}), ofRules...)
}

// askedInSpec names a container's limits and claims, which the node does not see.
func askedInSpec(pod *corev1.Pod, ctr corev1.Container, ofRules ...string) string {
	var parts []string
	limits := gpuResources(ctr.Resources.Limits, ofRules...)
	for _, resource := range slices.Sorted(maps.Keys(limits)) {
		limit := fmt.Sprintf("limit %s: %d", resource, limits[resource])
		if claim := claimFor(pod, ctr.Name, resource); claim != "" {
			limit += ", served by the DRA claim " + claim
		}
		parts = append(parts, limit)
	}
	for _, claim := range ctr.Resources.Claims {
		parts = append(parts, "claim "+claim.Name)
	}
	return strings.Join(parts, "; ")
}
