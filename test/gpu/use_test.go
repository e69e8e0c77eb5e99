package gpu

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// It only reads, but for a container that takes a little memory.
func TestUseIsMeasuredOnARealGPU(t *testing.T) {
	node.NeedGPU(t)
	n := node.New(t, node.Options{RealGPU: true})
	hold := tools.Must(tools.Compile(tools.Tree(tools.Repo("test/gpu/testdata")).Read("hold.c"), "-std=gnu17", "-ldl"))
	n.Import("hold", node.Debian().With(func(t tools.Tree) { t.Copy("/usr/bin/hold", hold) }))
	plugin := n.StartPlugin("--gpu-metrics")
	pod := n.RunPod(node.PodSpec{Namespace: node.Trusted, Annotations: map[string]string{"devices.nri-gpu.io": "0"}})
	_, err := pod.Start(node.ContainerSpec{Image: "hold", Ask: []string{"run:hold"}})
	require.NoError(t, err)

	var gpu report.DeviceUse
	require.NoError(t, node.Await(time.Minute, func() error {
		var top report.Top
		result := n.Exec(n.Command("top", "--output", "json"))
		if err := errors.Join(result.Err(), json.Unmarshal([]byte(result.Stdout), &top)); err != nil {
			return err
		}
		gpu = top.Devices[0]
		if gpu.MemoryUsedMiB == nil || *gpu.MemoryUsedMiB < 256 {
			return fmt.Errorf("top prints %s", result.Stdout)
		}
		return nil
	}))
	t.Log(n.Exec(n.Command("top")).Stdout)

	var memory, celsius float64
	smi := n.Exec(n.Command("smi", "--", "-i", gpu.UUID, "--query-gpu=memory.used,temperature.gpu", "--format=csv,noheader,nounits"))
	_, err = fmt.Sscanf(smi.Stdout, "%f, %f", &memory, &celsius)
	require.NoError(t, err, smi)
	require.InDelta(t, memory, *gpu.MemoryUsedMiB, 300)
	require.InDelta(t, celsius, *gpu.TemperatureCelsius, 10)

	var metrics string
	require.NoError(t, node.Await(time.Minute, func() error {
		metrics, _ = plugin.Get("/metrics")
		if !strings.Contains(metrics, "DCGM_FI_DEV_FB_USED{") {
			return errors.New("the metrics have no use")
		}
		return nil
	}))
	t.Log(strings.Join(regexp.MustCompile(`(?m)^DCGM.*`).FindAllString(metrics, -1), "\n"))

	require.Len(t, gpu.Containers, 1)
	own := gpu.Containers[0].MemoryUsedMiB
	if (own == nil || *own == 0) && gpu.OtherMemoryMiB >= 256 {
		t.Skip("SKIPPED the container's own memory: this driver gives the machine's PIDs, and the test node has its own")
	}
	require.NotNil(t, own)
	require.GreaterOrEqual(t, *own, 256.0)
}
