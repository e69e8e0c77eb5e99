package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// server is a simulated API server, for what one real node cannot show. test/cluster has the real one.
type server struct {
	nodes  []corev1.Node
	pods   []corev1.Pod
	sets   []appsv1.DaemonSet
	events []corev1.Event
	// answer plays a node's command. The status -1 never answers.
	answer  func(node, command string) (output any, status int)
	log     string
	latency time.Duration
	// forbidden holds the ends of paths.
	forbidden []string
}

func newServer(nodes ...string) *server {
	s := &server{answer: healthy}
	for _, name := range nodes {
		s.addNode(name, "nvidia.com/gpu.present")
		s.pods = append(s.pods, pluginPod("gpus", name))
	}
	return s
}

func (s *server) addNode(name string, labels ...string) *corev1.Node {
	n := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for _, label := range labels {
		n.Labels[label], n.Status.Allocatable = "true", gpus(2)
	}
	s.nodes = append(s.nodes, n)
	return &s.nodes[len(s.nodes)-1]
}

func gpus(count int64) corev1.ResourceList {
	return corev1.ResourceList{"nvidia.com/gpu": *resource.NewQuantity(count, resource.DecimalSI)}
}

var pluginLabels = map[string]string{"app.kubernetes.io/name": "nri-gpu", componentLabel: pluginName}

func pluginPod(namespace, node string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "on-" + node, Labels: pluginLabels},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: containerName, Image: "r/nri-gpu:1", SecurityContext: &corev1.SecurityContext{Privileged: new(true)}}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
			{Name: containerName, ContainerID: "id", Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}},
	}
}

var twoGPUs = []doctorsGPU{{UUID: "GPU-a", Name: "H100"}, {Index: 1, UUID: "GPU-b", Name: "H100"}}

func healthy(_, command string) (any, int) {
	if command == "doctor" {
		return nodeDoctor{Ready: true, GPUs: twoGPUs}, 0
	}
	status := report.Status{Version: "0.2.0", Driver: "580.1", Devices: devicesOf(twoGPUs)}
	report.Holders{"GPU-a": {{Namespace: "ml", Pod: "trainer", Container: "main", Via: "allocation"}}}.Assign(status.Devices, true)
	return status, 0
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	time.Sleep(s.latency)
	reply := func(code int, value any) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(value)
	}
	refuse := func(code int, reason metav1.StatusReason) {
		reply(code, metav1.Status{
			TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: "Failure", Code: int32(code), Reason: reason,
			Message: `cannot create resource "pods/` + path.Base(r.URL.Path) + `"`,
		})
	}
	parts := strings.Split(r.URL.Path, "/")
	last, before := parts[len(parts)-1], parts[len(parts)-2]
	pod := slices.IndexFunc(s.pods, func(p corev1.Pod) bool { return p.Name == last || p.Name == before })
	switch {
	case slices.ContainsFunc(s.forbidden, func(end string) bool { return strings.HasSuffix(r.URL.Path, end) }):
		refuse(http.StatusForbidden, metav1.StatusReasonForbidden)
	case last == "exec":
		s.exec(w, r, s.pods[pod])
	case last == "log":
		_, _ = w.Write([]byte(s.log))
	case last == "nodes":
		reply(200, corev1.NodeList{Items: s.nodes})
	case last == "daemonsets":
		reply(200, appsv1.DaemonSetList{Items: s.sets})
	case last == "events":
		reply(200, corev1.EventList{Items: s.events})
	case last == "pods":
		reply(200, corev1.PodList{Items: slices.DeleteFunc(slices.Clone(s.pods), func(p corev1.Pod) bool {
			return before != "v1" && before != p.Namespace || r.FormValue("labelSelector") != "" && p.Labels == nil
		})})
	case before == "pods" && pod >= 0:
		reply(200, s.pods[pod])
	case last == "version":
		reply(200, map[string]string{"gitVersion": "v1.34.3"})
	default:
		refuse(http.StatusNotFound, metav1.StatusReasonNotFound)
	}
}

func (s *server) exec(w http.ResponseWriter, r *http.Request, pod corev1.Pod) {
	output, status := s.answer(pod.Spec.NodeName, r.URL.Query()["command"][1])
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{"v5.channel.k8s.io": {Binary: true, Channels: []wsstream.ChannelType{
		wsstream.ReadChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel,
	}}})
	if status < 0 {
		<-r.Context().Done()
		return
	}
	_, channels, err := conn.Open(w, r)
	if err != nil {
		return
	}
	defer conn.Close()
	if text, isError := output.(string); isError {
		_, _ = channels[2].Write([]byte(text))
	} else {
		_ = json.NewEncoder(channels[1]).Encode(output)
	}
	result := metav1.Status{Status: "Success"}
	if status != 0 {
		result = metav1.Status{Status: "Failure", Reason: "NonZeroExitCode", Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: "ExitCode", Message: fmt.Sprint(status)}}}}
	}
	_ = json.NewEncoder(channels[3]).Encode(result)
}

type result struct {
	stdout, stderr string
	status         int
}

// run takes the command line, and what is typed afterwards.
func (s *server) run(t testing.TB, args string, typed ...string) result {
	api := httptest.NewTLSServer(s)
	defer api.Close()
	defer api.CloseClientConnections()
	dir := tools.Tree(t.TempDir())
	dir.Write("config", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c", "users": [{"name": "c", "user": {"token": "t"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]}`, api.URL))
	streams, stdin, stdout, stderr := genericiooptions.NewTestIOStreams()
	stdin.WriteString(cmp.Or(typed...))
	status := Main(t.Context(), "1.2.3", append([]string{"--kubeconfig", dir.Path("config")}, strings.Fields(args)...), streams)
	return result{stdout.String(), stderr.String(), status}
}
