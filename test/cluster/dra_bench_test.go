//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

var (
	benchClaims        = flag.Int("claims", 15, "how many claims BenchmarkClaims has each driver prepare")
	benchNVIDIAsDriver = flag.String("nvidia-dra-driver", "", "the absolute path of NVIDIA's gpu-kubelet-plugin, to measure it too")
)

// nvidiasDriver runs that program with the settings of deploy/values/dra-driver.
const nvidiasDriver = `
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: nvidia, namespace: nri-gpu}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nvidia}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: nvidia, namespace: nri-gpu}]
---
apiVersion: v1
kind: Pod
metadata: {name: nvidia, namespace: nri-gpu, labels: {app: nvidia}}
spec:
  serviceAccountName: nvidia
  containers:
    - name: plugin
      image: localhost/nvidia-dra:test
      command: [/usr/bin/gpu-kubelet-plugin, --node-name=gpu-node, --image-name=none, --cdi-root=/run/cdi,
        --nvidia-driver-root=/var/nri-gpu/driver, --nvidia-cdi-hook-path=/var/nri-gpu/bin/nri-gpu-hook]
      securityContext: {privileged: true}
      volumeMounts:
        - {name: driver, mountPath: /driver-root, readOnly: true}
        - {name: cdi, mountPath: /run/cdi}
        - {name: plugins, mountPath: /var/lib/kubelet/plugins}
        - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
  volumes:
    - {name: driver, hostPath: {path: /var/nri-gpu/driver}}
    - {name: cdi, hostPath: {path: /run/cdi}}
    - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
    - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
`

// BenchmarkClaims prints two tables. Run it once: -benchtime 1x.
func BenchmarkClaims(b *testing.B) {
	c := newClusterOn(b, node.Options{Machine: new(simgpu.NewMachine(8))})
	b.Cleanup(func() {
		if b.Failed() {
			fmt.Println(c.try("kubectl", "-n", "nri-gpu", "logs", "nvidia").Stdout)
		}
	})
	const services = "--set=nodeLabels.enabled=true,events.enabled=true"
	memory := "\n| Program | Resident, MiB | Not of a file, MiB |\n|---|---|---|\n"
	fmt.Println("| Driver | The kubelet's call to prepare, median, ms | From `kubectl create` to running, median, ms | Worst, ms |\n|---|---|---|---|")

	c.install("", services, "--set=dra.enabled=true")
	fmt.Printf("| built-in | %s |\n", c.timeClaims(gpuClass))
	memory += fmt.Sprintf("| nri-gpu-kube with labels, events and the driver | %s |\n", c.memoryOf("nri-gpu-kube"))

	c.install("", services)
	c.awaitOutput("GPUsHealthy", "get", "node/gpu-node", "-o", "jsonpath={.status.conditions[*].type}")
	if *benchNVIDIAsDriver != "" {
		c.Import("nvidia-dra", node.Debian().With(func(t tools.Tree) { t.Copy("/usr/bin/gpu-kubelet-plugin", *benchNVIDIAsDriver) }))
		c.apply(nvidiasDriver)
		c.awaitOutput("gpu-0", "get", "resourceslices", "-o", "jsonpath={.items[*].spec.devices[*].name}")
		fmt.Printf("| NVIDIA's | %s |\n", c.timeClaims("gpu.nvidia.com"))
		memory += fmt.Sprintf("| NVIDIA's driver | %s |\n", c.memoryOf("gpu-kubelet-plu"))
	}
	fmt.Printf("%s| nri-gpu-kube with labels and events | %s |\n", memory, c.memoryOf("nri-gpu-kube"))
}

// timeClaims starts one pod at a time. It takes a class that is named as its driver is.
func (c *cluster) timeClaims(class string) string {
	var prepare, start []float64
	for i := range *benchClaims {
		name := fmt.Sprint("job-", i)
		c.apply(claim(name, class, ""))
		c.Dir.Write("pod.json", c.claimPod(name))
		before := c.secondsPreparing(class)
		createdAt := time.Now()
		c.kubectl("create", "--validate=false", "-f", c.Dir.Path("pod.json"))
		start = append(start, c.awaitStart(name).Sub(createdAt).Seconds()*1000)
		prepare = append(prepare, (c.secondsPreparing(class)-before)*1000)
		require.Len(c.t, c.answers(name, "main").GPUs(), 1)
		c.kubectl("delete", "pod,resourceclaim", name, "--now")
	}
	slices.Sort(prepare)
	slices.Sort(start)
	return fmt.Sprintf("%.1f | %.0f | %.0f", prepare[len(prepare)/2], start[len(start)/2], slices.Max(start))
}

// secondsPreparing is the kubelet's own sum, which has the driver's request for the claim in it.
func (c *cluster) secondsPreparing(driver string) float64 {
	series := regexp.MustCompile(`dra_grpc_operations_duration_seconds_sum\{driver_name="` + driver + `".*/NodePrepareResources"\} (\S+)`)
	match := series.FindStringSubmatch(c.kubectl("get", "--raw", "/api/v1/nodes/gpu-node/proxy/metrics"))
	if match == nil {
		return 0
	}
	return tools.Must(strconv.ParseFloat(match[1], 64))
}

// awaitStart returns when containerd started a pod's container. It asks only containerd, which slows the start least.
func (c *cluster) awaitStart(pod string) (startedAt time.Time) {
	filter := &runtimeapi.ContainerFilter{
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{"io.kubernetes.pod.name": pod},
	}
	c.until(pod+" runs", func() error {
		running := tools.Must(c.CRI.ListContainers(c.t.Context(), &runtimeapi.ListContainersRequest{Filter: filter})).GetContainers()
		if len(running) == 0 {
			return fmt.Errorf("it has no container")
		}
		status, err := c.CRI.ContainerStatus(c.t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: running[0].GetId()})
		startedAt = time.Unix(0, status.GetStatus().GetStartedAt())
		return err
	})
	return startedAt
}

// memoryOf takes the name of a process as the kernel has it, in 15 characters.
func (c *cluster) memoryOf(command string) string {
	for _, file := range tools.Must(filepath.Glob(c.Host.Path("/proc/[0-9]*/comm"))) {
		proc := tools.Tree(filepath.Dir(file))
		if proc.Read("comm") != command+"\n" {
			continue
		}
		mebibytes := func(field string) float64 {
			kibibytes := regexp.MustCompile(field + `:\s+(\d+)`).FindStringSubmatch(proc.Read("status"))[1]
			return tools.Must(strconv.ParseFloat(kibibytes, 64)) / 1024
		}
		return fmt.Sprintf("%.1f | %.1f", mebibytes("VmRSS"), mebibytes("RssAnon"))
	}
	c.t.Fatalf("%s does not run", command)
	return ""
}
