package kubelet

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func newRecords(t *testing.T) (*Records, tools.Tree) {
	t.Helper()
	host := tools.Tree(t.TempDir())
	return NewRecords(hostfs.Root(host), "/var/lib/kubelet"), host
}

func TestAnyMixOfListStrategiesNamesEachDeviceOnce(t *testing.T) {
	records, host := newRecords(t)
	require.Empty(t, tools.Must(records.Allocations("pod")), "no file means no allocations")
	random := rand.New(rand.NewPCG(5, 5))
	for range 300 {
		pool := []string{"0", "3", "1:2", simgpu.UUID("GPU", 1), simgpu.UUID("MIG", 2)}
		random.Shuffle(len(pool), func(i, j int) { pool[i], pool[j] = pool[j], pool[i] })
		ids, strategies := pool[:1+random.IntN(4)], 1+random.IntN(15)
		reply := node.EnvReply([]string{"void", DeviceListDir}[random.IntN(2)])
		if strategies&1 != 0 {
			reply = node.EnvReply(strings.Join(ids, ","))
		}
		const kind = "k8s.device-plugin.nvidia.com/gpu="
		for _, id := range ids {
			if strategies&2 != 0 {
				reply.Mounts = append(reply.Mounts, &pluginapi.Mount{HostPath: "/dev/null", ContainerPath: DeviceListDir + "/" + id})
			}
			if strategies&4 != 0 {
				reply.CdiDevices = append(reply.CdiDevices, &pluginapi.CDIDevice{Name: kind + id}, &pluginapi.CDIDevice{Name: "amd.com/gpu=7"})
			}
		}
		if strategies&8 != 0 {
			reply.Annotations = map[string]string{"any.prefix/plugin_1": kind + strings.Join(ids, ","+kind)}
		}
		node.WriteAllocations(host, node.Allocation{PodUID: "pod", Container: "main", Reply: reply},
			node.Allocation{PodUID: "pod", Container: "nic", Reply: &pluginapi.ContainerAllocateResponse{Envs: map[string]string{"PCI": "1"}}},
			node.Allocation{PodUID: "other", Container: "main", Reply: node.EnvReply("7")})
		allocations := tools.Must(records.Allocations("pod"))
		require.Len(t, allocations, 1)
		require.ElementsMatch(t, ids, allocations[0].Devices)
		require.Equal(t, strategies >= 4, allocations[0].ByCDI)
	}
}

func TestAnUnknownShapeIsAnError(t *testing.T) {
	records, host := newRecords(t)
	for _, text := range []string{
		"", "{", "[]", "{}", `{"Data": "moved"}`, `{"Data": {"PodDeviceEntries": [{"UID": "pod"}]}}`,
		`{"Data": {"PodDeviceEntries": [{"PodUID": "pod", "ContainerName": "main", "AllocResp": "/w=="}]}}`,
	} {
		host.Write(DevicesPath, text)
		host.Write("/var/lib/kubelet/dra_manager_state", text)
		_, err := records.Allocations("pod")
		require.ErrorContains(t, err, "cannot be read", text)
		_, err = records.Claims("pod")
		require.ErrorContains(t, err, "cannot be read", text)
	}
	require.NoError(t, syscall.Mkfifo(host.Place(DevicesPath), 0o600))
	_, err := records.Allocations("pod")
	require.ErrorContains(t, err, "not a regular file")
	host.Write(DevicesPath, "")
	require.NoError(t, os.Truncate(host.Path(DevicesPath), 1<<30))
	_, err = records.Allocations("pod")
	require.ErrorContains(t, err, "at most 32 MiB")
	node.WriteAllocations(host)
	require.Empty(t, tools.Must(records.Allocations("pod")))
}

var claimRecords = []string{
	`{"version":"v1","entries":[{"ClaimName":"c","PodUIDs":{"pod":{}},"CDIDevices":{"gpu.nvidia.com":["a/b=c"]}}]}`,
	`{"version":"v1","entries":[{"ClaimName":"c","PodUIDs":{"pod":{}},"DriverState":{"gpu.nvidia.com":{"Devices":[{"CDIDeviceIDs":["a/b=c"]}]}}}]}`,
}

func TestClaimsOfOlderKubelets(t *testing.T) {
	for _, text := range claimRecords {
		require.Equal(t, map[string][]Claim{"pod": {{Name: "c", CDIDevices: []string{"a/b=c"}}}}, tools.Must(parseClaims([]byte(text))))
	}
}

func TestAGeneratedClaimMatchesOnlyItsOwnName(t *testing.T) {
	claim := Claim{Name: "job-gpu-big-x7k2p"}
	for names, want := range map[[2]string]bool{{"job", "gpu-big"}: true, {"job", "gpu"}: false, {"other", "gpu-big"}: false} {
		prefix, shortened := GeneratedPrefix(names[0], names[1])
		require.False(t, shortened)
		require.Equal(t, want, claim.HasGeneratedName(prefix), names)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte(claimRecords[1]))
	f.Add([]byte(`{"Data":{"PodDeviceEntries":[{"PodUID":"pod","ContainerName":"main","AllocResp":""}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		devices, _ := parseDevices(data)
		require.NotContains(t, devices, "", "doctor asks for the pod with no UID")
		claims, _ := parseClaims(data)
		for _, claim := range claims["pod"] {
			require.NotEmpty(t, claim.Name)
			require.True(t, slices.IsSorted(claim.CDIDevices), "the record has them in maps, and a grant must not depend on their order")
		}
	})
}
