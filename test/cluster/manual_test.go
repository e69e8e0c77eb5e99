//go:build cluster

package cluster

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

var placeholders = strings.NewReplacer("REGISTRY", "localhost", "NODE ", "gpu-node ", "RELEASE", "old", "-n NAMESPACE", "-n kube-system", "REVISION", "1", "DEPLOYMENT", "web")

// readyToPaste gives the node's images the names that the manual uses.
func (c *cluster) readyToPaste() {
	for ours, theirs := range map[string]string{
		"nri-gpu": "localhost/nri-gpu:" + version(), "device-plugin": "nvcr.io/nvidia/k8s-device-plugin:v0.20.2", "cuda": "docker.io/library/debian:stable-slim",
	} {
		require.NoError(c.t, c.Exec(exec.Command(tools.Path("containerd/ctr"), "--address", c.Root+node.Socket, "--namespace", "k8s.io", "images", "tag", node.ImageName(ours), theirs)).Err())
	}
	c.Dir.Dir("path")
	for _, name := range []string{"helm", "kubectl"} {
		require.NoError(c.t, os.Symlink(c.programs[name], c.Dir.Path("path/"+name)))
	}
	require.NoError(c.t, os.Symlink(tools.Repo("bin/kubectl-nri_gpu"), c.Dir.Path("path/kubectl-nri_gpu")))
	require.NoError(c.t, os.CopyFS(c.Dir.Path("checkout/deploy"), os.DirFS(tools.Repo("deploy"))))
}

func (c *cluster) shell(script string) string {
	c.t.Helper()
	cmd := exec.Command("/bin/sh", "-ec", "exec 2>&1; PATH="+c.Dir.Path("path")+"; cd "+c.Dir.Path("checkout")+"\n"+placeholders.Replace(script))
	cmd.Env, cmd.Stdin = []string{"KUBECONFIG=" + c.Dir.Path("kubeconfig")}, strings.NewReader("y\n")
	result := c.Exec(cmd)
	require.NoError(c.t, result.Err(), "%s\n%s", script, result.Stdout)
	return result.Stdout
}

func (c *cluster) section(page, heading string) string {
	c.t.Helper()
	_, text, found := strings.Cut(repo.Read("docs/"+page+".md"), "# "+heading+"\n")
	require.True(c.t, found, heading)
	text, _, _ = strings.Cut(text, "\n##")
	return text
}

// paste runs the blocks of commands under a heading of the manual, and returns what they print.
func (c *cluster) paste(page, heading string) (printed string) {
	c.t.Helper()
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(c.section(page, heading), -1) {
		printed += c.shell(block[1])
	}
	require.NotEmpty(c.t, printed, heading)
	return printed
}

// pasteReadme runs the README's install.
func (c *cluster) pasteReadme() {
	c.t.Helper()
	_, readme, _ := strings.Cut(repo.Read("README.md"), "```\n\n```sh\n")
	commands, _, _ := strings.Cut(readme, "```")
	require.Regexp(c.t, `gpu-node .* ok `, c.shell(commands))
}

// goBack runs the way back that a step of the migration gives.
func (c *cluster) goBack(heading string) {
	c.t.Helper()
	c.shell(regexp.MustCompile(`\*\*The way back\*\* is .([^\x60]*)`).FindStringSubmatch(c.section("migration", heading))[1])
}

func TestTheInstallPage(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "containerd", 2)
	c.readyToPaste()
	c.paste("install", "Other hosts")
	printed := c.paste("install", "Install the chart")
	require.Contains(t, printed, "(UUID: GPU-")
	require.Contains(t, printed, "Ready: 1 of 1 GPU node")
	require.NotContains(t, printed, "PodSecurity")
	c.paste("install", "Upgrade")
	c.paste("install", "Uninstall")
	require.False(t, c.Host.Has("/var/nri-gpu"))

	c.pasteReadme()
	c.shell("helm uninstall nri-gpu -n nri-gpu; kubectl -n nri-gpu delete pods --all")
	c.shell(regexp.MustCompile("`(kubectl -n nri-gpu debug .*)`").FindStringSubmatch(c.section("install", "Uninstall"))[1])
	require.False(t, c.Host.Has("/var/nri-gpu"))

	require.NotContains(t, c.paste("install", "Without Helm"), "PodSecurity")
	c.awaitRollout()
	require.Contains(t, c.paste("migration", "Try a new GPU pod"), "(UUID: GPU-")

	c.shell("kubectl delete -k deploy")
	require.Contains(t, c.paste("migration", "1. Install nri-gpu beside the operator"), "Ready: ")
}

const nvidiaHandler = `[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = "/etc/cri/base-spec.json"
  options = {BinaryName = "/opt/nvidia/nvidia-container-runtime"}
`

// followTalossGuide makes GPUs work without nri-gpu: through NVIDIA's runtime, its class, and its device plugin in a chart.
func (c *cluster) followTalossGuide() {
	// The runtime needs a spec, which NVIDIA's tool can make only from a usual driver root. So it gets a copy of ours.
	require.NoError(c.t, c.Exec(c.Command("init")).Err())
	c.WriteNVIDIASpec("nvidia.com/gpu", node.NVIDIAHook)
	output(exec.Command("cp", "-a", c.Host.Path("/var/nri-gpu"), c.Host.Path("/var/guide")))
	c.Host.Write("/run/cdi/nvidia.com.json", strings.ReplaceAll(c.Host.Read("/run/cdi/nvidia.com.json"), "/var/nri-gpu/", "/var/guide/"))
	require.NoError(c.t, c.Exec(c.Command("cleanup")).Err())
	c.Host.Copy("/opt/nvidia/nvidia-container-runtime", tools.Path("nvidia/nvidia-container-runtime"))
	c.Host.Write("/etc/nvidia-container-runtime/config.toml", "[nvidia-container-runtime]\nmode = \"cdi\"\n")

	c.apply(`{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}`)
	c.Dir.Write("old/Chart.yaml", "{apiVersion: v2, name: old, version: 1.0.0}")
	c.Dir.Write("old/templates/plugin.yaml", `{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "old"}, "spec": {"selector": {"matchLabels": {"app": "old"}},
  "template": {"metadata": {"labels": {"app": "old"}}, "spec": {"runtimeClassName": "nvidia",
  "volumes": [{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
  "containers": [{"name": "plugin", "image": "localhost/device-plugin:test", "volumeMounts": [{"name": "sockets", "mountPath": "/var/lib/kubelet/device-plugins"}]}]}}}}`)
	c.must("helm", "install", "old", c.Dir.Path("old"), "--namespace", "kube-system")
}

func TestTheMigrationFromTalossGuide(t *testing.T) {
	t.Parallel()
	c := newClusterOn(t, node.Options{Machine: new(simgpu.NewMachine(3)), ContainerdConfig: nvidiaHandler, NoNRI: true})
	c.readyToPaste()
	c.followTalossGuide()
	c.awaitOffered("nvidia.com/gpu", 3)
	const class = `"runtimeClassName": "nvidia"`
	c.apply(pod("job", "", []string{c.container("main", oneGPU)}, class) + deployment("default", "web", "", c.container("main", oneGPU), class))
	own, container := c.allocated("job", "main"), c.liveContainers("job")[0].GetId()
	// After each step the job runs on, and a new pod that names the class gets its own GPU and no other.
	requireUnharmed := func() node.Answers {
		t.Helper()
		c.awaitOffered("nvidia.com/gpu", 3)
		c.apply(pod("new", "", []string{c.container("main", oneGPU)}, class))
		answers := c.answers("new", "main")
		require.Equal(t, c.allocated("new", "main"), answers.GPUs())
		require.NotEqual(t, own, answers.GPUs())
		require.Contains(t, answers["load:libcuda.so.1"], simgpu.Version)
		c.kubectl("delete", "pod", "new")
		require.Equal(t, container, c.liveContainers("job")[0].GetId())
		require.Contains(t, c.kubectl("exec", "job", "--", "nvidia-smi", "-L"), own[0])
		return answers
	}
	require.Regexp(t, `job +nvidia +1`, c.paste("migration", "Before you start"))

	const beside, remove = "1. Install nri-gpu beside it", "2. Remove the old device plugin"
	require.Regexp(t, `(?s)two-allocators.*Ready: `, c.paste("migration", beside))
	requireUnharmed()
	c.goBack(beside)
	c.await("the pods are gone", "-n", "nri-gpu", "wait", "--for=delete", "pods", "--all")
	requireUnharmed()
	c.paste("migration", beside)

	c.paste("migration", remove)
	c.await("the old pod is gone", "-n", "kube-system", "wait", "--for=delete", "pods", "--all")
	requireUnharmed()
	require.Contains(t, c.paste("migration", "Try a new GPU pod"), "(UUID: GPU-")
	require.Regexp(t, `(?s)nvidia +runc.*\(UUID: GPU-`, c.paste("migration", "Replace the class"))
	require.Contains(t, requireUnharmed()["load:libcuda.so.1"], "/usr/lib/nri-gpu/")

	c.paste("migration", "The way back")
	c.goBack(remove)
	c.awaitOutput("Registered device plugin", "-n", "kube-system", "logs", "daemonset/old")
	requireUnharmed()
}
