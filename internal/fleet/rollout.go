package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
)

// A new pod that has not failed outright gets this long, before its rollout counts as stuck.
const (
	readyWithin = 3 * time.Minute
	// startedWithin allows for a slow pull. It is also the default deadline of a Deployment.
	startedWithin = 10 * time.Minute
)

// generationLabel is on a DaemonSet's pods. It has the value that the DaemonSet's own annotation had at their creation.
const generationLabel = "pod-template-generation"

// programOf names the chart's DaemonSets, by their component.
var programOf = map[string]string{pluginName: "nri-gpu", devicePluginName: "NVIDIA's device plugin"}

// rollout is what the chart's pods on one node show. The node cannot say this: its old pod answers, and is well.
type rollout struct {
	underWay bool
	findings []diagnose.Finding
}

func (c *cluster) checkRollout(ctx context.Context, n *node) rollout {
	var r rollout
	// The status of a pod is stale while its node is down.
	if n.isDown() {
		return r
	}
	r.findings = slices.Concat(n.uncreated, n.takenLabels())
	for _, pod := range n.pods {
		if !isStaying(pod) {
			continue
		}
		switch {
		case n.hasPredecessorOf(pod):
			cause := c.whyStuck(ctx, pod)
			if cause == "" {
				r.underWay = true
			} else {
				r.findings = append(r.findings, stuck(pod, cause, kubectlOn(pod, "describe pods")))
			}
		// NVIDIA's plugin has no readiness probe, so its old pod is gone by the time that a new one fails.
		case pod.Labels[componentLabel] == devicePluginName:
			if cause := c.whyFailing(ctx, pod); cause != "" {
				r.findings = append(r.findings, diagnose.DevicePluginFailing.With(cause, kubectlOn(pod, "logs --all-containers")))
			}
		}
	}
	return r
}

func stuck(pod *corev1.Pod, cause, command string) diagnose.Finding {
	return diagnose.RolloutStuck.With(programOf[pod.Labels[componentLabel]], cause, command)
}

// isStaying reports a pod of one of the chart's DaemonSets that is not being deleted.
func isStaying(pod *corev1.Pod) bool {
	return programOf[pod.Labels[componentLabel]] != "" && pod.DeletionTimestamp == nil
}

// hasPredecessorOf reports whether the pod's DaemonSet still has an older pod on the node.
func (n *node) hasPredecessorOf(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && slices.ContainsFunc(n.pods, func(other *corev1.Pod) bool {
		isSibling := metav1.IsControlledBy(other, &metav1.ObjectMeta{UID: owner.UID})
		return isSibling && isStaying(other) && other.CreationTimestamp.Before(&pod.CreationTimestamp)
	})
}

// whyFailing completes "The pod ...", if it has failed outright. Otherwise it returns "".
func (c *cluster) whyFailing(ctx context.Context, pod *corev1.Pod) string {
	for _, status := range containerStatuses(pod) {
		waiting := status.State.Waiting
		switch {
		case waiting != nil && isImageFailure(waiting.Reason):
			return joinNonEmpty(": ", "cannot pull its image "+status.Image, waiting.Message)
		case keepsEnding(status):
			return c.describeEnding(ctx, pod, status)
		}
	}
	return ""
}

// keepsEnding lets one failure pass, since the kubelet's second try may succeed.
func keepsEnding(status corev1.ContainerStatus) bool {
	if waiting := status.State.Waiting; waiting != nil {
		return waiting.Reason == "CrashLoopBackOff"
	}
	ended := status.State.Terminated
	return ended != nil && ended.ExitCode != 0 && status.RestartCount > 0
}

// whyStuck completes "The new pod ...". It returns "" for a pod that may yet become ready.
func (c *cluster) whyStuck(ctx context.Context, pod *corev1.Pod) string {
	if cause := c.whyFailing(ctx, pod); cause != "" {
		return cause
	}
	for _, status := range containerStatuses(pod) {
		running := status.State.Running
		switch {
		case running == nil || status.Ready:
		case status.RestartCount > 1:
			return c.describeEnding(ctx, pod, status)
		case time.Since(running.StartedAt.Time) > readyWithin:
			log := c.logOf(ctx, pod, corev1.PodLogOptions{Container: status.Name})
			return joinNonEmpty(": ", "does not become ready", lastError(log))
		default:
			return ""
		}
	}
	return c.whyOverdue(ctx, pod)
}

// whyOverdue is for a pod whose containers do not start, as when it does not fit on the node, or lacks a volume.
func (c *cluster) whyOverdue(ctx context.Context, pod *corev1.Pod) string {
	reason, message := waitsFor(pod)
	patience := readyWithin
	if slices.Contains([]string{"Pending", "ContainerCreating", "PodInitializing"}, reason) {
		patience = startedWithin
	}
	if reason == "" || time.Since(pod.CreationTimestamp.Time) < patience {
		return ""
	}
	return "does not start: " + cmp.Or(message, c.lastFailure(ctx, pod.ObjectMeta), reason)
}

func (c *cluster) describeEnding(ctx context.Context, pod *corev1.Pod, status corev1.ContainerStatus) string {
	ended := lastEnding(status)
	log := ended.Message
	// Only nri-gpu's own containers have the kubelet keep the end of their log.
	if log == "" {
		log = c.logOf(ctx, pod, corev1.PodLogOptions{Container: status.Name, Previous: status.State.Running != nil})
	}
	how := fmt.Sprintf("keeps ending (container %s, %s)", status.Name, cmp.Or(ended.Reason, "Error"))
	return joinNonEmpty(": ", how, lastError(log))
}

// logOf returns "" for a log that cannot be read, since the finding holds without it.
func (c *cluster) logOf(ctx context.Context, pod *corev1.Pod, query corev1.PodLogOptions) string {
	query.TailLines = new(int64(maxLogLines))
	query.LimitBytes = new(int64(maxLogSize))
	log, _ := c.readLog(ctx, pod.Namespace, pod.Name, &query)
	return log
}

// findUncreated finds the rollouts whose new pods Kubernetes refuses to create, as for a quota. No pod shows those.
func (c *cluster) findUncreated(ctx context.Context, nodes []*node) {
	// A user who may not list DaemonSets still learns of every other stuck rollout.
	sets, _ := c.daemonSets(ctx)
	for i := range sets {
		set := &sets[i]
		rollsByItself := set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
		if !rollsByItself || set.Status.UpdatedNumberScheduled >= set.Status.DesiredNumberScheduled {
			continue
		}
		refusal := c.lastFailureEvent(ctx, set.ObjectMeta)
		if refusal.Reason != "FailedCreate" || hasPodSince(set, nodes, refusal.LastTimestamp) {
			continue
		}
		describe := fmt.Sprintf("`kubectl -n %s describe daemonset %s`", set.Namespace, set.Name)
		for _, n := range nodes {
			if pods := n.podsOf(set); len(pods) == 1 && isOutdated(pods[0], set) {
				n.uncreated = append(n.uncreated, stuck(pods[0], "cannot be created: "+refusal.Message, describe))
			}
		}
	}
}

func (n *node) podsOf(set *appsv1.DaemonSet) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(n.pods), func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, set) })
}

func isOutdated(pod *corev1.Pod, set *appsv1.DaemonSet) bool {
	return pod.Labels[generationLabel] != set.Annotations[appsv1.DeprecatedTemplateGeneration]
}

// hasPodSince shows that a refusal is over. Its event stays for an hour.
func hasPodSince(set *appsv1.DaemonSet, nodes []*node, refused metav1.Time) bool {
	for _, n := range nodes {
		for _, pod := range n.podsOf(set) {
			if !pod.CreationTimestamp.Before(&refused) {
				return true
			}
		}
	}
	return false
}
