package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const driverReady = "IS_HOST_DRIVER=false\nNVIDIA_DRIVER_ROOT=/var/nri-gpu/driver\nDRIVER_ROOT_CTR_PATH=/driver-root\nNVIDIA_DEV_ROOT=/\nDEV_ROOT_CTR_PATH=/host\n"

func TestInitPreparesTheNodeAndASecondRunChangesNothing(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(2)
	machine.GPUs[0].MIG = []string{simgpu.UUID("MIG", 0)}
	n := node.New(t, node.Options{Machine: &machine})
	simgpu.Mknod(n.Host, "/dev/nvidia-uvm", 126, 0)
	require.NoError(t, n.Exec(n.Command("init")).Err())

	gi, _ := machine.GPUs[0].Caps(0)
	for name, want := range map[string][2]int{
		"nvidiactl": {simgpu.Major, 255}, "nvidia1": {simgpu.Major, 1}, "nvidia-modeset": {simgpu.Major, 254}, "nvidia-uvm": {simgpu.UVMMajor, 0},
		"nvidia-uvm-tools": {simgpu.UVMMajor, 1}, "nvidia-caps/nvidia-cap2": {simgpu.CapsMajor, 2}, fmt.Sprint("nvidia-caps/nvidia-cap", gi): {simgpu.CapsMajor, gi},
	} {
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(n.Host.Path("/dev/"+name), &stat))
		require.Equal(t, unix.Mkdev(uint32(want[0]), uint32(want[1])), stat.Rdev, name)
		require.Equal(t, "../"+name, tools.Must(os.Readlink(n.Host.Path(fmt.Sprintf("/dev/char/%d:%d", want[0], want[1])))))
	}
	require.Equal(t, driverReady, n.Host.Read(validation+"driver-ready"))
	require.Equal(t, []string{".driver-ctr-ready", "driver-ready"}, names(n, validation))
	require.Equal(t, "1\n", n.Host.Read("/var/nri-gpu/format"))

	state := func() string {
		return listing(n.Host.Path("/var/nri-gpu")) + listing(n.Host.Path("/run/cdi")) + listing(n.Host.Path("/run/nvidia"))
	}
	before := state()
	require.NoError(t, n.Exec(n.Command("init")).Err())
	require.Equal(t, before, state())

	// The spec works with no plugin at all.
	pod := n.RunPod(node.PodSpec{})
	awaitSpec(t, pod, "nri-gpu.io/gpu=all")
	requireGPUs(t, n, pod, node.ContainerSpec{CDIDevices: []string{"nri-gpu.io/gpu=all"}}, 0, 1)
}

func TestInitPrintsTheTalosPatchAndWaits(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(1)
	machine.Version = ""
	n := node.New(t, node.Options{Machine: &machine})
	result := n.Exec(n.Command("init", "--module-parameters", "NVreg_NvLinkDisable=1"))
	require.Equal(t, 1, result.Status)
	require.Contains(t, result.Stdout, "\nmachine:\n  kernel:\n    modules:\n      - name: nvidia\n        parameters:\n          - \"NVreg_NvLinkDisable=1\"\n      - name: nvidia_uvm\n")
	require.Empty(t, names(n, validation))
	require.NoError(t, n.Exec(n.Command("init", "--best-effort")).Err())

	n.Host.Write("/etc/os-release", "ID=talos\nVERSION_ID=v1.14.0-rc.1\n")
	waiting := n.Spawn(n.Command("init", "--wait", "2m"))
	eventually(t, "the patch is printed", func() bool { return strings.Contains(waiting.Log(), "\nkind: KernelModuleConfig\nname: nvidia\n") })
	machine.Version, machine.GPUs[0].FabricPending = simgpu.Version, true
	n.SetMachine(machine)
	eventually(t, "it says what it waits for", func() bool { return strings.Contains(waiting.Log(), "fabric-not-ready") })
	require.Empty(t, names(n, validation))
	machine.GPUs[0].FabricPending = false
	n.SetMachine(machine)
	require.Equal(t, 0, waiting.Wait())
	require.Equal(t, driverReady, n.Host.Read(validation+"driver-ready"))
}

func TestTheValidatorsFilesStayTrue(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	plugin := n.StartPlugin()
	all := func() bool { return len(names(n, validation)) == 3 && n.Host.Has(validation+"toolkit-ready") }
	eventually(t, "the files are written", all)
	folder := inode(n, validation)
	n.Host.Remove(validation+"driver-ready", validation+"toolkit-ready", validation+".driver-ctr-ready")
	eventually(t, "they return", all)

	n.StopContainerd(syscall.SIGTERM)
	eventually(t, "toolkit-ready goes with containerd", func() bool { return !n.Host.Has(validation + "toolkit-ready") })
	require.True(t, n.Host.Has(validation+"driver-ready"))
	n.StartContainerd()
	eventually(t, "it returns", all)

	loaded := *n.Machine
	n.SetMachine(simgpu.Machine{GPUs: loaded.GPUs})
	eventually(t, "they go with the driver", func() bool { return len(names(n, validation)) == 0 && !n.Host.Has(specFile) })

	n.Host.Write(validation+"driver-ready", "IS_HOST_DRIVER=true\nNVIDIA_DRIVER_ROOT=/\n")
	require.False(t, examine(t, n).Findings.Has("validator-clash"))
	const theirs = "IS_HOST_DRIVER=false\nNVIDIA_DRIVER_ROOT=/run/nvidia/driver\n"
	n.Host.Write(validation+"driver-ready", theirs)
	n.Host.Write(validation+".driver-ctr-ready", "")
	n.SetMachine(loaded)
	eventually(t, "the driver is back", all)
	require.Equal(t, "validator-clash", examine(t, n).Findings[0].Code)
	require.Empty(t, examine(t, n, "--validator-files=false").Findings)
	n.SetMachine(simgpu.Machine{GPUs: loaded.GPUs})
	eventually(t, "only ours goes", func() bool { return !n.Host.Has(validation + "toolkit-ready") })
	n.Host.Write(validation+"toolkit-ready", "")
	require.Equal(t, 0, plugin.Stop(syscall.SIGTERM))
	require.True(t, n.Host.Has(validation+"toolkit-ready"))
	require.Equal(t, theirs, n.Host.Read(validation+"driver-ready"))
	require.True(t, n.Host.Has(validation+".driver-ctr-ready"))
	require.True(t, os.SameFile(folder, inode(n, validation)))
}

func TestADriverContainerKeepsItsFlagAndTheFilesCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{Layout: "driver-container"})
	require.NoError(t, n.Exec(n.Command("init", "--validator-files=false")).Err())
	require.False(t, n.Host.Has(validation))
	require.NoError(t, n.Exec(n.Command("init")).Err())
	require.Equal(t, []string{"driver-ready"}, names(n, validation))
}

func TestCleanupRemovesOursAndOnlyWhenUnused(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	plugin := n.StartPlugin()
	pod := trustedPod(n, "0")
	running, created := start(t, pod, node.ContainerSpec{}), tools.Must(pod.Create(node.ContainerSpec{}))
	others := []string{"/var/nri-gpu/notes.txt", "/run/cdi/other.json", validation + "cuda-ready"}
	for _, name := range others {
		n.Host.Write(name, "theirs")
	}
	refused := func(why string) {
		t.Helper()
		require.ErrorContains(t, n.Exec(n.Command("cleanup")).Err(), why)
		require.True(t, n.Host.Has(hookFile) && n.Host.Has(specFile))
	}
	refused("is running on this node")
	plugin.Stop(syscall.SIGKILL)
	refused("a container still mounts")
	running.Remove()
	refused("a container still mounts")
	created.Remove()
	for range 2 {
		require.NoError(t, n.Exec(n.Command("cleanup")).Err())
	}
	require.Equal(t, []string{"notes.txt", "other.json", "cuda-ready"}, append(append(names(n, "/var/nri-gpu"), names(n, "/run/cdi")...), names(n, validation)...))
	require.False(t, n.Host.Has("/run/nri-gpu"))
}
