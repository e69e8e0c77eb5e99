//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const (
	key    = "devices.nri-gpu.io"
	oneGPU = `"resources": {"limits": {"nvidia.com/gpu": 1}}`
)

// container returns a container of a CUDA image, which asks about every GPU and stays. fields are more JSON fields.
func (c *cluster) container(name string, fields ...string) string {
	ask := []string{
		node.ListGPUs, "load:libcuda.so.1", "env:CUDA_MPS_PIPE_DIRECTORY", "read:/mps/control", "read:/proc/self/mountinfo",
		"open:/dev/nvidia-caps-imex-channels/channel0", "open:/dev/nvidia-caps-imex-channels/channel1", "open:/dev/gdrdrv",
	}
	for _, gpu := range c.Machine.GPUs {
		ask = append(ask, "open:"+gpu.Node(), fmt.Sprintf("mknod:%d:%d", simgpu.Major, gpu.Minor))
	}
	if name != "init" {
		ask = append(ask, "stay")
	}
	return fmt.Sprintf(`{"name": %q, "image": %q, "args": %s%s}`, name, node.ImageName("cuda"), tools.Must(json.Marshal(ask)), more(fields))
}

func more(fields []string) string { return strings.Join(append([]string{""}, fields...), ", ") }

// pod returns a pod. annotations and fields are JSON fields.
func pod(name, annotations string, containers []string, fields ...string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "annotations": {%s}},
		"spec": {"terminationGracePeriodSeconds": 1, "containers": [%s]%s}}`+"\n", name, annotations, strings.Join(containers, ", "), more(fields))
}

func (c *cluster) answers(pod, container string) (answers node.Answers) {
	c.t.Helper()
	c.until(pod+"/"+container+" has answered", func() (err error) {
		result := c.try("kubectl", append([]string{"logs", "-c", container}, strings.Fields(pod)...)...)
		answers, err = node.ParseAnswers(result.Stdout + result.Stderr)
		return err
	})
	return answers
}

// allocated returns the devices that the kubelet picked, which the product does not look at.
func (c *cluster) allocated(pod, container string) []string {
	c.t.Helper()
	c.answers(pod, container)
	uid := c.kubectl("get", "pod", pod, "-o", `go-template={{or (and .metadata.annotations (index .metadata.annotations "kubernetes.io/config.hash")) .metadata.uid}}`)
	var record struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID, ContainerName string
				DeviceIDs             map[string][]string
			}
		}
	}
	require.NoError(c.t, json.Unmarshal([]byte(c.Host.Read(node.DeviceRecord)), &record))
	var uuids []string
	for _, entry := range record.Data.PodDeviceEntries {
		for _, ids := range entry.DeviceIDs {
			for _, id := range ids {
				if uuid, _, _ := strings.Cut(id, "::"); entry.PodUID == uid && entry.ContainerName == container {
					uuids = append(uuids, uuid)
				}
			}
		}
	}
	require.NotEmpty(c.t, uuids)
	return slices.Compact(slices.Sorted(slices.Values(uuids)))
}

// requireGPUs checks that a container has exactly these GPUs or MIG devices, and the driver once.
func (c *cluster) requireGPUs(pod, container string, uuids ...string) node.Answers {
	c.t.Helper()
	answers := c.answers(pod, container)
	listed := slices.Clone(uuids)
	for _, gpu := range c.Machine.GPUs {
		parent := slices.ContainsFunc(c.GPUState(gpu).Instances, func(mig simgpu.Instance) bool { return slices.Contains(uuids, mig.UUID) })
		if parent {
			listed = append(listed, gpu.UUID)
		}
		if parent || slices.Contains(uuids, gpu.UUID) {
			require.Equal(c.t, "ENXIO", answers["open:"+gpu.Node()], "%s/%s", pod, container)
		} else {
			require.Equal(c.t, "EPERM", answers[fmt.Sprintf("mknod:%d:%d", simgpu.Major, gpu.Minor)], "%s/%s", pod, container)
		}
	}
	require.ElementsMatch(c.t, listed, answers.GPUs(), "%s/%s: %s", pod, container, answers[node.ListGPUs])
	mounts := answers["read:/proc/self/mountinfo"]
	drivers := strings.Count(mounts, " /usr/lib/nri-gpu ") + strings.Count(mounts, " /usr/lib64/libcuda.so.")
	require.Equal(c.t, min(len(uuids), 1), drivers, mounts)
	require.Equal(c.t, len(uuids) > 0, strings.HasSuffix(answers["load:libcuda.so.1"], "libcuda.so."+simgpu.Version))
	return answers
}

func (c *cluster) requireItsAllocation(pod, container string) node.Answers {
	c.t.Helper()
	return c.requireGPUs(pod, container, c.allocated(pod, container)...)
}

func (c *cluster) requireRefused(pod, text string) {
	c.t.Helper()
	c.awaitOutput(text, "get", "events", "--field-selector", "involvedObject.name="+pod)
}

// example returns one of deploy/examples, with an image that the node has.
func example(name string) string {
	return strings.ReplaceAll(tools.Tree(tools.Repo("deploy/examples")).Read(name), "debian:stable-slim", node.ImageName("cuda"))
}

func (c *cluster) listedBy(pod, container string) []string {
	c.t.Helper()
	c.awaitOutput("UUID", "logs", pod, "-c", container)
	return node.Answers{node.ListGPUs: c.kubectl("logs", pod, "-c", container)}.GPUs()
}

// awaitStatusOfLive waits until a pod's status names its running containers. `kubectl exec` asks the
// runtime, but `kubectl logs` goes by that status, which can still name a container that has been replaced.
func (c *cluster) awaitStatusOfLive(namespace, pod string) {
	c.t.Helper()
	for _, ctr := range c.liveContainers(pod) {
		c.awaitOutput(ctr.GetId(), "-n", namespace, "get", "pod", pod, "-o", "jsonpath={.status.containerStatuses[*].containerID}")
	}
}

func (c *cluster) liveContainers(pod string) []*runtimeapi.Container {
	c.t.Helper()
	live := tools.Must(c.CRI.ListContainers(c.t.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}, LabelSelector: map[string]string{"io.kubernetes.pod.name": pod},
	}})).GetContainers()
	require.NotEmpty(c.t, live)
	return live
}

func (c *cluster) killContainer(pod string) {
	c.t.Helper()
	tools.Must(c.CRI.StopContainer(c.t.Context(), &runtimeapi.StopContainerRequest{ContainerId: c.liveContainers(pod)[0].GetId()}))
}

func deployment(namespace, name, annotations, container string, fields ...string) string {
	return fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": %q, "name": %q}, "spec": {
			"selector": {"matchLabels": {"app": %[2]q}}, "template": {"metadata": {"labels": {"app": %[2]q}, "annotations": {%s}},
			"spec": {"terminationGracePeriodSeconds": 1, "containers": [%s]%s}}}}`+"\n", namespace, name, annotations, container, more(fields))
}
