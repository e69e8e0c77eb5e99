package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

// Of each log, the bundle has the last lines.
const maxLogLines, maxLogSize = 2000, 4 << 20

// bundled is the result of bundle.
type bundled struct {
	File  string `json:"file"`
	Nodes int    `json:"nodes"`
	// Missing says what could not be collected.
	Missing []string `json:"missing"`
}

func (c *cluster) bundle(ctx context.Context, args []string) error {
	file := "nri-gpu-bundle-" + time.Now().Format("20060102-150405") + ".tar.gz"
	if i := slices.IndexFunc(args, func(arg string) bool { return strings.HasSuffix(arg, ".tar.gz") || strings.HasSuffix(arg, ".tgz") }); i >= 0 {
		file, args = args[i], slices.Delete(slices.Clone(args), i, i+1)
	}
	nodes, err := c.findNodes(ctx, args)
	if errors.As(err, &noSuchNode{}) {
		return fmt.Errorf("%w; the name of the bundle's file must end in .tar.gz", err)
	} else if err != nil && !errors.As(err, &noNodes{}) {
		return err
	}
	whyEmpty := err
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; name another file", file)
	} else if err != nil {
		return err
	}
	a := newArchive(out)
	a.miss(whyEmpty)
	if err := errors.Join(c.collect(ctx, a, nodes), a.close(), out.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	result := bundled{file, len(nodes), a.missing}
	return c.print(result, func(w io.Writer) {
		fmt.Fprintf(w, "Wrote %s, with %s.\n", file, report.Count(len(nodes), "node"))
		if len(a.missing) > 0 {
			fmt.Fprintf(w, "Not collected: %s\n", report.Line(some(a.missing, 4)))
		}
		fmt.Fprintln(w, "It names your nodes, namespaces, pods and GPUs. It holds no Secret, and no workload's variables.")
	})
}

func (c *cluster) collect(ctx context.Context, a *archive, nodes []*node) error {
	type answers struct {
		status  nodeStatus
		checked checkedNode
	}
	results, err := eachNode(ctx, c, nodes, func(ctx context.Context, n *node) answers {
		status, checked := c.collectNode(ctx, a, n)
		return answers{status, checked}
	})
	if err != nil {
		return err
	}
	all := &overview{}
	var checked []checkedNode
	for _, r := range results {
		all.Nodes, checked = append(all.Nodes, r.status), append(checked, r.checked)
	}
	findings := sumUp(checked)
	a.addText(func(w io.Writer) { all.writeText(w, true) }, "status.txt")
	a.addJSON(all, "status.json")
	a.addText(findings.writeText, "doctor.txt")
	a.addJSON(findings, "doctor.json")

	server, err := c.core.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if a.miss(while("get", "/version", "", err)) || !json.Valid(server) {
		server = nil
	}
	a.addJSON(map[string]any{"plugin": c.version, "kubernetes": json.RawMessage(server)}, "versions.json")
	c.collectObjects(ctx, a, nodes)
	return ctx.Err()
}

func (c *cluster) collectNode(ctx context.Context, a *archive, n *node) (nodeStatus, checkedNode) {
	if n.object != nil {
		a.addJSON(map[string]any{
			"labels": n.object.Labels, "taints": n.object.Spec.Taints, "conditions": n.object.Status.Conditions,
			"allocatable": n.object.Status.Allocatable, "nodeInfo": n.object.Status.NodeInfo,
		}, "nodes", n.name, "node.json")
	}
	// The logs come first: they are what there is of a node whose commands hang.
	for _, pod := range n.pods {
		a.addJSON(map[string]any{"metadata": slimMeta(pod.ObjectMeta), "spec": slimSpec(pod.Spec), "status": slimStatus(pod.Status)}, "nodes", n.name, pod.Name, "pod.json")
		for _, ctr := range containersOf(pod) {
			if status := containerStatus(pod, ctr.Name); status.ContainerID != "" {
				c.collectLog(ctx, a, n, pod, ctr.Name, false)
				if status.RestartCount > 0 && status.State.Running != nil {
					c.collectLog(ctx, a, n, pod, ctr.Name, true)
				}
			}
		}
	}
	status := c.askStatus(ctx, n, "--with-specs")
	if status.Settings != nil {
		a.addJSON(status.Settings, "nodes", n.name, "settings.json")
		a.addJSON(status.Specs, "nodes", n.name, "cdi-specs.json")
	} else if status.Answered {
		a.miss(fmt.Errorf("the CDI specs of nodes that run nri-gpu %s", status.Version))
	}
	status.Settings, status.Specs = nil, nil
	var raw json.RawMessage
	var doctor nodeDoctor
	err := c.ask(ctx, n, &raw, "doctor")
	if err == nil {
		a.addJSON(raw, "nodes", n.name, "doctor.json")
		err = json.Unmarshal(raw, &doctor)
	}
	a.missOn(n, err)
	return status, n.checked(doctor, err)
}

func (c *cluster) collectLog(ctx context.Context, a *archive, n *node, pod *corev1.Pod, container string, previous bool) {
	query := &corev1.PodLogOptions{Container: container, Previous: previous, TailLines: new(int64(maxLogLines)), LimitBytes: new(int64(maxLogSize))}
	result := c.core.Pods(pod.Namespace).GetLogs(pod.Name, query).Do(ctx)
	log, _ := result.Raw()
	if err := while("get", "pods/log", pod.Namespace, result.Error()); err != nil {
		a.missOn(n, err)
		return
	}
	if previous {
		container += ".previous"
	}
	a.add(withoutRequests(string(log)), "nodes", n.name, pod.Name, container+".log")
}

// collectObjects adds the DaemonSets, and the events of those and of their pods.
func (c *cluster) collectObjects(ctx context.Context, a *archive, nodes []*node) {
	ours := map[string][]string{}
	sets, err := c.daemonSets(ctx)
	a.miss(err)
	for _, set := range sets {
		ours[set.Namespace] = append(ours[set.Namespace], set.Name)
		set.Spec.Template.ObjectMeta, set.Spec.Template.Spec = slimMeta(set.Spec.Template.ObjectMeta), slimSpec(set.Spec.Template.Spec)
		a.addJSON(map[string]any{"metadata": slimMeta(set.ObjectMeta), "spec": set.Spec, "status": set.Status}, "daemonsets", set.Namespace, set.Name+".json")
	}
	for _, n := range nodes {
		for _, pod := range n.pods {
			ours[pod.Namespace] = append(ours[pod.Namespace], pod.Name)
		}
	}
	rows := [][]string{{"TIME", "TYPE", "OBJECT", "REASON", "MESSAGE"}}
	for namespace, names := range ours {
		list, err := c.core.Events(namespace).List(ctx, metav1.ListOptions{})
		a.miss(while("list", "events", namespace, err))
		for _, e := range cmp.Or(list, &corev1.EventList{}).Items {
			if slices.Contains(names, e.InvolvedObject.Name) {
				rows = append(rows, []string{e.CreationTimestamp.UTC().Format(time.RFC3339), e.Type, namespace + "/" + e.InvolvedObject.Name, e.Reason, e.Message})
			}
		}
	}
	slices.SortStableFunc(rows[1:], func(a, b []string) int { return strings.Compare(a[0], b[0]) })
	a.addText(func(w io.Writer) { report.Table(w, rows) }, "events.txt")
}
