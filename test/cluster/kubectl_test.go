//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// plugin runs `kubectl nri-gpu`.
func (c *cluster) plugin(args ...string) node.Result {
	cmd := exec.Command(c.programs["kubectl"], append([]string{"nri-gpu"}, args...)...)
	cmd.Env = []string{"KUBECONFIG=" + c.Dir.Path("kubeconfig"), "PATH=" + tools.Repo("bin")}
	return c.Exec(cmd)
}

// awaitPlugin repeats a command until its output, with single spaces, matches. It returns its exit status.
func (c *cluster) awaitPlugin(pattern string, args ...string) (result node.Result) {
	c.t.Helper()
	c.until(fmt.Sprint(args, " prints ", pattern), func() error {
		result = c.plugin(args...)
		if !regexp.MustCompile(pattern).MatchString(regexp.MustCompile(` +`).ReplaceAllString(result.Stdout+result.Stderr, " ")) {
			return fmt.Errorf("it prints %s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
	c.t.Logf("$ kubectl nri-gpu %s\n%s%s", strings.Join(args, " "), result.Stderr, result.Stdout)
	return result
}

// holders returns those of each device of the first node, without the pods that only manage GPUs.
func (c *cluster) holders() map[string]string {
	c.t.Helper()
	var status struct{ Nodes []report.Status }
	result := c.plugin("status", "-o", "json")
	require.NoError(c.t, json.Unmarshal([]byte(result.Stdout), &status), result.Stderr)
	holders := map[string]string{}
	for _, d := range status.Nodes[0].Devices {
		holders[d.UUID] = fmt.Sprint(d.State, d.Users())
	}
	return holders
}

func (c *cluster) bundle() (string, tools.Tree) {
	c.t.Helper()
	dir := tools.Tree(c.t.TempDir())
	file := c.Dir.Path(strings.ReplaceAll(string(dir), "/", "") + ".tar.gz")
	require.NoError(c.t, c.awaitPlugin("Wrote", "bundle", file).Err())
	output(exec.Command("tar", "-C", string(dir), "--strip-components=1", "-xzf", file))
	return output(exec.Command("tar", "-xzOf", file)), dir
}

func TestTheKubectlPlugin(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "containerd", 3)
	image := node.ImageName("nri-gpu")

	t.Log("before the install, and in a namespace that refuses it")
	require.Error(t, c.awaitPlugin("on gpu-node: nri-gpu is not installed", "doctor").Err())
	c.must("helm", "install", "refused", chart, "--namespace", "strict", "--create-namespace", builtin)
	c.awaitPlugin("label --overwrite namespace strict", "status")
	c.must("helm", "uninstall", "refused", "--namespace", "strict")

	c.install("{}", "--set", "trustedNamespaces={kube-system}")
	c.awaitAllocatable(gpuResource, 3)
	require.NoError(t, c.awaitPlugin("^Ready: 1 of 1 GPU node", "doctor").Err())
	c.awaitPlugin(`gpu-node `+version()+` `+simgpu.Version+` 3 0 3 ok -`, "status")

	t.Log("holders, of which one cannot pull its image")
	const canaries = `"env": [{"name": "TOKEN", "value": "hunter2"}, {"name": "NVIDIA_VISIBLE_DEVICES", "value": "hunter2"}]`
	c.kubectl("-n", "nri-gpu", "create", "secret", "generic", "login", "--from-literal", "password=hunter2")
	c.apply(pod("trainer", `"`+key+`/container.monitor": "allocated"`, []string{c.container("main", oneGPU), c.container("monitor"), c.container("logs", canaries)}) +
		pod("stuck", "", []string{`{"name": "main", "image": "localhost/absent", "imagePullPolicy": "Never", ` + oneGPU + `}`}))
	held := c.allocated("trainer", "main")[0]
	c.answers("trainer", "logs")
	c.awaitPlugin("It waits for its containers to start: .*localhost/absent", "explain", "stuck")
	c.awaitPlugin(" 3 2 1 ok default/stuck, default/trainer", "status")
	c.awaitPlugin(`(?s)default/stuck/main \(allocation\)`, "status", "gpu-node")
	require.Equal(t, "in-use[default/trainer/main (allocation) default/trainer/monitor (annotation)]", c.holders()[held])
	require.Regexp(t, held+` .* MiB +healthy +in-use +default/trainer/main \(allocation\)\n.*monitor.*\n.*device-plugin.*all GPUs`, c.inPod("status").Stdout)
	c.awaitPlugin(`container main: injected\n asked: limit nvidia.com/gpu: 1.*\n given: `+held, "explain", "pod/trainer")
	c.until("the metric has the holder", func() error {
		if metrics := c.metrics(); !strings.Contains(metrics, `nri_gpu_holder{UUID="`+held+`",holder_container="main",holder_namespace="default",holder_pod="trainer",manages="false",mig="",via="allocation"} 1`) {
			return fmt.Errorf("there are %s", metrics)
		}
		return nil
	})

	t.Log("a pod that has no sandbox holds its GPU too, and one that has ended does not")
	c.apply(pod("no-volume", "", []string{c.container("main", oneGPU, `"volumeMounts": [{"name": "v", "mountPath": "/v"}]`)}, `"volumes": [{"name": "v", "configMap": {"name": "absent"}}]`))
	c.awaitPlugin(" 3 3 0 ok default/no-volume, ", "status")
	c.kubectl("delete", "pod", "no-volume", "--now")
	c.apply(pod("done", "", []string{c.container("init", oneGPU)}, `"restartPolicy": "Never"`))
	c.awaitOutput("Completed", "get", "pod", "done")
	c.apply(strings.Replace(pod("exporter", `"`+key+`": "all"`, []string{c.container("main")}), `"name"`, `"namespace": "kube-system", "name"`, 1))
	c.awaitPlugin(` 3 2 1 ok default/stuck, default/trainer \(\+1 pod with all GPUs\)`, "status")
	c.kubectl("-n", "kube-system", "delete", "pod", "exporter", "--now")
	c.kubectl("delete", "pod", "done")

	t.Log("a pod that waits for them, and one that is refused")
	c.apply(pod("waiting", "", []string{c.container("main", limit(gpuResource, 2))}) + pod("greedy", `"`+key+`": "all"`, []string{c.container("main")}))
	c.awaitPlugin(`(?s)Insufficient nvidia.com/gpu.*Who holds the GPUs:.*default/trainer`, "explain", "waiting")
	c.awaitPlugin(`(?s)container main: refused.*not-allowed`, "explain", "-n", "default", "greedy")

	t.Log("the bundle")
	c.awaitLog("hunter2")
	everything, files := c.bundle()
	require.NotContains(t, everything, "hunter2")
	require.Contains(t, everything, "Registered device plugin")
	require.Contains(t, files.Read("nodes/gpu-node/cdi-specs.json"), "nri-gpu.io/gpu")
	require.Contains(t, files.Read("nodes/gpu-node/settings.json"), "kube-system")
	require.Contains(t, files.Read("versions.json"), "v1.34")
	require.False(t, files.Has("not-collected.txt"))

	t.Log("the permissions that the manual lists are enough, and a missing one is named")
	c.awaitPlugin("you lack the permission to list pods", "status", "--as", "viewer")
	c.apply(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(c.section("kubectl", "Permissions"))[1])
	c.kubectl("create", "clusterrolebinding", "viewer", "--clusterrole", "nri-gpu-view", "--user", "viewer")
	c.awaitPlugin("you lack the permission to create pods/exec in the namespace nri-gpu", "doctor", "--as", "viewer")
	c.kubectl("-n", "nri-gpu", "create", "rolebinding", "viewer", "--role", "nri-gpu-ask", "--user", "viewer")
	c.awaitPlugin("^Ready: ", "doctor", "--as", "viewer")
	require.NotContains(t, c.plugin("bundle", c.Dir.Path("viewer.tgz"), "--as", "viewer").Stdout, "Not collected")

	t.Log("a fault, and a node that does not answer")
	machine := *c.Machine
	machine.GPUs[2].Lost = true
	c.SetMachine(machine)
	c.LogKernel(machine.GPUs[2].XidLine(79))
	c.awaitPlugin("warning: gpu-", "status")
	c.awaitPlugin("on gpu-node: .*Xid 79", "doctor")
	c.kubelet.Stop(syscall.SIGKILL)
	require.NoError(t, c.awaitPlugin("gpu-node - - - - - no-answer", "status", "--timeout=3s").Err())
	c.startKubelet()

	t.Log("cleanup spares what is in use")
	c.awaitPlugin("still installed", "cleanup", "--yes", "--image", image)
	c.kubectl("delete", "pods", "waiting", "stuck", "greedy", "--now")
	c.must("helm", "uninstall", "nri-gpu", "--namespace", "nri-gpu")
	require.Error(t, c.awaitPlugin("gpu-node kept a container still mounts", "cleanup", "--yes", "--image", image).Err())
	c.awaitPlugin("gpu-node failed .*localhost/absent", "cleanup", "--yes", "--image", "localhost/absent:1")
	c.kubectl("delete", "pod", "trainer", "--now")
	c.awaitPlugin(`Go on\? .*nothing was removed`, "cleanup", "--image", image)
	require.True(t, c.Host.Has("/var/nri-gpu/bin/nri-gpu-hook"))
	require.NoError(t, c.awaitPlugin("gpu-node removed", "cleanup", "--yes", "--image", image).Err())
	require.False(t, c.Host.Has("/var/nri-gpu") || c.Host.Has("/run/cdi/nri-gpu.json"))
	require.NoError(t, c.awaitPlugin("gpu-node nothing-found", "cleanup", "--yes", "--image", image, "-n", "kube-system").Err())
	require.Empty(t, c.kubectl("get", "pods", "-A", "-o", "name"))
	require.NotRegexp(t, `cleanup\S+ +Active`, c.kubectl("get", "namespaces"))
}
