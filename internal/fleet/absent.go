package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

// The codes of the findings that are made here. Each has an entry in docs/troubleshooting.md.
const (
	notRunning = "not-running"
	noAnswer   = "no-answer"
	notAllowed = "permission-missing"
)

// problem is why a node has given no result. Its text leaves out the node's name, so that equal ones can be grouped.
type problem report.Finding

func (p problem) Error() string { return p.Message }

func absent(message, fix string) problem {
	return problem{Code: notRunning, Severity: "error", Message: message, Fix: fix}
}

func (c *cluster) daemonSets(ctx context.Context) ([]appsv1.DaemonSet, error) {
	return anyNamespace(c, "daemonsets", func(namespace string) ([]appsv1.DaemonSet, error) {
		list, err := c.apps.DaemonSets(namespace).List(ctx, metav1.ListOptions{LabelSelector: chartLabel})
		return cmp.Or(list, &appsv1.DaemonSetList{}).Items, err
	})
}

// explainAbsences says, for each node with no pod of ours, why that is.
func (c *cluster) explainAbsences(ctx context.Context, nodes []*node) {
	list := sync.OnceValues(func() ([]appsv1.DaemonSet, error) { return c.daemonSets(ctx) })
	uncreated := map[string]problem{}
	for _, n := range nodes {
		if n.plugin != nil {
			continue
		}
		sets, err := list()
		n.absence = absent("nri-gpu is not installed", "Install the chart, as docs/install.md says")
		if err != nil || n.object == nil {
			n.absence = absent("nri-gpu has no pod on the node", "`kubectl describe daemonset -A -l "+chartLabel+"` says why")
			continue
		}
		for _, set := range sets {
			if set.Labels[componentLabel] != pluginName {
				continue
			}
			var keptOff bool
			if n.absence, keptOff = keepsOff(set.Spec.Template.Spec, n.object); keptOff {
				continue
			}
			key := set.Namespace + "/" + set.Name
			if _, known := uncreated[key]; !known {
				uncreated[key] = c.whyUncreated(ctx, &set)
			}
			n.absence = uncreated[key]
			break
		}
	}
}

func keepsOff(spec corev1.PodSpec, node *corev1.Node) (problem, bool) {
	matches := func(spec corev1.PodSpec) bool {
		ok, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}).Match(node)
		return ok
	}
	// A DaemonSet's pods are made to tolerate Kubernetes's own taints.
	counts := func(t *corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/")
	}
	switch taint, tainted := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, spec.Tolerations, counts, true); {
	case !matches(corev1.PodSpec{NodeSelector: spec.NodeSelector}):
		return absent("the node lacks a label of the chart's nodeSelector: "+labels.Set(spec.NodeSelector).String(), "Label the node, or change the chart's nodeSelector"), true
	case !matches(spec):
		return absent("the node's labels do not match the chart's affinity",
			"With the default affinity, run `kubectl label node NODE nvidia.com/gpu.present=true`; otherwise change the chart's affinity"), true
	case tainted:
		return absent("nri-gpu does not tolerate the node's taint "+taint.ToString(), "Add the taint to the chart's tolerations"), true
	}
	return problem{}, false
}

func (c *cluster) whyUncreated(ctx context.Context, set *appsv1.DaemonSet) problem {
	describe := fmt.Sprintf("`kubectl -n %s describe daemonset %s` says more", set.Namespace, set.Name)
	switch message := c.lastFailure(ctx, set.ObjectMeta); {
	case strings.Contains(message, "violates PodSecurity"):
		return absent("Pod Security refuses nri-gpu's pod, which must be privileged",
			fmt.Sprintf("Run `kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged`", set.Namespace))
	case message != "":
		return absent("nri-gpu's pod cannot be created: "+message, describe)
	}
	return absent("nri-gpu's pod has not been created yet", describe)
}

// lastFailure returns the text of an object's newest event of a failure, or "".
func (c *cluster) lastFailure(ctx context.Context, object metav1.ObjectMeta) string {
	list, err := c.core.Events(object.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(object.UID)})
	if err != nil {
		return ""
	}
	failures := slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return !strings.HasPrefix(e.Reason, "Failed") })
	if len(failures) == 0 {
		return ""
	}
	return slices.MaxFunc(failures, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}

// whyNotRunning returns nil if the node's pod can be asked.
func (n *node) whyNotRunning() error {
	if n.plugin == nil {
		return n.absence
	}
	reason, message := waitsFor(n.plugin)
	if reason == "" {
		return nil
	}
	pods := fmt.Sprintf("kubectl -n %s %%s -l %s,%s=%s", n.plugin.Namespace, chartLabel, componentLabel, pluginName)
	switch {
	case n.isDown():
		return absent("the node is not ready, so nri-gpu's pod has not started", "Bring the node back; `kubectl describe node NODE` says more")
	case strings.Contains(reason, "Image"):
		return absent("nri-gpu's image "+n.plugin.Spec.Containers[0].Image+" cannot be pulled",
			"Push the image to a registry that the nodes can reach, and set image.repository, and imagePullSecrets if it needs a login")
	case reason == "CrashLoopBackOff" || reason == "Error" || reason == "OOMKilled":
		return absent("nri-gpu's pod keeps ending ("+reason+")", "`"+fmt.Sprintf(pods, "logs --all-containers")+"` says why")
	}
	return absent(strings.TrimSuffix("nri-gpu's pod is not running: "+reason+": "+message, ": "), "`"+fmt.Sprintf(pods, "describe pods")+"` says more")
}

// waitsFor says why a pod's containers do not run. The reason is empty if they do.
func waitsFor(pod *corev1.Pod) (reason, message string) {
	if scheduled := condition(pod, corev1.PodScheduled); scheduled.Status == corev1.ConditionFalse {
		return cmp.Or(scheduled.Reason, "Unschedulable"), scheduled.Message
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			return cmp.Or(waiting.Reason, "Waiting"), waiting.Message
		}
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return cmp.Or(ended.Reason, "Error"), ""
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return cmp.Or(pod.Status.Reason, string(pod.Status.Phase), "Pending"), pod.Status.Message
	}
	return "", ""
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}
