package deviceplugin

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// sharedOffer returns the offer of a node whose GPUs have UUIDs of the real length, and a NUMA node.
func sharedOffer(gpuCount, replicas int) *offer {
	var gpus []discovery.GPU
	for i := range gpuCount {
		gpus = append(gpus, discovery.GPU{UUID: fmt.Sprintf("GPU-%036d", i), NUMANode: new(i % 2)})
	}
	c := Config{Replicas: map[string]int{gpuResource: replicas}}
	return (&offer{}).next(c, assigned(c, nodeWith(gpus...)))
}

func TestReplicasAreServedUpToTheKubeletsMessageSize(t *testing.T) {
	require.Equal(t, 2*16384, sharedOffer(2, 16384).healthy())

	tooMany := sharedOffer(8, 16384)
	require.ErrorContains(t, tooMany.err, "16384 replicas of nvidia.com/gpu are too many for this node's 8 devices: the kubelet takes a list of at most 4 MiB")
	require.Empty(t, tooMany.resources[gpuResource])

	_, advice, _ := strings.Cut(tooMany.err.Error(), "shares below ")
	most := tools.Must(strconv.Atoi(advice))
	longest := sharedOffer(8, most)
	require.NoError(t, longest.err)
	size := proto.Size(&pluginapi.ListAndWatchResponse{Devices: longest.resources[gpuResource]})
	require.LessOrEqual(t, size, 4<<20)
	require.Greater(t, size, 4<<20-8*70, "one more replica of each GPU would not fit")
	require.Error(t, sharedOffer(8, most+1).err)
}
