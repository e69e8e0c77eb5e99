//go:build cluster

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const (
	product      = "NVIDIA-H100-80GB-HBM3"
	productLabel = "nvidia.com/gpu.product"
)

func TestTheStandaloneInstall(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(2)
	for i := range machine.GPUs {
		machine.GPUs[i].Name = "NVIDIA H100 80GB HBM3"
	}
	c := newClusterOn(t, node.Options{Machine: &machine})
	c.readyToPaste()
	c.pasteReadme()
	c.run("a pod is scheduled by a label", c.checkScheduling)
	c.run("the token is held to its node and its keys", c.checkToken)
	c.run("an idle node sends no writes", c.checkIdle)
	c.run("a label that a person sets stays", c.checkTakenLabel)
	c.run("a holder hears of errors, also those that came while the API server was away", c.checkEvents)
	c.run("a rollout changes the labels, and doubles no Event", c.checkRollout)
	c.run("two pods on one GPU show their own memory in top and in Prometheus", c.checkUse)
	c.run("the labels are kept after /run/nri-gpu is deleted", c.checkDeletedRunDir)
	c.run("what is turned off or uninstalled is removed", c.checkRemoval)
}

func (c *cluster) node() (n corev1.Node) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.kubectl("get", "node/gpu-node", "-o", "json")), &n))
	return n
}

// gpuLabels returns the node's labels of NVIDIA's and of ours.
func (c *cluster) gpuLabels() map[string]string {
	c.t.Helper()
	labels := c.node().Labels
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return !strings.Contains(key, "nvidia.com/") && !strings.Contains(key, "nri-gpu")
	})
	return labels
}

// awaitLabel takes "" for a label that the node lacks.
func (c *cluster) awaitLabel(key, value string) {
	c.t.Helper()
	c.awaitOutput("<"+value+">", "get", "node/gpu-node", "-o", "jsonpath=<{.metadata.labels."+strings.ReplaceAll(key, ".", `\.`)+"}>")
}

// awaitHealth takes "" for a node that lacks the condition.
func (c *cluster) awaitHealth(status string) {
	c.t.Helper()
	c.awaitOutput("<"+status+">", "get", "node/gpu-node", "-o", `jsonpath=<{.status.conditions[?(@.type=="GPUsHealthy")].status}>`)
}

// change upgrades the README's install.
func (c *cluster) change(flags string) {
	c.t.Helper()
	c.shell("helm upgrade nri-gpu deploy/helm/nri-gpu -n nri-gpu --reset-then-reuse-values " + flags)
	c.awaitRollout()
}

// request is an entry of the API server's audit log, which has only those with nri-gpu-kube's token.
type request struct{ Verb, RequestURI, UserAgent string }

func (c *cluster) requests(verbs ...string) (requests []request) {
	c.t.Helper()
	for line := range strings.Lines(c.Dir.Read("audit.log")) {
		var r request
		if json.Unmarshal([]byte(line), &r) == nil && slices.Contains(verbs, r.Verb) && strings.HasPrefix(r.UserAgent, "nri-gpu-kube/") {
			requests = append(requests, r)
		}
	}
	return requests
}

// gpuEvents returns our Events about an object, as REASON: MESSAGE.
func (c *cluster) gpuEvents(name string) []string {
	c.t.Helper()
	events := c.kubectl("get", "events", "--field-selector", "source=nri-gpu,involvedObject.name="+name, "-o", `jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}`)
	return slices.Sorted(strings.FieldsFuncSeq(events, func(r rune) bool { return r == '\n' }))
}

func (c *cluster) checkScheduling(t *testing.T) {
	selecting := func(name, model string) string {
		return pod(name, "", []string{c.container("main", oneGPU)}, fmt.Sprintf(`"nodeSelector": {%q: %q}`, productLabel, model))
	}
	c.apply(selecting("fits", product) + selecting("other", "NVIDIA-L4"))
	c.requireItsAllocation("fits", "main")
	c.requireRefused("other", "didn't match Pod's node affinity/selector")
	c.awaitHealth("True")
	c.awaitLabel("product.nri-gpu.io/"+product, "2")
	t.Log(c.kubectl("get", "nodes", "-L", "nvidia.com/gpu.product,nvidia.com/gpu.count,nvidia.com/gpu.memory"))
}

func (c *cluster) checkIdle(t *testing.T) {
	before := c.requests("create", "patch", "update")
	require.NotEmpty(t, before)
	// Neither a change of the Node by another, nor a snapshot that is written again, is a reason to write.
	c.kubectl("label", "node", "gpu-node", "team=a")
	c.Host.Remove("/run/nri-gpu/status.json")
	time.Sleep(5 * time.Second)
	require.True(t, c.Host.Has("/run/nri-gpu/status.json"))
	require.Equal(t, before, c.requests("create", "patch", "update"))

	reads := c.requests("list", "watch")
	require.NotEmpty(t, reads)
	for _, r := range reads {
		require.Regexp(t, `^/api/v1/nodes\?.*fieldSelector=metadata.name%3Dgpu-node`, r.RequestURI)
	}
}

func (c *cluster) checkTakenLabel(t *testing.T) {
	c.kubectl("label", "--overwrite", "node", "gpu-node", productLabel+"=mine")
	c.awaitPlugin(`label-taken\s+on gpu-node: .* `+productLabel+"="+product, "status")
	require.Equal(t, "mine", c.gpuLabels()[productLabel])

	c.kubectl("label", "node", "gpu-node", productLabel+"-")
	c.awaitLabel(productLabel, product)
	c.awaitPlugin(`gpu-node .* ok `, "status")
}

func (c *cluster) checkEvents(t *testing.T) {
	writes := c.labelWrites()
	c.apply(pod("trainer", "", []string{c.container("main", oneGPU)}, `"restartPolicy": "Never"`) + pod("bystander", "", []string{c.container("main", oneGPU)}))
	held := slices.IndexFunc(c.Machine.GPUs, func(gpu simgpu.GPU) bool { return gpu.UUID == c.allocated("trainer", "main")[0] })
	gpu := c.Machine.GPUs[held]
	c.answers("bystander", "main")
	c.LogKernel(strings.Repeat(gpu.XidLine(31), 500))
	c.awaitOutput("Xid 31 (a program caused a page fault)", "describe", "pod", "trainer")

	c.apiServer.Stop(syscall.SIGKILL)
	healthy := *c.Machine
	broken := healthy
	broken.GPUs = slices.Clone(healthy.GPUs)
	broken.GPUs[held].Lost = true
	c.SetMachine(broken)
	c.LogKernel(gpu.XidLine(79))
	c.killContainer("trainer")
	// A GPU container starts without the API server.
	old := c.liveContainers("bystander")[0].GetId()
	c.killContainer("bystander")
	c.until("the container has started again", func() error {
		if !c.runsOtherContainerThan("bystander", old) {
			return errors.New("it has not")
		}
		return nil
	})
	c.startAPIServer()

	c.awaitOutput("has failed: Xid 79", "describe", "pod", "trainer")
	c.awaitHealth("False")
	t.Log(c.kubectl("describe", "pod", "trainer"))
	events := c.gpuEvents("trainer")
	require.Len(t, events, 3)
	require.Regexp(t, `^GPUFailed: .*Xid 79`, events[0])
	require.Regexp(t, `^GPUXid: .*`+gpu.UUID+`.* had Xid 31`, events[1])
	require.Regexp(t, `^GPUXid: .* had Xid 79 \(the GPU has fallen off the bus\)`, events[2])
	require.Equal(t, events, c.gpuEvents("gpu-node"))
	require.Contains(t, c.kubectl("describe", "node", "gpu-node"), "had Xid 79")
	require.Empty(t, c.gpuEvents("bystander"))
	c.until("NVML has found the GPU to be lost", func() error {
		if status := c.Host.Read("/run/nri-gpu/status.json"); !strings.Contains(status, "GPU is lost") {
			return fmt.Errorf("the snapshot is %s", status)
		}
		return nil
	})

	c.SetMachine(healthy)
	c.awaitHealth("True")
	c.awaitOutput("is healthy again", "describe", "node", "gpu-node")
	require.Equal(t, writes, c.labelWrites(), "a GPU's health changes no label")
}

func (c *cluster) runsOtherContainerThan(pod, id string) bool {
	live := tools.Must(c.CRI.ListContainers(c.t.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}, LabelSelector: map[string]string{"io.kubernetes.pod.name": pod},
	}})).GetContainers()
	return len(live) > 0 && live[0].GetId() != id
}

// labelWrites counts the writes to the Node itself, and not those to its status.
func (c *cluster) labelWrites() int {
	return len(slices.DeleteFunc(c.requests("patch"), func(r request) bool { return strings.Contains(r.RequestURI, "/status") }))
}

func (c *cluster) checkRollout(t *testing.T) {
	events, writes := c.gpuEvents("gpu-node"), c.labelWrites()
	created := len(c.requests("create"))
	c.change(`--set-json 'gpus=[{"shares": 2}]'`)
	c.awaitLabel(productLabel, product+"-SHARED")
	c.awaitLabel("nvidia.com/gpu.replicas", "2")
	c.until("the new pod has sent the Events of the last hour", func() error {
		if sent := len(c.requests("create")) - created; sent < len(events) {
			return fmt.Errorf("it has sent %d", sent)
		}
		return nil
	})
	require.Equal(t, events, c.gpuEvents("gpu-node"))
	require.Equal(t, writes+1, c.labelWrites())

	// With no old pod beside it, the new one's init container publishes a snapshot that knows no rules.
	c.kubectl("-n", "nri-gpu", "patch", "daemonset", "nri-gpu", "--patch", `{"spec": {"template": {"spec": {"nodeSelector": {"nowhere": "true"}}}}}`)
	c.await("the pod is gone", "-n", "nri-gpu", "wait", "--for=delete", "pods", "--all")
	c.kubectl("-n", "nri-gpu", "patch", "daemonset", "nri-gpu", "--patch", `{"spec": {"template": {"spec": {"nodeSelector": null}}}}`)
	c.awaitRollout()
	require.Equal(t, writes+1, c.labelWrites())
}

func (c *cluster) checkDeletedRunDir(*testing.T) {
	c.until("the folder is deleted", func() error { return os.RemoveAll(c.Host.Path("/run/nri-gpu")) })
	c.LogKernel(c.Machine.GPUs[0].XidLine(43))
	c.awaitOutput("had Xid 43", "describe", "node", "gpu-node")
	c.kubectl("label", "node", "gpu-node", productLabel+"-")
	c.awaitLabel(productLabel, product+"-SHARED")
}

func (c *cluster) checkRemoval(t *testing.T) {
	byAPerson := map[string]string{"nvidia.com/gpu.present": "true", "nvidia.com/gpu.family": "mine"}
	c.kubectl("label", "--overwrite", "node", "gpu-node", "nvidia.com/gpu.family=mine")
	requireRemoved := func() {
		t.Helper()
		c.awaitHealth("")
		c.awaitLabel(productLabel, "")
		require.Equal(t, byAPerson, c.gpuLabels())
		require.NotContains(t, c.node().Annotations, "nri-gpu.io/taken-labels")
	}
	c.change("--set nodeLabels.enabled=false,events.enabled=false")
	requireRemoved()
	c.change("")
	require.NotContains(t, c.kubectl("-n", "nri-gpu", "get", "pods,serviceaccounts,clusterroles", "-o", "yaml"), "nri-gpu-kube")

	c.paste("migration", "1. Turn on nri-gpu's own")
	c.awaitRollout()
	c.awaitHealth("True")
	c.awaitLabel(productLabel, product+"-SHARED")
	require.Contains(t, c.shell("kubectl nri-gpu cleanup --only-labels || true"), "nothing was removed: the pod nri-gpu/")

	c.paste("install", "Uninstall")
	requireRemoved()
	require.NotContains(t, c.kubectl("get", "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings", "-o", "name"), "nri-gpu")

	t.Log("a label that a rollback has left behind")
	c.Dir.Write("left.yaml", `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu-node", "labels": {"`+productLabel+`": "left"}}}`)
	c.kubectl("apply", "--server-side", "--field-manager", names.FieldManager, "-f", c.Dir.Path("left.yaml"))
	require.Regexp(t, `gpu-node +removed`, c.shell("kubectl nri-gpu cleanup --only-labels"))
	requireRemoved()
}
