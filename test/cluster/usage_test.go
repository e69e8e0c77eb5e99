//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// startPrometheus scrapes nri-gpu's pod as the chart's PodMonitor says.
// Debian's Prometheus cannot discover pods, so the target has the labels that the Prometheus Operator would give it.
func (c *cluster) startPrometheus(interval string) *node.Prometheus {
	c.t.Helper()
	rendered := c.must("helm", "template", "nri-gpu", chart, "--namespace", "nri-gpu", "--show-only", "templates/monitoring.yaml",
		"--set", "gpuMetrics.enabled=true,prometheus.podMonitor.enabled=true")
	var monitor struct {
		Spec struct {
			PodMetricsEndpoints []struct {
				HonorLabels                    bool
				Relabelings, MetricRelabelings []any
			}
		}
	}
	inSnakeCase := strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label").Replace(rendered)
	require.NoError(c.t, yaml.Unmarshal([]byte(inSnakeCase), &monitor))
	endpoint := monitor.Spec.PodMetricsEndpoints[0]
	pod := strings.Fields(c.kubectl("-n", "nri-gpu", "get", "pods", "-l", "app.kubernetes.io/component=plugin", "-o", "jsonpath={.items[0].metadata.name} {.items[0].status.podIP}"))
	target := map[string]any{
		"targets": []string{pod[1] + ":9834"},
		"labels":  map[string]string{"namespace": "nri-gpu", "pod": pod[0], "container": "nri-gpu", "__meta_kubernetes_pod_node_name": "gpu-node"},
	}
	job := map[string]any{
		"job_name":               "nri-gpu",
		"scrape_interval":        interval,
		"static_configs":         []any{target},
		"honor_labels":           endpoint.HonorLabels,
		"relabel_configs":        endpoint.Relabelings,
		"metric_relabel_configs": endpoint.MetricRelabelings,
	}
	return c.StartPrometheus(c.t, string(tools.Must(yaml.Marshal(map[string]any{"scrape_configs": []any{job}}))))
}

// awaitValue waits until a query gives one series, with this value.
func (c *cluster) awaitValue(prometheus *node.Prometheus, query string, value int) {
	c.t.Helper()
	c.until(fmt.Sprint(query, " is ", value), func() error {
		result, err := prometheus.Query(query)
		if err == nil && (len(result) != 1 || result[0].Value != fmt.Sprint(value)) {
			return fmt.Errorf("it is %v", result)
		}
		return err
	})
}

// pidOf returns the ID on the node of the process of a pod's only container.
func (c *cluster) pidOf(pod string) int {
	c.t.Helper()
	request := &runtimeapi.ContainerStatusRequest{ContainerId: c.liveContainers(pod)[0].GetId(), Verbose: true}
	var info struct{ Pid int }
	require.NoError(c.t, json.Unmarshal([]byte(tools.Must(c.CRI.ContainerStatus(c.t.Context(), request)).GetInfo()["info"]), &info))
	return info.Pid
}

// checkUse needs the standalone install, with two GPUs of two shares each.
func (c *cluster) checkUse(t *testing.T) {
	prometheus := c.startPrometheus("1s")
	c.awaitOffered(gpuResource, 4)
	// Each pod gets a share of the GPU that has the most left, so the third joins one of the others.
	podsOn := map[string][]string{}
	for _, name := range []string{"chat", "notebook", "speech"} {
		c.apply(pod(name, "", []string{c.container("main", oneGPU)}))
		gpu := c.allocated(name, "main")[0]
		podsOn[gpu] = append(podsOn[gpu], name)
	}
	require.Len(t, podsOn, 2)
	var shared, first, second, held, alone string
	for gpu, pods := range podsOn {
		if len(pods) == 2 {
			shared, first, second = gpu, pods[0], pods[1]
		} else {
			held, alone = gpu, pods[0]
		}
	}
	simgpu.Use{Devices: map[string]simgpu.DeviceUse{
		shared: {Percent: 83, Watts: 412, Celsius: 66, Processes: []simgpu.Process{
			{Pid: c.pidOf(first), MemoryMiB: 30720, Percent: 52},
			{Pid: c.pidOf(second), MemoryMiB: 12288, Percent: 31},
		}},
		held: {Watts: 75, Celsius: 35, Processes: []simgpu.Process{{Pid: c.pidOf(alone), MemoryMiB: 5120}}},
	}}.Write(c.Host)

	top := c.awaitPlugin(fmt.Sprintf(`in-use 83%% 43008/81920 MiB 412/700 W 66 C
gpu-node 52%% 30720 MiB default/%s/main
gpu-node 31%% 12288 MiB default/%s/main
`, first, second), "top")
	require.Contains(t, top.Stdout, "Held and idle: 1 GPU, by default/"+alone)

	const memory = `nri_gpu_container_memory_used_bytes{job="nri-gpu", node="gpu-node", UUID=%q, holder_namespace="default", holder_pod=%q} / 2^20`
	c.awaitValue(prometheus, fmt.Sprintf(memory, shared, first), 30720)
	c.awaitValue(prometheus, fmt.Sprintf(memory, shared, second), 12288)
	c.awaitValue(prometheus, fmt.Sprintf(`nri_gpu_shares{UUID=%q, state="taken"}`, shared), 2)
	c.awaitValue(prometheus, `sum(nri_gpu_shares{state="offered"})`, 4)

	t.Log("queries for dcgm-exporter find the holder by either name, and count a shared GPU once")
	c.awaitValue(prometheus, fmt.Sprintf(`DCGM_FI_DEV_FB_USED{Hostname="gpu-node", namespace="default", pod=%q, container="main"}`, alone), 5120)
	c.awaitValue(prometheus, fmt.Sprintf(`DCGM_FI_DEV_FB_USED{exported_namespace="default", exported_pod=%q, exported_container="main"}`, alone), 5120)
	c.awaitValue(prometheus, `sum(DCGM_FI_DEV_POWER_USAGE)`, 412+75)
	c.awaitValue(prometheus, `nri_gpu_connected{namespace="nri-gpu", container="nri-gpu"}`, 1)
}
