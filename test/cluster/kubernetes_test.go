//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func limit(resource string, count int) string {
	return fmt.Sprintf(`"resources": {"limits": {%q: %d}}`, resource, count)
}

func TestAllocations(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "containerd", 4)
	gpus := c.Machine.GPUs
	c.install("{}")
	c.awaitAllocatable("nvidia.com/gpu", 4)

	c.run("each pod gets its own GPU, and the others none", func(t *testing.T) {
		greedy := `"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]`
		c.apply(pod("a", `"`+key+`/container.side": "allocated"`, []string{c.container("main", oneGPU, greedy), c.container("side"), c.container("plain")}) +
			pod("b", "", []string{c.container("main", limit("nvidia.com/gpu", 2))}) +
			pod("none", "", []string{c.container("main", greedy)}) +
			pod("thief", `"`+key+`": "0"`, []string{c.container("main")}) +
			pod("all", `"`+key+`": "all"`, []string{c.container("main", oneGPU)}))
		own := c.allocated("a", "main")
		c.requireGPUs("a", "main", own...)
		c.requireGPUs("a", "side", own...)
		c.requireGPUs("a", "plain")
		require.NotContains(t, c.requireItsAllocation("b", "main").GPUs(), own[0])
		c.requireGPUs("none", "main")
		c.requireRefused("thief", `this pod holds none, and the namespace "default" is not trusted`)
		c.requireRefused("all", "asks for GPU")

		exec := []string{"-n", "nri-gpu", "exec", "daemonset/nri-gpu", "--", "nri-gpu"}
		require.Contains(t, c.kubectl(append(exec, "doctor")...), "Ready: a GPU container would be served.")
		require.Contains(t, c.kubectl(append(exec, "explain", "default/a")...), "container side: injected")
		require.NotContains(t, c.Host.Read("/run/cdi/nri-gpu.json"), `"/host`)

		c.kubectl("delete", "pod", "a", "thief", "all", "--now")
		c.apply(pod("a", "", []string{c.container("main")}) + pod("elsewhere", "", []string{c.container("main", oneGPU)}))
		c.requireGPUs("a", "main")
		c.requireItsAllocation("elsewhere", "main")
	})

	c.run("init containers, sidecars, static pods and the examples", func(t *testing.T) {
		first := fmt.Sprintf(`"initContainers": [%s, %s]`, c.container("sidecar", oneGPU, `"restartPolicy": "Always"`), c.container("init", oneGPU))
		c.apply(pod("steps", "", []string{c.container("main")}, first))
		c.Host.Write("/var/lib/kubelet/manifests/static.json", pod("static", "", []string{c.container("main", oneGPU)}))
		require.NotEqual(t, c.requireItsAllocation("steps", "init").GPUs(), c.requireItsAllocation("steps", "sidecar").GPUs())
		c.requireGPUs("steps", "main")
		c.requireItsAllocation("static-gpu-node", "main")
		c.Host.Remove("/var/lib/kubelet/manifests/static.json")
		c.kubectl("delete", "pod", "steps", "--now")

		c.apply(example("limit.yaml") + "---\n" + example("sidecar.yaml"))
		require.Len(t, c.listedBy("gpu-limit", "main"), 1)
		require.Len(t, c.listedBy("gpu-sidecar", "main"), 1)
		require.Equal(t, c.listedBy("gpu-sidecar", "main"), c.listedBy("gpu-sidecar", "monitor"))

		notes := c.must("helm", "get", "notes", "nri-gpu", "--namespace", "nri-gpu")
		_, smoke, _ := strings.Cut(strings.NewReplacer("\\\n", "", "'", "", "--rm --attach", "", "debian:stable-slim", node.ImageName("cuda")).Replace(notes), "kubectl run")
		smoke, _, _ = strings.Cut(smoke, "\n")
		c.kubectl(append([]string{"run"}, strings.Fields(smoke)...)...)
		require.Len(t, c.listedBy("gpu-test", "gpu-test"), 1)
	})

	for _, flags := range []string{
		`"deviceListStrategy": "envvar", "deviceIDStrategy": "index", "passDeviceSpecs": true`,
		`"deviceListStrategy": "volume-mounts"`,
		`"deviceListStrategy": "cdi-annotations", "deviceIDStrategy": "index"`,
		`"deviceListStrategy": "cdi-cri"`,
	} {
		c.run(strings.NewReplacer(`"`, "", " ", "").Replace(flags), func(t *testing.T) {
			c.install(`{"flags": {"plugin": {` + flags + `}}, "imex": {"channelIDs": [0], "required": true}}`)
			c.awaitAllocatable("nvidia.com/gpu", 4)
			c.apply(pod("a", `"`+key+`/container.side": "allocated"`, []string{c.container("main", limit("nvidia.com/gpu", 2)), c.container("side")}) +
				pod("b", "", []string{c.container("main", oneGPU)}))
			c.requireGPUs("a", "side", c.requireItsAllocation("a", "main").GPUs()...)
			answers := c.requireItsAllocation("b", "main")
			require.Equal(t, "ENXIO", answers["open:/dev/nvidia-caps-imex-channels/channel0"])
			require.Equal(t, "ENOENT", answers["open:/dev/nvidia-caps-imex-channels/channel1"])
			if strings.Contains(flags, "cdi-cri") {
				require.Equal(t, "/usr/lib64/libcuda.so."+simgpu.Version, answers["load:libcuda.so.1"], "the device plugin's own spec, with our hook")
			}
		})
	}

	c.run("time-slicing", func(t *testing.T) {
		c.install(`{"sharing": {"timeSlicing": {"renameByDefault": true, "resources": [{"name": "nvidia.com/gpu", "replicas": 3}]}}}`)
		c.awaitAllocatable("nvidia.com/gpu.shared", 12)
		c.apply(pod("many", "", []string{c.container("main", limit("nvidia.com/gpu.shared", 9))}) + pod("one", "", []string{c.container("main", limit("nvidia.com/gpu.shared", 1))}))
		c.requireItsAllocation("many", "main")
		require.Len(t, c.requireItsAllocation("one", "main").GPUs(), 1)
	})

	c.run("replies like those of HAMi, MPS and a VFIO plugin", func(t *testing.T) {
		c.Host.Write("/var/lib/mps/control", "pipe")
		c.Host.Write("/var/lib/hami/ld.so.preload", "")
		simgpu.Mknod(c.Host, "/dev/vfio/7", 125, 7)
		hami := node.EnvReply(gpus[2].UUID)
		hami.Mounts = []*pluginapi.Mount{{HostPath: "/var/lib/hami/ld.so.preload", ContainerPath: "/etc/ld.so.preload", ReadOnly: true}}
		c.serveScripted("nvidia.com/hami", gpus[0].UUID+"-3", hami)
		mps := node.EnvReply(gpus[1].UUID)
		mps.Envs["CUDA_MPS_PIPE_DIRECTORY"], mps.Mounts = "/mps", []*pluginapi.Mount{{HostPath: "/var/lib/mps", ContainerPath: "/mps"}}
		c.serveScripted("nvidia.com/mps", gpus[1].UUID+"::0", mps)
		c.serveScripted("nvidia.com/GH100", "7", &pluginapi.ContainerAllocateResponse{Devices: []*pluginapi.DeviceSpec{{HostPath: "/dev/vfio/7", ContainerPath: "/dev/vfio/7", Permissions: "rw"}}})
		c.apply(pod("hami", "", []string{c.container("main", limit("nvidia.com/hami", 1))}) + pod("vfio", "", []string{c.container("main", limit("nvidia.com/GH100", 1))}) +
			pod("mps", `"`+key+`/container.side": "`+gpus[1].UUID+`"`, []string{c.container("main", limit("nvidia.com/mps", 1)), c.container("side")}))
		c.requireGPUs("hami", "main", gpus[2].UUID)
		c.requireGPUs("vfio", "main")
		for _, name := range []string{"main", "side"} {
			require.Subset(t, c.requireGPUs("mps", name, gpus[1].UUID), node.Answers{"env:CUDA_MPS_PIPE_DIRECTORY": "/mps", "read:/mps/control": "pipe"})
		}
	})

	divide := func(gpus ...int) {
		machine := *c.Machine
		for _, i := range gpus {
			machine.GPUs[i].MIG = []string{simgpu.UUID("MIG", 2*i), simgpu.UUID("MIG", 2*i+1)}
		}
		c.SetMachine(machine)
		c.awaitOutput(simgpu.UUID("MIG", 2*slices.Max(gpus)+1), "-n", "nri-gpu", "exec", "daemonset/nri-gpu", "--", "nri-gpu", "doctor")
		c.until("the spec has the MIG devices", func() error {
			if !strings.Contains(c.Host.Read("/run/cdi/nri-gpu.json"), simgpu.UUID("MIG", 2*slices.Max(gpus)+1)) {
				return fmt.Errorf("it has not")
			}
			return nil
		})
	}
	c.run("MIG, mixed", func(*testing.T) {
		divide(1)
		c.install(`{"flags": {"migStrategy": "mixed", "plugin": {"deviceIDStrategy": "index"}}}`)
		c.awaitAllocatable("nvidia.com/mig-1g.10gb", 2)
		c.awaitAllocatable("nvidia.com/gpu", 3)
		c.apply(pod("mig", "", []string{c.container("a", limit("nvidia.com/mig-1g.10gb", 1)), c.container("b", limit("nvidia.com/mig-1g.10gb", 1)), c.container("whole", oneGPU)}))
		for _, name := range []string{"a", "b", "whole"} {
			c.requireItsAllocation("mig", name)
		}
	})
	c.run("MIG, single", func(t *testing.T) {
		divide(0, 2, 3)
		c.install(`{"flags": {"migStrategy": "single"}}`)
		c.awaitAllocatable("nvidia.com/gpu", 8)
		c.apply(pod("mig", "", []string{c.container("main", oneGPU)}))
		require.Contains(t, c.requireItsAllocation("mig", "main")[node.ListGPUs], "MIG-")
	})
}

const deviceClass = `{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}, "spec": {}}
{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "gpus"}, "spec": {
	"driver": "gpu.nvidia.com", "allNodes": true, "pool": {"name": "gpus", "generation": 1, "resourceSliceCount": 1}, "devices": [
	{"name": "gpu-3", "attributes": {"index": {"int": 0}}}, {"name": "gpu-2", "attributes": {"index": {"int": 1}}},
	{"name": "complete-2", "attributes": {"index": {"int": 2}}}]}}
`

func claimSpec(index int) string {
	return fmt.Sprintf(`{"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com",
		"selectors": [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].index == %d"}}]}}]}}`, index)
}

// containerd 2.0 shows a plugin no CDI names, so claims must be known by what they injected.
func TestClaimsUpgradesAndReboots(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "containerd-2.0", 4)
	gpus := c.Machine.GPUs
	c.install("{}")
	c.awaitAllocatable("nvidia.com/gpu", 4)
	c.startDRADriver()
	c.awaitOutput("two-allocators", "-n", "nri-gpu", "exec", "daemonset/nri-gpu", "--", "nri-gpu", "doctor")
	c.apply(deviceClass)
	const uses = `"resources": {"claims": [{"name": "gpu"}]}`

	c.run("claims", func(t *testing.T) {
		c.WriteNVIDIASpec("nvidia.com/gpu", "/var/nri-gpu/bin/nri-gpu-hook")
		c.apply(`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "first"}, "spec": {"spec": ` + claimSpec(0) + "}}")
		for name, index := range map[string]int{"second": 1, "complete": 2} {
			c.apply(fmt.Sprintf(`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": %q}, "spec": %s}`, name, claimSpec(index)))
		}
		long := "generated-" + strings.Repeat("x", 50)
		c.apply(
			pod(long, `"`+key+`/container.side": "claim=gpu"`, []string{c.container("main", uses), c.container("side"), c.container("plain")},
				`"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "first"}]`) +
				pod("two", `"`+key+`/container.side": "claim=complete", "`+key+`/container.both": "allocated"`,
					[]string{c.container("main", uses), c.container("complete", `"resources": {"claims": [{"name": "other"}]}`), c.container("side"), c.container("both")},
					`"resourceClaims": [{"name": "gpu", "resourceClaimName": "second"}, {"name": "other", "resourceClaimName": "complete"}]`))
		c.requireGPUs(long, "main", gpus[0].UUID)
		c.requireGPUs(long, "side", gpus[0].UUID)
		c.answers("two", "both")
		holders := c.holders()
		require.Contains(t, holders[gpus[0].UUID], "/main (claim)")
		require.Contains(t, holders[gpus[2].UUID], "default/two/complete (claim) default/two/side (annotation)")
		c.requireGPUs(long, "plain")
		c.requireGPUs("two", "main", gpus[1].UUID)
		require.Contains(t, c.requireGPUs("two", "complete", gpus[2].UUID)["load:libcuda.so.1"], "/usr/lib64/libcuda")
		c.requireGPUs("two", "side", gpus[2].UUID)
		c.requireGPUs("two", "both", gpus[1].UUID, gpus[2].UUID)
		// Only now: the kubelet of 1.34.3 skips a pod's second claim if another pod has had its first prepared.
		c.apply(pod("thief", `"`+key+`/container.side": "claim=complete"`, []string{c.container("main", uses), c.container("side")},
			`"resourceClaims": [{"name": "gpu", "resourceClaimName": "second"}]`))
		c.requireRefused("thief", "claim=complete does not name exactly one GPU claim of this pod")
	})

	c.run("the example of a shared claim", func(t *testing.T) {
		c.apply(strings.ReplaceAll(example("shared-claim.yaml"), "gpu.nri-gpu.io", "gpu.nvidia.com"))
		require.Len(t, c.listedBy("gpu-shared-claim", "first"), 1)
		require.Equal(t, c.listedBy("gpu-shared-claim", "first"), c.listedBy("gpu-shared-claim", "second"))
	})

	// running waits for the deployment's live container to have a GPU, and returns its pod.
	running := func(namespace, app string) (name string) {
		c.until(app+" runs with a GPU", func() error {
			name = c.try("kubectl", "-n", namespace, "get", "pods", "-l", "app="+app, "--field-selector", "status.phase=Running", "-o", "jsonpath={.items[0].metadata.name}").Stdout
			return c.try("kubectl", "-n", namespace, "exec", name, "--", "nvidia-smi", "-L").Err()
		})
		c.awaitStatusOfLive(namespace, name)
		return name
	}
	requireWorkloads := func() {
		c.requireItsAllocation(running("default", "limit"), "main")
		c.requireGPUs(running("default", "claim"), "main", gpus[0].UUID)
		c.requireGPUs("-n nri-gpu "+running("nri-gpu", "manager"), "main", gpus[3].UUID)
	}
	c.apply(deployment("default", "limit", "", c.container("main", oneGPU)) + deployment("nri-gpu", "manager", `"`+key+`": "3"`, c.container("main")+", "+c.container("side")) +
		deployment("default", "claim", "", c.container("main", uses), `"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "first"}]`))
	requireWorkloads()

	t.Log("an upgrade by surge withdraws nothing")
	files := func() string {
		return fmt.Sprint(c.modTime("/run/nvidia/validations/toolkit-ready"), c.modTime("/run/cdi/nri-gpu.json"))
	}
	before := files()
	c.install("{}", "--set", "podAnnotations.release=next")
	require.Equal(t, before, files())

	t.Log("a reboot brings the workloads back with their GPUs")
	boot := c.Host.Read("/proc/sys/kernel/random/boot_id")
	c.Reboot()
	require.NotEqual(t, boot, c.Host.Read("/proc/sys/kernel/random/boot_id"))
	require.False(t, c.Host.Has("/run/nri-gpu"))
	c.start()
	c.startDRADriver()
	requireWorkloads()

	t.Log("after an uninstall, a one-off pod cleans up")
	c.kubectl("delete", "deployments", "--all", "-A", "--cascade=foreground")
	c.must("helm", "uninstall", "nri-gpu", "--namespace", "nri-gpu", "--wait", "--cascade=foreground")
	c.await("the pods are gone", "-n", "nri-gpu", "wait", "--for=delete", "pods", "--all")
	c.kubectl("-n", "nri-gpu", "debug", "node/gpu-node", "--profile=sysadmin", "--image="+node.ImageName("nri-gpu"), "--", "nri-gpu", "cleanup", "--host-root=/host")
	c.awaitOutput("Completed", "-n", "nri-gpu", "get", "pods")
	require.False(t, c.Host.Has("/var/nri-gpu") || c.Host.Has("/run/cdi/nri-gpu.json"))

	t.Log("the plain manifest installs it again")
	c.apply(strings.NewReplacer("nvcr.io/nvidia/k8s-device-plugin:v0.20.2", node.ImageName("device-plugin"), "localhost/nri-gpu:"+version(), node.ImageName("nri-gpu")).
		Replace(tools.Tree(tools.Repo("deploy")).Read("nri-gpu.yaml")))
	c.awaitOutput("Registered device plugin", "-n", "nri-gpu", "logs", "daemonset/nri-gpu-device-plugin")
	c.awaitAllocatable("nvidia.com/gpu", 4)
	c.apply(pod("again", "", []string{c.container("main", oneGPU)}))
	c.requireItsAllocation("again", "main")
}

func (c *cluster) modTime(hostPath string) any {
	return tools.Must(os.Stat(c.Host.Path(hostPath))).ModTime()
}
