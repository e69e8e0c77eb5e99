package grant

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/test/sample"
)

// claiming returns the holdings of a pod with one claim of the built-in DRA driver for each device, named as the device is.
func claiming(devices ...string) (h Holdings) {
	for _, device := range devices {
		h.Claims = append(h.Claims, Claim{Claim: kubelet.Claim{Name: device, Devices: []string{device}}})
	}
	return h
}

// fromOurSpec returns a container to which containerd has added our hook. Like containerd 2.0, it shows no CDI names.
func fromOurSpec(mounts ...*api.Mount) *api.Container {
	hook := &api.Hook{Path: sample.Hook, Args: contract.Inject{Root: sample.Generation}.Args()}
	return &api.Container{Hooks: &api.Hooks{CreateContainer: []*api.Hook{hook}}, Mounts: mounts}
}

func TestClaimsOfTheBuiltinDriver(t *testing.T) {
	const migNodes = "/dev/nvidia2 /dev/nvidia-caps/nvidia-cap9"
	check(t, map[string]row{
		"a GPU":           {held: claiming("gpu-b"), ctr: fromOurSpec(), nodes: "/dev/nvidia1", noDriver: true, want: "injected claim GPU-b", says: "(gpu-b)"},
		"a MIG device":    {held: claiming("mig-x"), ctr: fromOurSpec(), nodes: migNodes, noDriver: true, want: "injected claim MIG-x"},
		"two shares":      {held: claiming("gpu-b-share-0", "gpu-b-share-1"), ctr: fromOurSpec(), nodes: "/dev/nvidia1", noDriver: true, want: "injected claim GPU-b"},
		"one of two":      {held: claiming("gpu-a", "gpu-b"), ctr: fromOurSpec(), nodes: "/dev/nvidia1", noDriver: true, want: "injected claim GPU-b"},
		"another handler": {held: claiming("gpu-b"), ctr: fromOurSpec(), nodes: "/dev/nvidia1", handler: "nvidia", noDriver: true, want: "injected claim GPU-b"},
		"beside a limit":  {held: claiming("gpu-b"), byName: "GPU-a", nodes: "/dev/nvidia0 /dev/nvidia1", want: "injected allocation GPU-a GPU-b"},
		"beside a limit and an annotation": {
			held: claiming("gpu-b"), byName: "GPU-a", nodes: "/dev/nvidia0 /dev/nvidia1", annotated: "GPU-a", want: "injected allocation GPU-a GPU-b",
		},
		"a GPU just withdrawn": {held: claiming("gpu-d"), ctr: fromOurSpec(), nodes: "/dev/nvidia3", want: "refused gpu-unavailable"},
		"a volume below the driver": {
			held: claiming("gpu-b"), ctr: fromOurSpec(&api.Mount{Destination: "/usr/lib/nri-gpu/x"}), nodes: "/dev/nvidia1", want: "refused unsupported",
		},

		"a container without the claim": {held: claiming("gpu-b"), variable: "all", want: "untouched no-allocation"},
		"a sidecar for all":             {held: claiming("gpu-a-share-3", "mig-x"), annotated: "allocated", want: "injected annotation GPU-a MIG-x"},
		"a sidecar for one claim":       {held: claiming("gpu-a", "gpu-b"), annotated: "claim=gpu-b", want: "injected annotation GPU-b"},
		"a sidecar for a lost GPU":      {held: claiming("gpu-d"), annotated: "allocated", want: "refused gpu-unavailable", says: "GPU is lost"},
		"a sidecar for another's GPU":   {held: claiming("gpu-a"), annotated: "GPU-b", want: "refused not-allowed"},
	})
}

func TestAClaimsContainerIsNeverMissed(t *testing.T) {
	for device, want := range map[string]struct{ node, uuid string }{
		"gpu-b": {"/dev/nvidia1", "GPU-b"},
		"gpu-d": {"/dev/nvidia3", "GPU-d"},
	} {
		c := row{held: claiming(device), ctr: fromOurSpec(), nodes: want.node}
		d := Review(c.request(), c.fakeNode(), c.inventory(), settings, History{})
		require.Equal(t, Injected, d.Outcome, d.Message)
		require.True(t, d.ByName)
		require.Equal(t, []string{want.uuid}, d.GPUs)
	}
}

func TestWhoHoldsAClaimOfTheBuiltinDriver(t *testing.T) {
	inv := row{}.inventory()
	require.Equal(t, []Hold{{UUID: "GPU-d", Via: ReasonClaim}}, Holds(claiming("gpu-d-share-1"), nil, inv), "a lost GPU, and no container yet")

	both := claiming("gpu-b")
	both.Allocations = []kubelet.Allocation{{Container: "main", Devices: []string{"GPU-a"}}}
	ended := Given{Container: "main", Reason: ReasonAllocation, GPUs: []string{"GPU-a", "GPU-b"}}
	want := []Hold{{UUID: "GPU-a", Container: "main", Via: ReasonAllocation}, {UUID: "GPU-b", Container: "main", Via: ReasonClaim}}
	require.Equal(t, want, Holds(both, []Given{ended}, inv))
}
