package holders

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestWhichRecordedPodsHoldTheirGPU(t *testing.T) {
	for name, c := range map[string]struct {
		listing   cri.Listing
		hasFolder bool
		wantTaken bool
	}{
		"one that runs":                   {listing: cri.Listing{PodUIDs: []string{"pod"}, LivePods: []*api.PodSandbox{{Uid: "pod"}}}, hasFolder: true, wantTaken: true},
		"one that waits for its sandbox":  {hasFolder: true, wantTaken: true},
		"one that has completed":          {listing: cri.Listing{PodUIDs: []string{"pod"}}, hasFolder: true},
		"one that has been deleted since": {},
	} {
		t.Run(name, func(t *testing.T) {
			host := tools.Tree(t.TempDir())
			node.WriteAllocations(host, node.Allocation{PodUID: "pod", Container: "init", KubeletID: "GPU-a::2", Reply: node.EnvReply("GPU-a")})
			if c.hasFolder {
				host.Dir(kubelet.DefaultDir + "/pods/pod")
			}
			var want []rules.Offer
			if c.wantTaken {
				want = []rules.Offer{{UUID: "GPU-a", By: rules.Limit, Resource: "nvidia.com/gpu", Shares: 3}}
			}
			holds := NewFinder(hostfs.Root(host), kubelet.DefaultDir).Holds(t.Context(), Look{Listing: &c.listing}, false)
			require.Equal(t, want, holds.Taken)
		})
	}
}
