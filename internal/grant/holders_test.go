package grant

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

func TestWhoHoldsWhat(t *testing.T) {
	node := func(n string) specs.ContainerEdits {
		return specs.ContainerEdits{DeviceNodes: []*specs.DeviceNode{{Path: "/dev/nvidia" + n}}}
	}
	spec := &specs.Spec{Devices: []specs.Device{{Name: "a", ContainerEdits: node("0")}, {Name: "b", ContainerEdits: node("1")}}}
	inv := NewInventory(spec, "", []discovery.GPU{{UUID: "a"}, {Index: 1, Minor: 1, UUID: "b"}, {Index: 2, Minor: 2, UUID: "lost", Fault: "it is lost"}})
	allocated := func(pairs ...string) (h Holdings) {
		for _, pair := range pairs {
			container, device, _ := strings.Cut(pair, "=")
			h.Allocations = append(h.Allocations, kubelet.Allocation{Container: container, Devices: []string{device}})
		}
		return h
	}
	live := func(name, reason string, gpus ...string) Given {
		return Given{Container: name, Reason: reason, GPUs: gpus, Live: true}
	}
	ended := func(name, reason string, gpus ...string) Given {
		return Given{Container: name, Reason: reason, GPUs: gpus}
	}
	claim := Holdings{Claims: []Claim{{Edits: []specs.ContainerEdits{node("1")}}}}
	for name, c := range map[string]struct {
		h          Holdings
		containers []Given
		want       string
	}{
		"an image that cannot be pulled":    {allocated("main=a"), nil, "[{a main allocation false}]"},
		"a crash loop":                      {allocated("main=a"), []Given{ended("main", ReasonAllocation, "a")}, "[{a main allocation false}]"},
		"another runtime, and an index":     {allocated("main=1"), []Given{live("main", ReasonOtherRuntime)}, "[{b main allocation false}]"},
		"a GPU that was lost since":         {allocated("main=lost"), nil, "[{lost main allocation false}]"},
		"an init container hands it on":     {allocated("init=a", "main=a"), []Given{ended("init", ReasonAllocation, "a")}, "[{a main allocation false}]"},
		"an allocation and an annotation":   {allocated("main=a"), []Given{live("main", ReasonAllocation, "a", "b")}, "[{a main allocation false} {b main annotation false}]"},
		"an annotation ends with its user":  {Holdings{}, []Given{ended("main", ReasonAnnotation, "a")}, "[]"},
		"a complete claim, in a crash loop": {claim, []Given{ended("main", ReasonAlreadyServed, "b")}, "[{b main claim false}]"},
		"a claim with no container yet":     {claim, nil, "[{b  claim false}]"},
		"another program's grant":           {Holdings{}, []Given{live("main", ReasonAlreadyServed, "a")}, "[{a main other false}]"},
		"a MIG device that has gone": {
			Holdings{}, []Given{{Container: "main", Reason: ReasonAnnotation, GPUs: []string{"MIG-x"}, Nodes: []string{"/dev/nvidia2"}, Live: true}}, "[{MIG-x main annotation false}]",
		},
		"an exporter": {
			Holdings{}, []Given{{Container: "main", Reason: ReasonVariable, GPUs: []string{"a"}, Live: true, AskedForAll: true}}, "[{a main variable true}]",
		},
	} {
		require.Equal(t, c.want, fmt.Sprint(Holds(c.h, c.containers, inv)), name)
	}
}
