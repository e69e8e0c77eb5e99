package fleet

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func squeeze(text string) string { return regexp.MustCompile(` {2,}`).ReplaceAllString(text, " | ") }

func TestEachNodeIsARow(t *testing.T) {
	s := newServer("good", "hangs", "old", "pulling", "rolling")
	s.addNode("cpu")
	s.pods[3].Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
	starting, impostor := pluginPod("gpus", "rolling"), pluginPod("tenant", "cpu")
	starting.Name, starting.Status, impostor.Spec.Containers[0].SecurityContext = "new", corev1.PodStatus{}, nil
	s.pods = append([]corev1.Pod{starting, impostor, workload("old", 1)}, s.pods...)
	s.answer = func(node, command string) (any, int) {
		switch {
		case node == "hangs":
			return nil, -1
		case node != "old" || command == "doctor":
			return healthy(node, command)
		case command == "version":
			return map[string]string{"version": "0.1.0"}, 0
		case command == "explain":
			return map[string]any{"containers": []report.Container{{Container: "main", Outcome: "injected", Reason: "allocation", GPUs: []string{"GPU-b"}}}}, 0
		}
		return `nri-gpu: "status" is not a command`, 2
	}
	r := s.run(t, "status --timeout 3s")
	require.Zero(t, r.status, r.stderr)
	table, notes, _ := strings.Cut(r.stdout, "\n\n")
	require.Equal(t, `NODE | VERSION | DRIVER | GPUS | IN USE | FREE | HEALTH | HOLDERS
good | 0.2.0 | 580.1 | 2 | 1 | 1 | ok | ml/trainer
hangs | - | - | - | - | - | no-answer | -
old | 0.1.0 | - | 2 | 1 | 1 | ok | ml/job
pulling | - | - | - | - | - | not-running | -
rolling | 0.2.0 | 580.1 | 2 | 1 | 1 | ok | ml/trainer`, squeeze(table))
	require.Contains(t, notes, "on hangs: no answer came within 3s")
	require.Contains(t, notes, "on pulling: nri-gpu's image r/nri-gpu:1 cannot be pulled")
	require.Contains(t, squeeze(s.run(t, "status Node/old,").stdout), "1 | GPU-b | H100 | - | healthy | in-use | ml/job/main (allocation)")

	s.forbidden = []string{"/v1/pods"}
	require.Contains(t, squeeze(s.run(t, "status old -n gpus").stdout), "old | 0.1.0 | - | 2 | 0 | ? |", "nothing is called free unseen")
}

func workload(node string, count int64) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "job"}, Status: corev1.PodStatus{Phase: corev1.PodPending},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Limits: gpus(count)}}}},
	}
}

func TestWhyWeDoNotRunOnAGPUNode(t *testing.T) {
	var values corev1.PodSpec
	require.NoError(t, yaml.Unmarshal([]byte(tools.Tree(tools.Repo("deploy/helm/nri-gpu")).Read("values.yaml")), &values))
	for _, term := range values.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		require.True(t, (&node{object: newServer().addNode("n", term.MatchExpressions[0].Key)}).hasGPU(), term)
	}
	for want, change := range map[string]func(*server, *corev1.PodSpec){
		"nri-gpu is not installed":                  func(s *server, _ *corev1.PodSpec) { s.sets = nil },
		"lacks a label of the chart's nodeSelector": func(_ *server, spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"a": "b"} },
		"do not match the chart's affinity": func(s *server, _ *corev1.PodSpec) {
			s.nodes[0].Labels, s.nodes[0].Status.Capacity = nil, gpus(1)
		},
		"does not tolerate the node's taint gpu:NoSchedule": func(s *server, _ *corev1.PodSpec) {
			s.nodes[0].Spec.Taints = []corev1.Taint{{Key: "node.kubernetes.io/unschedulable", Effect: "NoSchedule"}, {Key: "gpu", Effect: "NoSchedule"}}
		},
		"namespace gpus pod-security.kubernetes.io/enforce=privileged": func(s *server, _ *corev1.PodSpec) {
			s.events = []corev1.Event{{Reason: "Failed", Message: `pods "a" is forbidden: violates PodSecurity "baseline:latest"`}}
		},
		"cannot be created: exceeded quota": func(s *server, _ *corev1.PodSpec) {
			s.events = []corev1.Event{{Reason: "Failed", Message: "exceeded quota"}}
		},
	} {
		s := newServer()
		s.addNode("n", "nvidia.com/gpu.present")
		s.sets = []appsv1.DaemonSet{{ObjectMeta: metav1.ObjectMeta{Namespace: "gpus", Labels: pluginLabels}}}
		s.sets[0].Spec.Template.Spec.Affinity = values.Affinity
		change(s, &s.sets[0].Spec.Template.Spec)
		r := s.run(t, "doctor")
		require.Contains(t, r.stdout, want)
		require.Equal(t, 1, r.status)
	}
}

func TestDoctorGivesEachFixOnce(t *testing.T) {
	s := newServer("a", "b", "c", "d")
	s.addNode("cpu")
	s.pods = append(s.pods, pluginPod("gpus", "cpu"))
	patch := report.Finding{Code: "nri-unavailable", Severity: "error", Message: "NRI is off", Fix: "Apply this:\nmachine:\n  files: []"}
	lost := func(gpu string) report.Finding {
		return report.Finding{Code: "gpu-lost", Severity: "warning", Message: gpu + " is lost", Fix: "Reboot"}
	}
	findings := map[string][]report.Finding{"a": {lost("GPU-a"), patch}, "b": {patch}, "c": {lost("GPU-c")}, "cpu": {{Code: "no-gpu", Severity: "error"}}}
	s.answer = func(node, _ string) (any, int) {
		if node == "c" || node == "d" {
			return nodeDoctor{Ready: true, Findings: findings[node]}, 0
		}
		return nodeDoctor{Findings: findings[node]}, 1
	}
	require.Equal(t, result{status: 1, stdout: `error nri-unavailable
  on a, b: NRI is off
Fix: Apply this:

machine:
  files: []

warning gpu-lost
  on a: GPU-a is lost
  on c: GPU-c is lost
Fix: Reboot

Not ready: 2 of 4 GPU nodes would serve a GPU container.
`}, s.run(t, "doctor"))
	require.Zero(t, s.run(t, "doctor c d cpu").status, "a node that was never said to have a GPU is no fault")
	require.Equal(t, 1, s.run(t, "doctor cpu").status)
	s.nodes[4].Labels["nvidia.com/gpu.present"] = "true"
	require.Equal(t, 1, s.run(t, "doctor c d cpu").status)
}

func TestWhatAPendingPodWaitsFor(t *testing.T) {
	for want, change := range map[string]func(*server, *corev1.Pod){
		"a node: 0/1 nodes: Insufficient": func(*server, *corev1.Pod) {},
		"Who holds the GPUs:\nNODE":       func(*server, *corev1.Pod) {},
		"3 of nvidia.com/gpu, and no node offers more than 2": func(_ *server, p *corev1.Pod) {
			p.Spec.Containers = append(p.Spec.Containers, workload("", 2).Spec.Containers...)
		},
		"No node offers a GPU": func(s *server, _ *corev1.Pod) { s.nodes[0].Status.Allocatable = gpus(0) },
		"No node offers nvidia.com/gpu. They offer nvidia.com/gpu.shared.": func(s *server, _ *corev1.Pod) {
			s.nodes[0].Status.Allocatable = corev1.ResourceList{"nvidia.com/gpu.shared": gpus(4)["nvidia.com/gpu"]}
		},
		"its scheduling gate queue": func(_ *server, p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}} },
		"its containers to start: MountVolume failed": func(s *server, p *corev1.Pod) {
			p.Spec.NodeName, p.Status.Conditions, s.events = "a", nil, []corev1.Event{{Reason: "Failed", Message: "MountVolume failed"}}
			s.answer = func(string, string) (any, int) { return "nri-gpu: the pod has no container on this node", 1 }
		},
	} {
		s, pod := newServer("a"), workload("", 1)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/1 nodes: Insufficient"}}
		change(s, &pod)
		s.pods = append(s.pods, pod)
		r := s.run(t, "explain ml/job")
		require.Contains(t, r.stdout, want)
		require.Contains(t, r.stdout, "container main: not-created\n  asked: limit nvidia.com/gpu: 1\n")
		require.Zero(t, r.status)
	}
}

func TestExplainIsOfThisPodAndItsState(t *testing.T) {
	s, pod := newServer("a"), workload("a", 1)
	pod.UID = "new"
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", ContainerID: "1", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "RunContainerError"}}}}
	s.pods = append(s.pods, pod)
	for uid, outcome := range map[string]string{"new": "injected", "earlier": "unknown"} {
		s.answer = func(string, string) (any, int) {
			return map[string]any{"containers": []report.Container{{PodUID: uid, Container: "main", Outcome: "injected"}}}, 0
		}
		require.Regexp(t, "(?s)container main: "+outcome+".*state: RunContainerError", s.run(t, "explain ml/job").stdout)
	}
}

func TestHowAPodIsNamed(t *testing.T) {
	for typed, want := range map[string]string{"job": "here/job", "pod/job": "here/job", "pods job": "here/job", "ML/Job": "ml/job", "ml job": "ml/job", "ml/pod/job": "ml/job", "pod": "here/pod"} {
		namespace, name, err := podName("here", strings.Fields(typed))
		require.NoError(t, err)
		require.Equal(t, want, namespace+"/"+name)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		args, forbidden, want string
		status                int
	}{
		{"status", "/exec", "on a, b: you lack the permission to create pods/exec in the namespace gpus", 1},
		{"doctor", "/exec", "error permission-missing", 1},
		{"status", "/v1/pods", "you lack the permission to list pods in the whole cluster; that permission in nri-gpu's namespace will do", 1},
		{"status -n gpus", "/v1/pods", "ml/trainer", 0},
		{"status", "/nodes", "warning: you lack the permission to list nodes", 0},
		{"explain job", "/job", "you lack the permission to get pods in the namespace default", 1},
		{"explain job", "", `the namespace "default" has no pod "job"`, 1},
		{"explain deploy/web", "", "explain takes a pod, not a deploy", 2},
		{"bundle out.zip", "", "must end in .tar.gz", 1},
		{"explain", "", "explain takes one pod", 2},
		{"status c", "", `found no node "c"`, 1},
		{"status -l a=b=c", "", "--selector", 2},
		{"status -o yaml", "", "--output must be text, wide or json", 2},
		{"status --parallel 0", "", "above zero", 2},
		{"stats", "", "Did you mean this?\n\tstatus", 2},
		{"cleanup --image r/nri-gpu:1 --yes", "", "nri-gpu is still installed, as the pod gpus/on-a on a", 1},
	} {
		s := newServer("a", "b")
		s.forbidden = strings.Fields(c.forbidden)
		r := s.run(t, c.args)
		require.Contains(t, r.stdout+r.stderr, c.want, c.args)
		require.Equal(t, c.status, r.status, c.args)
	}
}

func TestCleanupAsksBeforeItDoesAnything(t *testing.T) {
	s := newServer()
	s.addNode("a").Status.Images = []corev1.ContainerImage{{Names: []string{"r/nri-gpu@sha256:1", "r/nri-gpu:1"}}}
	s.addNode("cpu")
	s.forbidden = []string{"/namespaces"}
	for typed, want := range map[string]string{"": "nothing was removed", "no\n": "nothing was removed", "Y\r\n": "permission to create namespaces"} {
		r := s.run(t, "cleanup", typed)
		require.Contains(t, r.stderr, "the image r/nri-gpu:1 as root on 1 node of")
		require.Contains(t, r.stderr, want)
	}
	require.Contains(t, s.run(t, "cleanup --yes").stderr, "name nri-gpu's image with --image", "nobody would see the guess")
}

const hostile = "x\x1b]0;title\a\u009b2J\u202e\r\nFORGED"

func TestNoTextSteersTheTerminal(t *testing.T) {
	s, pod := newServer("a", "b"), workload("a", 1)
	pod.Status.Message = hostile
	s.pods = append(s.pods, pod)
	s.answer = func(node, _ string) (any, int) {
		if node == "b" {
			return hostile, 1
		}
		device := report.Device{UUID: hostile, Model: hostile, Fault: hostile, Holders: []report.Holder{{Pod: hostile}}}
		return map[string]any{
			"version": hostile, "holdersError": hostile, "devices": []report.Device{device}, "findings": []report.Finding{{Code: hostile, Message: hostile, Fix: "\x1b[2J"}},
			"containers": []report.Container{{Container: "main", Asked: hostile, Message: hostile, GPUs: []string{hostile}, Faults: []string{hostile}}},
		}, 0
	}
	for _, args := range []string{"status", "status -o wide", "doctor", "explain ml/job"} {
		text, asJSON := s.run(t, args), s.run(t, args+" -o json")
		require.Contains(t, text.stdout, `x\u001b]0;title`, args)
		require.NotRegexp(t, "[\x1b\a\r\u009b\u202e]|\nFORGED", text.stdout+text.stderr+asJSON.stdout, args)
		var decoded any
		require.NoError(t, json.Unmarshal([]byte(asJSON.stdout), &decoded))
		require.Contains(t, fmt.Sprint(decoded), hostile, "JSON keeps its meaning")
	}
}

// Each request takes 50 ms, and each node's command 500 ms more.
func Benchmark500Nodes(b *testing.B) {
	var names []string
	for i := range 500 {
		names = append(names, fmt.Sprint("node-", i))
	}
	s := newServer(names...)
	s.latency = 50 * time.Millisecond
	s.answer = func(node, command string) (any, int) {
		time.Sleep(500 * time.Millisecond)
		return healthy(node, command)
	}
	for _, command := range []string{"status", "doctor", "bundle"} {
		b.Run(command, func(b *testing.B) {
			for b.Loop() {
				b.Chdir(b.TempDir())
				r := s.run(b, command+" -o json")
				require.Zero(b, r.status, r.stderr)
				require.NotContains(b, r.stdout, "answer came")
			}
		})
	}
}

func TestTheManualHasEachCommandAndFlag(t *testing.T) {
	manual := tools.Tree(tools.Repo("docs")).Read("kubectl.md")
	for _, cmd := range (&options{kubectl: genericclioptions.NewConfigFlags(false)}).rootCommand().Commands() {
		require.True(t, cmd.Name() == "version" || strings.Contains(manual, "\n## "+cmd.Name()+"\n"), cmd.Name())
		for _, flag := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(cmd.LocalFlags().FlagUsages(), -1) {
			require.Contains(t, manual, "| `"+flag[1]+"` |")
		}
	}
}
