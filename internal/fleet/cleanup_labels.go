package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// isLabelled reports whether nri-gpu-kube has labels or its condition on the node.
func (n *node) isLabelled() bool {
	return n.object != nil && slices.ContainsFunc(n.object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == names.FieldManager
	})
}

// takenLabels returns a finding if another has set one of nri-gpu's labels to another value.
func (n *node) takenLabels() []diagnose.Finding {
	if n.object == nil || n.object.Annotations[names.TakenLabels] == "" {
		return nil
	}
	return []diagnose.Finding{diagnose.LabelTaken.With(strings.Split(n.object.Annotations[names.TakenLabels], ","))}
}

// unlabel applies an empty Node in nri-gpu-kube's name. The API server then removes what only that has set.
func (c *cluster) unlabel(ctx context.Context, n *node) error {
	if !n.isLabelled() {
		return nil
	}
	// With the UID, a node that has gone meanwhile is not created again.
	empty := applycorev1.Node(n.name).WithUID(n.object.UID)
	options := metav1.ApplyOptions{FieldManager: names.FieldManager}
	if _, err := c.core.Nodes().Apply(ctx, empty, options); err != nil {
		return apiError("patch", "nodes", "", err)
	}
	_, err := c.core.Nodes().ApplyStatus(ctx, empty, options)
	return apiError("patch", "nodes/status", "", err)
}

func writesToNode(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Spec.Containers, func(container corev1.Container) bool {
		return slices.Contains(container.Args, "--node-labels") || slices.Contains(container.Args, "--events")
	})
}

// cleanupLabels is --only-labels. It does not ask first, because it removes only labels that nothing keeps up any more.
func (c *cluster) cleanupLabels(ctx context.Context, names []string) error {
	all, err := c.listNodes(ctx)
	if err != nil {
		return err
	}
	nodes, err := c.pickNodes(all, names, (*node).isLabelled)
	if err != nil {
		return err
	}
	pods, err := c.ourPods(ctx)
	if err != nil {
		return err
	}
	addPods(all, pods)
	for _, n := range nodes {
		// Even a moment without its labels costs a node the pods of each DaemonSet that selects one.
		if i := slices.IndexFunc(n.pods, writesToNode); i >= 0 {
			return fmt.Errorf("nothing was removed: the pod %s/%s still keeps the labels or the condition of %s; turn off nodeLabels and events, and wait for the rollout",
				n.pods[i].Namespace, n.pods[i].Name, n.name)
		}
	}
	cleaned, err := eachNode(ctx, c, nodes, func(ctx context.Context, n *node) cleanedNode {
		if !n.isLabelled() {
			return cleanedNode{Name: n.name, Result: report.NothingFound}
		}
		if err := c.unlabel(ctx, n); err != nil {
			return cleanedNode{Name: n.name, Result: report.Failed, Message: err.Error()}
		}
		return cleanedNode{Name: n.name, Result: report.Removed}
	})
	if err != nil {
		return err
	}
	return c.printCleaned(cleaned)
}
