package deviceplugin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const (
	// maxListSize is gRPC's default for one message. The kubelet keeps that default, and hangs up on a longer list of devices.
	maxListSize = 4 << 20
	listLimit   = "the kubelet takes a list of at most 4 MiB"
	// A replica takes over 56 bytes of that list.
	maxReplicas = maxListSize / 56
)

// checkListSize fails if the replicas of a resource would not fit in one message. It does not build their list, which could be huge.
func checkListSize(listed map[string][]listedDevice) error {
	for _, resource := range slices.Sorted(maps.Keys(listed)) {
		devices := listed[resource]
		wanted := slices.MaxFunc(devices, func(a, b listedDevice) int { return cmp.Compare(a.shares, b.shares) }).shares
		if fit := replicasThatFit(devices, wanted); fit < wanted {
			return fmt.Errorf("%d replicas of %s are too many for this node's %d devices: %s; set replicas or shares below %d", wanted, resource, len(devices), listLimit, fit)
		}
	}
	return nil
}

// replicasThatFit counts no further than wanted.
func replicasThatFit(devices []listedDevice, wanted int) int {
	size := 0
	for number := range wanted {
		for _, device := range devices {
			if number < max(1, device.shares) {
				size += proto.Size(&pluginapi.ListAndWatchResponse{Devices: []*pluginapi.Device{device.replica(number)}})
			}
		}
		if size > maxListSize {
			return number
		}
	}
	return wanted
}
