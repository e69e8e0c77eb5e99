//go:build cluster

package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// claimsCluster runs the built-in DRA driver on four GPUs: a small one, a large one, one that a rule cuts in two, and one with two shares.
type claimsCluster struct {
	*cluster
	small, large, shared string
	// mig holds the UUIDs of a 3g.40gb and a 2g.20gb.
	mig []string
}

// The steps share the cluster, and take their order from the kubelet's slow retries. containerd 2.0 shows a plugin no CDI names.
func TestClaimsAndTheirSoak(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(4)
	machine.NamesActions = true
	gpus := machine.GPUs
	gpus[0].Name, gpus[0].MemoryMiB = "NVIDIA L4", 24<<10
	gpus[1].Name = "NVIDIA H100 80GB HBM3"
	gpus[2].Name = "NVIDIA A100-SXM4-80GB"
	gpus[3].Name, gpus[3].MemoryMiB = "NVIDIA RTX A4000", 16<<10
	c := &claimsCluster{small: gpus[0].UUID, large: gpus[1].UUID, shared: gpus[3].UUID}
	c.cluster = newClusterOn(t, node.Options{Containerd: "containerd-2.0", NoNRI: true, Machine: &machine})

	c.run("the driver alone serves the examples", c.testExamples)
	c.run("a token writes only its own node's slices", c.testPolicy)
	c.run("claims are shared, explained, and kept off a failed GPU", c.testSharingAndHealth)
	c.run("a GPU never has two allocators", c.testOneAllocator)
	c.run("the soak", c.soak)
	c.run("claims outlast the control plane and a reboot, and serve a limit", c.testGatesAndReboot)
	c.run("with NRI, a sidecar gets its pod's claim", c.testSidecars)
	c.run("no slice is left behind", c.testTurningOff)
}

// installDRA takes more rules, as YAML, and more arguments for Helm.
func (c *claimsCluster) installDRA(moreRules string, args ...string) {
	c.t.Helper()
	c.Dir.Write("dra.yaml", `
dra: {enabled: true}
events: {enabled: true}
gpus:
  - {match: {model: "*A100*"}, mig: [3g.40gb, 2g.20gb]}
  - {match: {model: "*A4000*"}, shares: 2}
`+moreRules)
	c.install("{}", append([]string{"--values", c.Dir.Path("dra.yaml")}, args...)...)
}

// all returns each device's UUID as awaitPublished takes it, but for some.
func (c *claimsCluster) all(but ...string) []string {
	all := append([]string{c.small, c.large, c.shared, c.shared}, c.mig...)
	return slices.DeleteFunc(all, func(uuid string) bool { return slices.Contains(but, uuid) })
}

// setLost has a GPU fall off the bus, or return.
func (c *claimsCluster) setLost(uuid string, lost bool) {
	machine := *c.Machine
	i := slices.IndexFunc(machine.GPUs, func(gpu simgpu.GPU) bool { return gpu.UUID == uuid })
	machine.GPUs[i].Lost = lost
	c.SetMachine(machine)
	xid := 154
	if lost {
		xid = 79
	}
	c.LogKernel(machine.GPUs[i].XidLine(xid))
}

func (c *claimsCluster) testExamples(t *testing.T) {
	c.installDRA("")
	require.Equal(t, "daemonset.apps/nri-gpu", c.kubectl("-n", "nri-gpu", "get", "daemonsets", "-o", "name"))
	c.until("the MIG devices are published", func() error {
		devices, _, err := c.publishedDevices()
		c.mig = make([]string, 2)
		for _, device := range devices {
			if profile := device.Attributes["profile"].StringValue; profile != nil {
				c.mig[slices.Index([]string{"3g.40gb", "2g.20gb"}, *profile)] = *device.Attributes["uuid"].StringValue
			}
		}
		if slices.Contains(c.mig, "") {
			return cmp.Or(err, fmt.Errorf("they are %q", c.mig))
		}
		return nil
	})
	c.awaitPublished(c.all()...)
	doctor := c.inPod("doctor")
	require.NoError(t, doctor.Err())
	require.Contains(t, doctor.Stdout, "Ready: a GPU container would be served.")

	c.apply(example("large-claim.yaml") + "---\n" + example("mig-claim.yaml"))
	require.Equal(t, []string{c.large}, c.listedBy("gpu-large-claim", "main"))
	require.ElementsMatch(t, []string{c.Machine.GPUs[2].UUID, c.mig[0]}, c.listedBy("gpu-mig-claim", "main"))
	c.apply(example("claim.yaml") + "---\n" + example("shared-claim.yaml"))
	require.Len(t, c.listedBy("gpu-claim", "main"), 1)
	require.Len(t, c.listedBy("gpu-shared-claim", "first"), 1)
	require.Equal(t, c.listedBy("gpu-shared-claim", "first"), c.listedBy("gpu-shared-claim", "second"))
	require.Contains(t, c.must("helm", "test", "nri-gpu", "--namespace", "nri-gpu", "--logs"), "UUID: GPU-")
	c.kubectl("-n", "nri-gpu", "delete", "pod", "nri-gpu-test")

	t.Log("with the gate off, the check of the gate does not pass")
	c.kubectl("apply", "-f", tools.Repo("deploy/examples/gate-check.yaml"))
	require.Contains(t, c.tryExtendedResource(), "dra.extendedResource needs Kubernetes 1.36")
	c.kubectl("delete", "-f", tools.Repo("deploy/examples/gate-check.yaml"))
}

// tryExtendedResource returns what Helm has against that value on this cluster.
func (c *claimsCluster) tryExtendedResource() string {
	return c.try("helm", "upgrade", "nri-gpu", distFile(c.t, "nri-gpu-*.tgz"), "--namespace", "nri-gpu", "--reuse-values", "--dry-run=server", "--set=dra.extendedResource=true").Stderr
}

func (c *claimsCluster) testPolicy(t *testing.T) {
	ourPod := c.kubectl("-n", "nri-gpu", "get", "pods", "-l", "app.kubernetes.io/component=plugin", "-o", "jsonpath={.items[0].metadata.name}")
	createToken := []string{"-n", "nri-gpu", "create", "token", "nri-gpu-kube"}
	ofNoPod := "--token=" + c.kubectl(createToken...)
	ofOurPod := "--token=" + c.kubectl(append(createToken, "--bound-object-kind=Pod", "--bound-object-name="+ourPod)...)
	write := func(driver, where, pool string) string {
		c.Dir.Write("slice.json", fmt.Sprintf(`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "other"},
			"spec": {"driver": %q, %s, "pool": {"name": %q, "generation": 1, "resourceSliceCount": 1}}}`, driver, where, pool))
		return "--filename=" + c.Dir.Path("slice.json")
	}
	create := func(token, file string) error {
		return c.try("kubectl", token, "create", "--dry-run=server", file).Err()
	}
	const here, there, onlyOwn = `"nodeName": "gpu-node"`, `"nodeName": "other"`, "may write only the ResourceSlices of gpu.nri-gpu.io for that node"
	require.NoError(t, create(ofOurPod, write(gpuClass, here, "gpu-node")))
	require.ErrorContains(t, create(ofNoPod, write(gpuClass, here, "gpu-node")), "only from a pod on a node")
	require.ErrorContains(t, create(ofOurPod, write(gpuClass, there, "gpu-node")), onlyOwn)
	require.ErrorContains(t, create(ofOurPod, write(gpuClass, `"allNodes": true`, "gpu-node")), onlyOwn)
	require.ErrorContains(t, create(ofOurPod, write(gpuClass, here, "other")), onlyOwn)
	require.ErrorContains(t, create(ofOurPod, write("dra.net", here, "gpu-node")), onlyOwn)

	ofOtherNode := write(gpuClass, there, "other")
	c.kubectl("create", ofOtherNode)
	require.ErrorContains(t, c.try("kubectl", ofOurPod, "replace", ofOtherNode).Err(), "orbidden")
	require.ErrorContains(t, c.try("kubectl", ofOurPod, "delete", ofOtherNode).Err(), onlyOwn)
	c.kubectl("delete", ofOtherNode)
}

func (c *claimsCluster) testSharingAndHealth(t *testing.T) {
	const (
		huge   = "device.capacity['gpu.nri-gpu.io'].memory.compareTo(quantity('100Gi')) >= 0"
		config = `"config": [{"opaque": {"driver": "gpu.nri-gpu.io", "parameters": {"sharing": {"strategy": "MPS"}}}}]`
	)
	c.apply(claim("first", gpuClass, hasUUID(c.shared)) + c.claimPod("first") + claim("second", gpuClass, hasUUID(c.shared)) + c.claimPod("second") +
		claim("team", gpuClass, hasUUID(c.small)) + c.claimPod("team") +
		pod("mate", "", []string{c.container("main", usesClaim), c.container("plain")}, withClaim("team")) +
		claim("huge", gpuClass, huge) + c.claimPod("huge") + claim("mps", gpuClass, hasUUID(c.large), config) + c.claimPod("mps"))
	c.requireGPUs("first", "main", c.shared)
	c.requireGPUs("second", "main", c.shared)
	c.requireGPUs("team", "main", c.small)
	c.requireGPUs("mate", "main", c.small)
	c.requireGPUs("mate", "plain")
	c.requireRefused("mps", "has an opaque config for gpu.nri-gpu.io")
	c.apply(claim("third", gpuClass, hasUUID(c.shared)) + c.claimPod("third"))

	c.awaitPlugin(`100Gi.* matches none of the 4 devices left\. For memory they have 16Gi, 24Gi, 80Gi\.`, "explain", "huge")
	c.awaitPlugin(`match 2 devices; 2 taken by other claims`, "explain", "third")
	c.awaitPlugin(`(?s)container main: injected.*a DRA claim of this pod \(team\)`, "explain", "team")
	c.awaitPlugin(`2 taken, 0 free`, "status", "-o", "wide")
	require.Contains(t, c.holders()[c.small], "default/mate/main (claim) default/team/main (claim)")
	require.Contains(t, c.plugin("reset", "gpu-node", c.small, "--yes").Stderr, "is held by default/mate/main")

	t.Log("this cluster drops taints, so a failed GPU leaves the slice, and its pods stay")
	running := c.containerIDs("team", "mate")
	failedAt := time.Now()
	c.setLost(c.small, true)
	c.awaitPublished(c.all(c.small)...)
	t.Log("from the Xid until then:", time.Since(failedAt))
	c.awaitOutput("GPUFailed", "get", "events", "--field-selector", "involvedObject.name=team")
	c.until("the metrics name the holder", func() error {
		if metrics := c.metrics(); !strings.Contains(metrics, `holder_pod="team",manages="false",mig="",via="claim"`) {
			return fmt.Errorf("they are %s", metrics)
		}
		return nil
	})
	c.setLost(c.small, false)
	c.awaitPublished(c.all()...)
	require.Equal(t, running, c.containerIDs("team", "mate"))
}

func (c *claimsCluster) testOneAllocator(t *testing.T) {
	// The kubelet prepares a claim only once its pod has its volumes.
	const lacksVolume = `"volumes": [{"name": "late", "configMap": {"name": "late"}}]`
	late := pod("late", "", []string{c.container("main", usesClaim, `"volumeMounts": [{"name": "late", "mountPath": "/late"}]`)}, lacksVolume, withClaim("late"))
	c.apply(claim("holder", gpuClass, hasUUID(c.small)) + c.claimPod("holder") + claim("late", gpuClass, hasUUID(c.large)) + late)
	c.requireGPUs("holder", "main", c.small)
	require.Equal(t, []string{c.large}, c.claimed("late"))
	running := c.containerIDs("holder")

	t.Log("a rollout moves two GPUs to the device plugin, and the held one waits")
	c.installDRA(`  - {match: {model: ["*L4", "*H100*"]}, offer: limit}
  - {match: {model: "*"}, offer: claim}`, builtin)
	c.awaitOffered(gpuResource, 1)
	require.Equal(t, []string{c.large}, c.offered(gpuResource))
	c.awaitPublished(c.all(c.large)...)
	c.awaitPhases(rules.Pending, rules.Applied, rules.Applied, rules.Applied)
	c.awaitDoctor("because it is held by default/holder")
	require.Equal(t, running, c.containerIDs("holder"))
	c.kubectl("create", "configmap", "late")
	c.kubectl("delete", "pod", "holder", "--now")
	c.requireRefused("late", "has gone to the device plugin since the claim was allocated")
	c.awaitOffered(gpuResource, 2)
	c.awaitPublished(c.all(c.small, c.large)...)

	t.Log("on the way back, a GPU that a limit holds waits too")
	c.apply(pod("limit", "", []string{c.container("main", oneGPU)}))
	held := c.requireItsAllocation("limit", "main").GPUs()
	c.installDRA("")
	c.awaitPublished(c.all(held...)...)
	c.awaitDoctor("because it is held by default/limit")
	c.kubectl("delete", "pod", "limit", "--now")
	c.awaitPublished(c.all()...)

	t.Log("beside NVIDIA's driver, nothing is published")
	theirs := c.startDRADriver()
	c.awaitDoctor("so the built-in DRA driver offers none")
	c.awaitPublished()
	theirs.Stop(syscall.SIGKILL)
	c.Host.Remove("/var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock")
	c.awaitPublished(c.all()...)
}

// turnGatesOn restarts the control plane and the kubelet, of which each is away for a while.
func (c *claimsCluster) turnGatesOn() {
	for _, process := range append(c.controllers, c.apiServer, c.kubelet) {
		process.Stop(syscall.SIGKILL)
	}
	c.gates += ",DRAExtendedResource=true,DRADeviceTaints=true,ResourceHealthStatus=true"
	// With taints, the scheduler of 1.34 waits for this API.
	c.apiFlags = "--runtime-config resource.k8s.io/v1alpha3=true"
	c.startAPIServer()
	c.startControllers()
	c.startKubelet()
}

// forgetDevicePlugin does what the manual asks for on 1.34, whose scheduler takes a count of 0 for a device plugin. The kubelet must not run.
func (c *claimsCluster) forgetDevicePlugin() {
	// This spares the five minutes after which the kubelet forgets a plugin by itself.
	c.Host.Remove(node.DeviceRecord)
	const without = `{"status": {"capacity": {"nvidia.com/gpu": null}, "allocatable": {"nvidia.com/gpu": null}}}`
	c.kubectl("patch", "node", "gpu-node", "--subresource=status", "--type=merge", "--patch", without)
}

func (c *claimsCluster) testGatesAndReboot(t *testing.T) {
	c.apply(claim("bare", gpuClass, hasUUID(c.small)) + c.claimPod("bare") + claim("part", migClass, hasUUID(c.mig[1])) + c.claimPod("part"))
	c.requireGPUs("bare", "main", c.small)
	c.requireGPUs("part", "main", c.mig[1])
	running := c.containerIDs("bare", "part")
	sliceName := c.kubectl("get", "resourceslices", "-o", "name")
	c.kubelet.Stop(syscall.SIGKILL)
	c.forgetDevicePlugin()
	c.turnGatesOn()
	c.await("the new kubelet has deleted the slice", "wait", "--for=delete", sliceName)
	c.awaitPublished(c.all()...)

	t.Log("the class serves a limit, unless another does")
	const rival = `{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "rival"}, "spec": {"extendedResourceName": "nvidia.com/gpu"}}`
	c.apply(rival)
	require.Contains(t, c.tryExtendedResource(), "the DeviceClass rival serves nvidia.com/gpu already")
	c.kubectl("delete", "deviceclass", "rival")
	c.kubectl("apply", "-f", tools.Repo("deploy/examples/gate-check.yaml"))
	// The pod "bare" keeps a GPU that is no longer offered, and must get it back after the reboot too.
	c.installDRA(`  - {match: {model: "*L4"}, offer: none}`, "--set=dra.extendedResource=true")
	c.apply(pod("limit", "", []string{c.container("main", oneGPU)}))
	c.requireGPUs("limit", "main", c.large)
	c.awaitPlugin(`limit nvidia.com/gpu: 1, served by the DRA claim`, "explain", "limit")

	t.Log("a failed GPU is tainted, and its pod's status says so")
	// The kubelet of 1.34 shows health only for a claim that is named as its entry in the pod is.
	c.apply(claim("gpu", gpuClass, hasUUID(c.shared)) + c.claimPod("gpu"))
	health := []string{"get", "pod", "gpu", "-o", "jsonpath=={.status.containerStatuses[0].allocatedResourcesStatus[0].resources[0].health}"}
	c.awaitOutput("=Healthy", health...)
	c.setLost(c.shared, true)
	tainted := c.shared + " NoSchedule"
	c.awaitPublished(append(c.all(c.small, c.shared), tainted, tainted)...)
	c.apply(claim("next", gpuClass, hasUUID(c.shared)) + c.claimPod("next"))
	c.awaitOutput("cannot allocate all claims", "get", "events", "--field-selector", "involvedObject.name=next")
	c.awaitPlugin("2 tainted", "explain", "next")
	c.awaitOutput("=Unhealthy", health...)
	c.setLost(c.shared, false)
	c.requireGPUs("next", "main", c.shared)
	c.awaitOutput("=Healthy", health...)
	c.kubectl("delete", "pods", "gpu", "next", "--now")
	require.Equal(t, running, c.containerIDs("bare", "part"))

	t.Log("bare pods run again after a reboot")
	c.Reboot()
	c.start()
	c.requireRunsAgain("bare", c.small)
	c.requireRunsAgain("limit", c.large)
	c.requireRunsAgain("part", c.mig[1])
	require.Len(t, c.driverSockets(), 1, "the sockets of the last boot are gone")
	// Kubernetes 1.34 keeps a limit's claim for ever if that is deleted before its pod.
	c.kubectl("delete", "pods", "--all", "--now")
}

func (c *claimsCluster) testSidecars(t *testing.T) {
	c.NoNRI = false
	c.ReconfigureContainerd()
	c.until("nri-gpu has connected", func() error {
		if !strings.Contains(c.metrics(), "nri_gpu_connected 1") {
			return fmt.Errorf("it has not")
		}
		return nil
	})
	annotations := `"` + key + `/container.side": "allocated", "` + key + `/container.named": "claim=job"`
	const askUUIDs = "env:NRI_GPU_UUIDS"
	containers := []string{c.container("main", usesClaim), c.container("side"), c.container("named")}
	for i, container := range containers {
		containers[i] = strings.Replace(container, `"stay"`, `"`+askUUIDs+`", "stay"`, 1)
	}
	c.apply(claim("job", gpuClass, hasUUID(c.shared)) + pod("job", annotations, containers, withClaim("job")))
	for _, name := range []string{"main", "side", "named"} {
		answers := c.requireGPUs("job", name, c.shared)
		require.Equal(t, c.answers("job", "main")["load:libcuda.so.1"], answers["load:libcuda.so.1"])
		require.Equal(t, c.shared, answers[askUUIDs])
	}
}

func (c *claimsCluster) testTurningOff(t *testing.T) {
	c.upgrade("", "--set=dra.enabled=false")
	c.until("the kubelet has deleted the slices", func() error {
		_, sliceCount, err := c.publishedDevices()
		if sliceCount > 0 {
			return fmt.Errorf("there are %d", sliceCount)
		}
		return err
	})
	require.Empty(t, c.driverSockets())
}
