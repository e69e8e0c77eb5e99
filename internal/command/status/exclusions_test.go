package status

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
)

func TestAnExclusionIsUnmatchedOnlyIfNoCardCanBeMeant(t *testing.T) {
	ids := []string{"0000:01:00.0", "0000:02:00.0", "gpu-a", "gpu-b"}
	listed := discovery.Card{BusID: "0000:01:00.0"}
	tooOld := discovery.Card{BusID: "0000:02:00.0"}
	gpus := []discovery.GPU{{BusID: listed.BusID, UUID: "GPU-A"}}

	require.Equal(t, []string{"0000:02:00.0", "gpu-b"}, unmatchedExclusions(ids, []discovery.Card{listed}, gpus))
	require.Empty(t, unmatchedExclusions(ids, []discovery.Card{listed, tooOld}, gpus), "the card that NVML does not list may have that UUID")
	require.Equal(t, ids, unmatchedExclusions(ids, nil, nil))
}
