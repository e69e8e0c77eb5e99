// Package gpu holds the tests that need a real GPU. They skip without one, in CI too.
package gpu

import (
	"os/exec"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/stage"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func realDriver(t *testing.T) *discovery.Driver {
	t.Helper()
	version := discovery.ReadModule("/").Version
	if version == "" {
		t.Skip("SKIPPED: this machine has no NVIDIA GPU")
	}
	driver, err := discovery.FindDriver("/", version, discovery.Hints{})
	require.NoError(t, err)
	t.Logf("driver %s, layout %s, %d files from %s and %s", version, driver.Layout, len(driver.Files), driver.LibraryDir, driver.ToolDir)
	return driver
}

func cudaProgram() string {
	return tools.Must(tools.Compile(tools.Tree(tools.Repo("test/gpu/testdata")).Read("cuda.c"), "-std=gnu17", "-ldl"))
}

func TestCUDARunsFromTheStagedRoot(t *testing.T) {
	driver := realDriver(t)
	store := tools.Must(stage.Open("/", t.TempDir()))
	defer tools.Must(store.Lock(t.Context()))()
	start := time.Now()
	generation, err := store.Stage(t.Context(), driver)
	require.NoError(t, err)
	require.NoError(t, store.Publish(generation))
	t.Logf("staged %d MB in %s", stage.Size(driver)/1e6, time.Since(start))

	program := exec.Command(cudaProgram())
	program.Env = []string{"LD_LIBRARY_PATH=" + store.DriverRoot() + "/usr/lib64", "CUDA_CACHE_DISABLE=1"}
	output, err := program.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, "42 from "+store.DriverRoot()+"/usr/lib64/libcuda.so."+driver.Version+"\n", string(output))
}

func TestCUDARunsInAContainerOnATalosShapedHost(t *testing.T) {
	found := realDriver(t)
	driver := &simgpu.Driver{Version: found.Version, Libraries: map[string]string{}, Tools: map[string]string{}, Data: map[string]string{}}
	for _, file := range found.Files {
		switch file.Kind {
		case discovery.Library:
			driver.Libraries[path.Base(file.Path)] = file.Source
		case discovery.Tool:
			driver.Tools[path.Base(file.Path)] = file.Source
		default:
			driver.Data[strings.SplitN(file.Path, "/", 3)[2]] = file.Source
		}
	}
	n := node.New(t, node.Options{RealGPU: true, Driver: driver})
	n.Import("cuda", node.Debian().With(func(image tools.Tree) { image.Copy("/usr/bin/cuda", cudaProgram()) }))
	plugin := n.StartPlugin()
	doctor := n.Exec(n.Command("doctor"))
	t.Log(plugin.Log(), doctor.Stdout)
	require.NoError(t, doctor.Err())

	const params = "read:/proc/driver/nvidia/params"
	ask := []string{"run:cuda", node.ListGPUs, params, "open:/dev/nvidiactl"}
	pod := n.RunPod(node.PodSpec{Namespace: node.Trusted, Annotations: map[string]string{"devices.nri-gpu.io": "0"}})
	for _, restricted := range []bool{false, true} {
		answers, err := pod.Run(node.ContainerSpec{Image: "cuda", Ask: ask, Restricted: restricted})
		require.NoError(t, err)
		t.Log(answers["run:cuda"], answers[node.ListGPUs])
		require.Equal(t, "42 from /usr/lib/nri-gpu/usr/lib64/libcuda.so."+driver.Version, answers["run:cuda"])
		require.Len(t, answers.GPUs(), 1)
		require.Contains(t, answers[params], "ModifyDeviceFiles: 0")
	}

	answers, err := n.RunPod(node.PodSpec{}).Run(node.ContainerSpec{Image: "cuda", Ask: ask, Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}})
	require.NoError(t, err)
	require.Equal(t, "ENOENT", answers["open:/dev/nvidiactl"])
	require.Contains(t, answers["run:cuda"], "cannot open shared object file")
}
