package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// explanation is the result of explain.
type explanation struct {
	Namespace  string             `json:"namespace"`
	Pod        string             `json:"pod"`
	Node       string             `json:"node"`
	Phase      string             `json:"phase"`
	WaitsFor   string             `json:"waitsFor,omitempty"`
	Containers []report.Container `json:"containers"`
	// Advice and Nodes are for a pod that asks for GPUs, and has found no node.
	Advice []string     `json:"advice,omitempty"`
	Nodes  []nodeStatus `json:"nodes,omitempty"`
	// Problem is why the node, or the nodes, could not be asked.
	Problem *diagnose.Finding `json:"problem,omitempty"`
}

func (c *cluster) explain(ctx context.Context, args []string) error {
	pod, err := c.namedPod(ctx, args)
	if err != nil {
		return err
	}
	e := &explanation{Namespace: pod.Namespace, Pod: pod.Name, Node: pod.Spec.NodeName, Phase: string(pod.Status.Phase)}
	ofRules := c.resourcesOfRulesFor(ctx, pod)
	var fromNode []report.Container
	if pod.Spec.NodeName == "" {
		err = c.explainUnscheduled(ctx, pod, ofRules, e)
	} else {
		fromNode, err = c.askNodeOf(ctx, pod)
		e.WaitsFor = c.whyNotStarted(ctx, pod)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		e.Problem = new(findingOf(err))
	}
	for _, known := range fromNode {
		ofRules = append(ofRules, resourcesInService(known.Purposes)...)
	}
	for _, ctr := range containersOf(pod) {
		e.Containers = append(e.Containers, describeContainer(pod, ctr, fromNode, ofRules))
	}
	if err := c.print(e, e.writeText); err != nil {
		return err
	}
	if e.Problem != nil {
		return errReported
	}
	return nil
}

// workloadKinds holds the words that a user may put before the slash, as in deploy/web, where a namespace is expected.
var workloadKinds = []string{"deploy", "deployment", "job", "cronjob", "statefulset", "sts", "daemonset", "ds", "replicaset", "rs"}

func (c *cluster) namedPod(ctx context.Context, args []string) (*corev1.Pod, error) {
	namespace, name, err := podName(c.namespace, args)
	if err != nil {
		return nil, usageError{err}
	}
	pod, err := c.core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && slices.Contains(workloadKinds, namespace):
		return nil, usageError{fmt.Errorf("explain takes a pod, not a %s; `kubectl get pods` lists them", namespace)}
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the namespace %q has no pod %q; name another namespace with -n", namespace, name)
	case err != nil:
		return nil, apiError("get", "pods", namespace, err)
	}
	return pod, nil
}

// podName takes POD, pod/POD, NAMESPACE/POD and NAMESPACE/pod/POD, with slashes or spaces.
func podName(defaultNamespace string, args []string) (namespace, name string, err error) {
	parts := words(args, "/")
	kind := len(parts) - 2
	if kind >= 0 && slices.Contains([]string{"po", "pod", "pods"}, parts[kind]) {
		parts = slices.Delete(parts, kind, kind+1)
	}
	switch len(parts) {
	case 1:
		return defaultNamespace, parts[0], nil
	case 2:
		return parts[0], parts[1], nil
	}
	return "", "", errors.New("explain takes one pod, such as trainer or ml/trainer")
}

// askNodeOf returns what the pod's node knows of its containers.
func (c *cluster) askNodeOf(ctx context.Context, pod *corev1.Pod) ([]report.Container, error) {
	ours, err := c.ourPods(ctx)
	if err != nil {
		return nil, err
	}
	n := &node{name: pod.Spec.NodeName}
	addPods(map[string]*node{n.name: n}, ours)
	// The node's object only makes an error more exact, so a user need not be allowed to read it.
	object, err := c.core.Nodes().Get(ctx, n.name, metav1.GetOptions{})
	if err == nil {
		n.object = object
	}
	c.explainAbsences(ctx, []*node{n})
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.askExplain(ctx, n, pod)
}

// askExplain returns no container, and no error, for a pod of which the node has none.
func (c *cluster) askExplain(ctx context.Context, n *node, pod *corev1.Pod) ([]report.Container, error) {
	var answer struct{ Containers []report.Container }
	err := c.ask(ctx, n, &answer, "explain", pod.Namespace+"/"+pod.Name)
	if report.HasCode(err, report.NoContainer) || saysNoContainer(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(answer.Containers, func(ctr report.Container) bool { return isOfEarlierPod(ctr, pod) }), nil
}

// isOfEarlierPod reports a container that the node still has of another pod of this name.
func isOfEarlierPod(ctr report.Container, pod *corev1.Pod) bool {
	// The node knows a static pod by its hash, and not by the UID that the API server gives it.
	uids := []string{string(pod.UID), pod.Annotations["kubernetes.io/config.hash"]}
	return ctr.PodUID != "" && !slices.Contains(uids, ctr.PodUID)
}

// describeContainer joins the pod's spec and status with what the node knows.
func describeContainer(pod *corev1.Pod, ctr corev1.Container, fromNode []report.Container, ofRules []string) report.Container {
	asked := askedInSpec(pod, ctr, ofRules...)
	status := containerStatus(pod, ctr.Name)
	for _, known := range fromNode {
		if known.Container == ctr.Name {
			known.Asked = joinNonEmpty("; ", asked, known.Asked)
			known.State = stateOf(status)
			return known
		}
	}
	d := report.Container{Container: ctr.Name, Outcome: "not-created", Asked: asked, GPUs: []string{}}
	switch {
	case pod.Spec.NodeName == "":
		d.Reason = "Unscheduled"
		d.Message = "the pod has no node"
	case status.ContainerID != "":
		d.Outcome = report.Unknown
		d.Reason = "Unknown"
		d.Message = "the node could not be asked, or no longer has it"
		d.State = stateOf(status)
	case pod.Status.Reason != "":
		d.Reason = pod.Status.Reason
		d.Message = pod.Status.Message
	default:
		waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
		d.Reason = cmp.Or(waiting.Reason, "Pending")
		d.Message = cmp.Or(waiting.Message, "the kubelet has not created it yet")
	}
	return d
}

// stateOf describes a container that was created and does not run.
// It leaves out the message of one that ended by itself, which is the workload's own text.
func stateOf(status corev1.ContainerStatus) string {
	waiting := status.State.Waiting
	ended := status.State.Terminated
	switch {
	case status.ContainerID == "":
		return ""
	case waiting != nil:
		return joinNonEmpty(": ", waiting.Reason, waiting.Message)
	case ended != nil && ended.Reason == "StartError":
		return ended.Reason + ": " + ended.Message
	case ended != nil:
		return fmt.Sprintf("%s, with the exit status %d", ended.Reason, ended.ExitCode)
	}
	return ""
}

func (e *explanation) writeText(w io.Writer) {
	where := "with no node"
	if e.Node != "" {
		where = "on " + e.Node
	}
	fmt.Fprintln(w, report.Line(fmt.Sprintf("pod %s/%s: %s %s", e.Namespace, e.Pod, e.Phase, where)))
	if e.WaitsFor != "" {
		fmt.Fprintln(w, "It waits for", report.Line(e.WaitsFor))
	}
	for _, advice := range e.Advice {
		fmt.Fprintln(w, report.Line(advice))
	}
	for _, ctr := range e.Containers {
		fmt.Fprintln(w)
		ctr.WriteText(w)
	}
	if len(e.Nodes) > 0 {
		fmt.Fprintln(w, "\nWho holds the GPUs:")
		statusResult{Nodes: e.Nodes}.writeSummary(w)
	}
	if e.Problem != nil {
		fmt.Fprintf(w, "\n%s %s: %s\n", e.Problem.Severity, e.Problem.Code, report.Line(e.Problem.Message))
		report.WriteFix(w, e.Problem.Fix)
	}
}
