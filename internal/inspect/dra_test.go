package inspect

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestFindingsAboutTheBuiltinDRADriver(t *testing.T) {
	// A socket's path must be short, and a test's own folder has its name.
	host := tools.Tree(tools.Must(os.MkdirTemp("", "host"))) //nolint:usetesting // See above.
	defer os.RemoveAll(string(host))
	listen := func(socket string) net.Listener { return tools.Must(net.Listen("unix", host.Place(socket))) }
	others := NewOthers(&config.Config{HostRoot: string(host), KubeletDir: "/k", DRA: true}, nil)
	require.Empty(t, NewOthers(&config.Config{HostRoot: string(host), KubeletDir: "/k"}, nil).OurDRADriver())
	require.Contains(t, others.OurDRADriver().Blocker().Message, "no claim can get a GPU")

	defer listen("/k/plugins_registry/gpu.nri-gpu.io-abcd2345-reg.sock").Close()
	require.Empty(t, others.OurDRADriver())
	require.Empty(t, others.Allocators(t.Context()))

	nvidiasDriver := listen("/k/plugins_registry/gpu.nvidia.com-reg.sock")
	require.Contains(t, others.Allocators(t.Context()).Blocker().Message, "the built-in DRA driver offers none")
	require.NoError(t, nvidiasDriver.Close())

	host.Write("/k/dra_manager_state", `{"version": "v1", "entries": [{"ClaimName": "c", "PodUIDs": {"pod": {}},
		"DriverState": {"gpu.nvidia.com": {"Devices": [{"CDIDeviceIDs": ["k8s.gpu.nvidia.com/claim=c-gpu-0"]}]}}}]}`)
	require.Contains(t, others.Allocators(t.Context()).Blocker().Message, "the built-in DRA driver offers none", "its pod is down, and its claims live on")
	host.Remove("/k/dra_manager_state")

	defer listen(kubelet.PluginDir + "/nvidia-gpu.sock").Close()
	require.Contains(t, others.Allocators(t.Context()).Blocker().Message, "one GPU can go to two pods")
}
