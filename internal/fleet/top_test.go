package fleet

import (
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

// measuring plays a node on which ml/trainer holds a GPU, and gives it no work.
func measuring(node, _ string) nodeAnswer {
	devices := healthy(node, "status").json.(report.Status).Devices
	trainer := report.ContainerUse{ContainerName: devices[0].Holders[0].Name(), UsePercent: new(0.0), MemoryUsedMiB: new(512.0)}
	return nodeAnswer{json: report.Top{Devices: []report.DeviceUse{
		{Device: devices[0], UsePercent: new(0.0), MemoryUsedMiB: new(512.0), TemperatureCelsius: new(33.0), Idle: new(true), Containers: []report.ContainerUse{trainer}},
		{Device: devices[1], UsePercent: new(0.0), PowerWatts: new(70.4), PowerLimitWatts: new(700.0), Idle: new(true)},
	}}}
}

func TestTopShowsEachNodeAsFarAsItCanAnswer(t *testing.T) {
	s := newServer("new", "first", "second", "pulling")
	s.pods[3].Status.ContainerStatuses[0].State = waiting("ImagePullBackOff")
	s.pods = append(s.pods, workload("first", 1))
	s.answer = func(node, command string) nodeAnswer {
		switch {
		case node == "new":
			return measuring(node, command)
		case node == "second" && command == "status":
			return healthy(node, command)
		default:
			return firstRelease(node, command)
		}
	}
	got := s.run(t, "top")
	require.Zero(t, got.status, got.stderr)
	table, notes, _ := strings.Cut(squeeze(got.stdout), "\n\n")
	require.Equal(t, `NODE | GPU | MODEL | STATE | USE | MEMORY | POWER | TEMP | CONTAINER
first | 0 | H100 | free | - | - | - | -
first | 1 | H100 | in-use | - | - | - | -
first | - | - | ml/job/main
new | 0 | H100 | HELD, IDLE | 0% | 512 MiB | - | 33 C
new | 0% | 512 MiB | ml/trainer/main
new | 1 | H100 | free | 0% | - | 70/700 W | -
pulling | - | - | not-running | - | - | - | -
second | 0 | H100 | in-use | - | - | - | -
second | - | - | ml/trainer/main
second | 1 | H100 | free | - | - | - | -`, table)
	require.Contains(t, notes, "Held and idle: 1 GPU, by ml/trainer.\n")
	require.Contains(t, notes, "On first: nri-gpu 0.1.0 cannot measure use")
	require.Contains(t, notes, "On second: nri-gpu 0.2.0 cannot measure use")
	require.Contains(t, notes, "cannot be pulled")

	var result topResult
	require.NoError(t, json.Unmarshal([]byte(s.run(t, "top new pulling -o json").stdout), &result))
	require.Equal(t, new(512.0), result.Nodes[0].Devices[0].Containers[0].MemoryUsedMiB)
	require.Nil(t, result.Nodes[0].Devices[0].PowerWatts)
	require.False(t, result.Nodes[1].Answered)
}

func TestTopWatchesUntilItIsInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var rounds atomic.Int32
	s := newServer("a")
	s.answer = func(node, command string) nodeAnswer {
		if rounds.Add(1) == 4 {
			interrupt()
		}
		return measuring(node, command)
	}
	streams, _, stdout, stderr := genericiooptions.NewTestIOStreams()
	require.Zero(t, s.serve(ctx, t, strings.Fields("top -w --interval 1ms -o json"), streams))
	require.Empty(t, stderr.String())
	printed := 0
	for decoder := json.NewDecoder(stdout); decoder.More(); printed++ {
		require.NoError(t, decoder.Decode(&topResult{}))
	}
	require.Equal(t, 3, printed)
}

func TestTopFailsForAWrongCallAndForAUserWhoMayAskNoNode(t *testing.T) {
	s := newServer("a")
	require.Equal(t, 2, s.run(t, "top --interval 0s").status)
	require.Contains(t, s.run(t, "top --watch b").stderr, `found no node "b"`)
	s.forbidden = []string{"/exec"}
	got := s.run(t, "top --watch")
	require.Equal(t, 1, got.status)
	require.Contains(t, got.stdout, "pods/exec")
}
