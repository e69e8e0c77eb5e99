package deviceplugin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
)

// everySecondLinked returns a node on which the first, third, fifth and so on share NVLinks, and so do the others.
func everySecondLinked(uuids ...string) Snapshot {
	// These are go-gpuallocator's numbers for the kinds of link.
	const acrossCPUs, twoNVLinks = 1, 8
	s := snapshotOf(wholeGPUs(uuids...))
	s.Links = probe.Links{}
	for i, from := range uuids {
		s.Links[from] = map[string][]uint{}
		for j, to := range uuids {
			kinds := []uint{acrossCPUs}
			if i%2 == j%2 {
				kinds = append(kinds, twoNVLinks)
			}
			s.Links[from][to] = kinds
		}
	}
	return s
}

func TestWhatIsPreferred(t *testing.T) {
	twoReplicas := map[string]int{"nvidia.com/gpu": 2}
	sixteen := strings.Split("abcdefghijklmnop", "")
	for name, c := range map[string]struct {
		config              Config
		node                Snapshot
		available, required []string
		size                int32
		want                []string
	}{
		"a pair with NVLink": {
			node:      everySecondLinked("a", "b", "c", "d"),
			available: []string{"d", "c", "b"},
			size:      2,
			want:      []string{"b", "d"},
		},
		"the partner of a required GPU": {
			node:      everySecondLinked("a", "b", "c", "d"),
			available: []string{"a", "b", "c", "d"},
			required:  []string{"c"},
			size:      2,
			want:      []string{"a", "c"},
		},
		"eight of sixteen": {
			node:      everySecondLinked(sixteen...),
			available: sixteen,
			required:  []string{"p"},
			size:      8,
			want:      []string{"b", "d", "f", "h", "j", "l", "n", "p"},
		},
		"more than there is": {
			node:      everySecondLinked("a", "b"),
			available: []string{"a"},
			size:      2,
			want:      []string{"a"},
		},
		"a replica of the idle GPU": {
			config:    Config{Replicas: twoReplicas},
			node:      everySecondLinked("a", "b"),
			available: []string{"a::1", "b::0", "b::1"},
			size:      1,
			want:      []string{"b::0"},
		},
		"replicas of different GPUs": {
			config:    Config{Replicas: twoReplicas},
			node:      everySecondLinked("a", "b"),
			available: []string{"a::1", "b::0", "b::1"},
			size:      2,
			want:      []string{"a::1", "b::0"},
		},
		"two GPUs, though one is idle and the other has one share left": {
			config:    Config{Replicas: map[string]int{"nvidia.com/gpu": 4}},
			node:      everySecondLinked("a", "b"),
			available: []string{"a::3", "b::0", "b::1", "b::2", "b::3"},
			size:      2,
			want:      []string{"a::3", "b::0"},
		},
		"another GPU than that of the required share": {
			config:    Config{Replicas: map[string]int{"nvidia.com/gpu": 4}},
			node:      everySecondLinked("a", "b"),
			available: []string{"a::3", "b::0", "b::1", "b::2", "b::3"},
			required:  []string{"b::0"},
			size:      2,
			want:      []string{"a::3", "b::0"},
		},
		"a whole GPU and shares under one name": {
			node:      everySecondLinked("a", "b"),
			available: []string{"a", "b::0", "b::1"},
			size:      2,
			want:      []string{"a", "b::0"},
		},
		"packed, a replica of the busy GPU": {
			config:    Config{Replicas: twoReplicas, Packed: true},
			node:      everySecondLinked("a", "b"),
			available: []string{"a::0", "a::1", "b::1"},
			size:      1,
			want:      []string{"b::1"},
		},
		"a MIG device of the idle GPU": {
			config: Config{MIGStrategy: "single"},
			node: nodeWith(
				migGPU("a", migDevice("w", "1g"), migDevice("x", "1g")),
				migGPU("b", migDevice("y", "1g"), migDevice("z", "1g")),
			),
			available: []string{"x", "y", "z"},
			size:      1,
			want:      []string{"y"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := &pluginapi.PreferredAllocationRequest{ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{
				AvailableDeviceIDs:   c.available,
				MustIncludeDeviceIDs: c.required,
				AllocationSize:       c.size,
			}}}
			reply, err := newEndpoint(c.config, c.node).GetPreferredAllocation(t.Context(), request)
			require.NoError(t, err)
			require.ElementsMatch(t, c.want, reply.GetContainerResponses()[0].GetDeviceIDs())
		})
	}
}
