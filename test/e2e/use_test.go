package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// holdDevice starts the container "main" of a new pod, and returns the ID of its process.
func holdDevice(t *testing.T, n *node.Node, pod, device string) int {
	t.Helper()
	sandbox := n.RunPod(node.PodSpec{Namespace: node.Trusted, Name: pod, Annotations: map[string]string{key: device}})
	return start(t, sandbox, node.ContainerSpec{Name: "main"}).Status().Pid
}

// scraped is the text of one scrape.
type scraped string

func scrape(plugin *node.Plugin) scraped {
	text, _ := plugin.Get("/metrics")
	return scraped(text)
}

// values returns the value of each series of a metric that has all of these labels.
func (s scraped) values(metric string, labels ...string) (values []string) {
	for line := range strings.Lines(string(s)) {
		matches := strings.HasPrefix(line, metric+"{")
		for _, label := range labels {
			name, value, _ := strings.Cut(label, "=")
			matches = matches && regexp.MustCompile(`[{,]`+regexp.QuoteMeta(fmt.Sprintf("%s=%q", name, value))).MatchString(line)
		}
		if matches {
			values = append(values, strings.TrimSpace(line[strings.LastIndex(line, " "):]))
		}
	}
	return values
}

// awaitSeries returns the first scrape that has such a series.
func awaitSeries(t *testing.T, plugin *node.Plugin, metric string, labels ...string) (s scraped) {
	t.Helper()
	eventually(t, fmt.Sprint("a scrape has ", metric, labels), func() bool {
		s = scrape(plugin)
		return len(s.values(metric, labels...)) > 0
	})
	return s
}

// samplers counts the node's processes that have NVML open to measure use.
func samplers(n *node.Node) int { return len(samplerFolders(n)) }

// samplerFolders returns the folder in proc of each sampler.
func samplerFolders(n *node.Node) (folders []tools.Tree) {
	for _, file := range tools.Must(filepath.Glob(n.Host.Path("/proc/[0-9]*/cmdline"))) {
		if commandLine, _ := os.ReadFile(file); string(commandLine) == "nri-gpu\x00sample\x00" {
			folders = append(folders, tools.Tree(filepath.Dir(file)))
		}
	}
	return folders
}

func topOf(t *testing.T, n *node.Node, cmd *exec.Cmd) (top report.Top) {
	t.Helper()
	result := n.Exec(cmd)
	require.NoError(t, result.Err())
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &top))
	return top
}

func TestTheMetricsAndTopShowEachGPUAndEachContainer(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(5)
	machine.GPUs[2].MIG = []string{simgpu.UUID("MIG", 0), simgpu.UUID("MIG", 1)}
	machine.GPUs[2].Profiles = []string{"3g.40gb", "1g.10gb"}
	shared, held, divided, consumer, excluded := machine.GPUs[0], machine.GPUs[1], machine.GPUs[2], machine.GPUs[3], machine.GPUs[4]
	n := node.New(t, node.Options{Machine: &machine})
	plugin := n.StartPlugin("--gpu-metrics", "--node-name", "gpu-1", "--exclude-gpus", excluded.UUID)
	simgpu.Use{Devices: map[string]simgpu.DeviceUse{
		shared.UUID: {Percent: 80, Watts: 400, Celsius: 66, NVLinkKiB: 1 << 20, Processes: []simgpu.Process{
			{Pid: holdDevice(t, n, "a", "0"), MemoryMiB: 1024, Percent: 50, AlsoDraws: true},
			{Pid: holdDevice(t, n, "b", "0"), MemoryMiB: 3072, Percent: 30},
			{Pid: 1, MemoryMiB: 100},
		}},
		held.UUID:      {Watts: 75, Celsius: 35, Processes: []simgpu.Process{{Pid: holdDevice(t, n, "notebook", "1"), MemoryMiB: 500}}},
		divided.UUID:   {Watts: 200, Celsius: 50},
		divided.MIG[0]: {Percent: 40, Processes: []simgpu.Process{{Pid: holdDevice(t, n, "slice", divided.MIG[0]), MemoryMiB: 2048}}},
		consumer.UUID:  {Percent: 5, Celsius: 45, FewSensors: true},
	}}.Write(n.Host)
	require.Zero(t, samplers(n), "no GPU is open before the first scrape")
	n.LogKernel(held.XidLine(31))

	awaitSeries(t, plugin, "nri_gpu_container_memory_used_bytes", "holder_pod=slice")
	s := awaitSeries(t, plugin, "DCGM_FI_PROF_GR_ENGINE_ACTIVE")
	require.Contains(t, s, fmt.Sprintf(`DCGM_FI_DEV_FB_USED{DCGM_FI_DRIVER_VERSION=%q,GPU_I_ID="",GPU_I_PROFILE="",Hostname="gpu-1",UUID=%q,container="main",`+
		`device="nvidia1",gpu="1",hostname="gpu-1",modelName="Simulated GPU",namespace="gpu-system",pci_bus_id="00000000:AD:00.0",pod="notebook"} 500`, simgpu.Version, held.UUID))
	for series, want := range map[string]string{
		"DCGM_FI_DEV_GPU_UTIL gpu=0 pod=":               "80",
		"DCGM_FI_DEV_MEM_COPY_UTIL gpu=0":               "40",
		"DCGM_FI_DEV_FB_USED gpu=0":                     "4196",
		"DCGM_FI_DEV_FB_RESERVED gpu=0":                 "512",
		"DCGM_FI_DEV_FB_FREE gpu=0":                     "77212",
		"DCGM_FI_DEV_POWER_USAGE gpu=0":                 "400",
		"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION gpu=0":    "1.23456789e+08",
		"DCGM_FI_DEV_GPU_TEMP gpu=0":                    "66",
		"DCGM_FI_DEV_MEMORY_TEMP gpu=0":                 "71",
		"DCGM_FI_DEV_SM_CLOCK gpu=0":                    "1980",
		"DCGM_FI_DEV_MEM_CLOCK gpu=0":                   "2619",
		"DCGM_FI_DEV_PCIE_REPLAY_COUNTER gpu=0":         "3",
		"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS gpu=0":   "2",
		"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS gpu=0": "1",
		"DCGM_FI_PROF_GR_ENGINE_ACTIVE gpu=0":           "0.8",
		"DCGM_FI_PROF_PCIE_TX_BYTES gpu=0":              "4.194304e+07",
		"DCGM_FI_DEV_XID_ERRORS gpu=0 err_code=0":       "0",
		"DCGM_FI_DEV_XID_ERRORS gpu=1 err_code=31":      "31",
		"nri_gpu_power_limit_watts gpu=0":               "700",
		"nri_gpu_thermal_slowdown gpu=0":                "0",

		"nri_gpu_container_memory_used_bytes holder_pod=a": "1.073741824e+09",
		"nri_gpu_container_memory_used_bytes holder_pod=b": "3.221225472e+09",
		"nri_gpu_container_utilization_ratio holder_pod=a": "0.5",
		"nri_gpu_container_utilization_ratio holder_pod=b": "0.3",
		"nri_gpu_held_idle holder_pod=a":                   "0",
		"nri_gpu_held_idle holder_pod=notebook":            "1",

		"DCGM_FI_DEV_FB_USED gpu=2 GPU_I_PROFILE=3g.40gb GPU_I_ID=1 pod=slice": "2048",
		"DCGM_FI_DEV_FB_USED gpu=2 GPU_I_PROFILE=1g.10gb GPU_I_ID=2 pod=":      "0",
		"DCGM_FI_DEV_GPU_TEMP gpu=2":                                           "50 50",
		"DCGM_FI_DEV_GPU_UTIL gpu=2":                                           "",
		"nri_gpu_container_memory_used_bytes mig=" + divided.MIG[0]:            "2.147483648e+09",
		"nri_gpu_container_utilization_ratio mig=" + divided.MIG[0]:            "0.4",

		"DCGM_FI_DEV_GPU_TEMP gpu=3":               "45",
		"DCGM_FI_DEV_MEMORY_TEMP gpu=3":            "",
		"DCGM_FI_DEV_POWER_USAGE gpu=3":            "",
		"DCGM_FI_DEV_ROW_REMAP_FAILURE gpu=3":      "",
		"DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL gpu=3": "",
		"DCGM_FI_PROF_GR_ENGINE_ACTIVE gpu=3":      "",
		"DCGM_FI_DEV_VGPU_LICENSE_STATUS":          "",
	} {
		words := strings.Fields(series)
		assert.Equal(t, want, strings.Join(s.values(words[0], words[1:]...), " "), series)
	}
	nvlink := s.values("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", "gpu=0")
	require.Len(t, nvlink, 1)
	require.InEpsilon(t, 2048, tools.Must(strconv.ParseFloat(nvlink[0], 64)), 0.5)
	require.NotContains(t, s, excluded.UUID)

	result := n.Exec(n.Command("top"))
	require.NoError(t, result.Err())
	require.Equal(t, `GPU  MODEL          STATE       USE  MEMORY          POWER      TEMP  CONTAINER
0    Simulated GPU  in-use      80%  4196/81920 MiB  400/700 W  66 C
                                50%  1024 MiB                         gpu-system/a/main
                                30%  3072 MiB                         gpu-system/b/main
                                -    100 MiB                          (not in a pod)
1    Simulated GPU  HELD, IDLE  0%   500/81920 MiB   75/700 W   35 C
                                0%   500 MiB                          gpu-system/notebook/main
2    Simulated GPU  divided     -    2048/81920 MiB  200/700 W  50 C
2:0  MIG 3g.40gb    in-use      40%  2048/40960 MiB  -          -
                                40%  2048 MiB                         gpu-system/slice/main
2:1  MIG 1g.10gb    free        0%   0/10240 MiB     -          -
3    Simulated GPU  free        5%   0/81920 MiB     -          45 C
4    Simulated GPU  excluded    -    -               -          -
`, result.Stdout)
	allowed := []string{shared.UUID, held.UUID, divided.UUID, consumer.UUID}
	require.Equal(t, [][]string{allowed, allowed}, simgpu.Measured(n.Host), "one sampler for all scrapes and one for top, and neither can open the excluded GPU")
}

func TestTopNeedsNoMetricsAndSaysWhatItCannotSee(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{Machine: new(simgpu.NewMachine(1))})
	gpu := n.Machine.GPUs[0]
	top := func() *exec.Cmd { return n.Command("top", "--output", "json", "--nvml-timeout", "10s") }
	require.Contains(t, topOf(t, n, top()).Notes[0], "nri-gpu is not running")

	plugin := n.StartPlugin()
	use := simgpu.Use{Devices: map[string]simgpu.DeviceUse{gpu.UUID: {Percent: 9, Processes: []simgpu.Process{{Pid: holdDevice(t, n, "a", "0"), MemoryMiB: 700}}}}}
	use.Write(n.Host)
	require.NotContains(t, scrape(plugin), "DCGM")
	require.Zero(t, samplers(n))
	require.Equal(t, new(700.0), topOf(t, n, top()).Devices[0].Containers[0].MemoryUsedMiB)

	inPod := func() *exec.Cmd {
		cmd := exec.Command("unshare", append([]string{"--pid", "--fork", "--mount-proc"}, top().Args...)...)
		cmd.Env = top().Env
		return cmd
	}
	t.Log("a newer driver hides the host's processes from a pod's own PID namespace")
	blind := topOf(t, n, inPod())
	require.Equal(t, new(700.0), blind.Devices[0].MemoryUsedMiB)
	require.Nil(t, blind.Devices[0].Containers[0].MemoryUsedMiB, "what is not known is not 0")
	require.Contains(t, blind.Notes[0], "Set gpuMetrics.enabled")

	t.Log("an older one names them by their PIDs on the host")
	use.OldDriver = true
	use.Write(n.Host)
	sighted := topOf(t, n, inPod())
	require.Equal(t, new(700.0), sighted.Devices[0].Containers[0].MemoryUsedMiB)
	require.Empty(t, sighted.Notes)

	t.Log("the sampler refuses to run by hand, where it would lock the node's GPUs")
	byHand := exec.Command("/bin/sh", "-c", `echo '{"HostRoot": "`+n.Root+`"}' | "$0" sample 3>&1`, n.Program)
	require.Contains(t, n.Exec(byHand).Stdout, "only for nri-gpu's own use")
}

func TestALibraryThatLacksFunctionsGivesTheOtherFigures(t *testing.T) {
	t.Parallel()
	driver := simgpu.Simulated(simgpu.Version)
	name := "libnvidia-ml.so." + simgpu.Version
	library := tools.Tree("/").Read(driver.Libraries[name])
	for _, function := range []string{"nvmlGpm", "nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetRemappedRows", "nvmlDeviceGetMPS", "nvmlDeviceGetGridLic", "nvmlDeviceGetCurrentClocks"} {
		require.Contains(t, library, function)
		library = strings.ReplaceAll(library, function, strings.ToUpper(function))
	}
	dir := tools.Tree(t.TempDir())
	dir.Write(name, library)
	driver.Libraries[name] = dir.Path(name)

	n := node.New(t, node.Options{Driver: driver})
	s := awaitSeries(t, n.StartPlugin("--gpu-metrics"), "DCGM_FI_DEV_GPU_TEMP")
	require.Equal(t, []string{"81920", "81920"}, s.values("DCGM_FI_DEV_FB_FREE"))
	require.Empty(t, s.values("DCGM_FI_DEV_FB_RESERVED"))
	require.Empty(t, s.values("DCGM_FI_DEV_ROW_REMAP_FAILURE"))
}

func TestADriverThatHangsInASampleStopsNoScrapeAndNoContainer(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	plugin := n.StartPlugin("--gpu-metrics", "--nvml-timeout", "5s")
	n.Host.Write(simgpu.UseHold, "")
	s := awaitSeries(t, plugin, "nri_gpu_findings", "code=use-unknown")
	require.Empty(t, s.values("DCGM_FI_DEV_GPU_TEMP"))
	require.Equal(t, []string{"0", "0"}, s.values("DCGM_FI_DEV_XID_ERRORS"))
	require.NoError(t, plugin.Ready())
	requireGPUs(t, n, trustedPod(n, "1"), node.ContainerSpec{}, 1)

	top := topOf(t, n, n.Command("top", "--output", "json", "--nvml-timeout", "1s"))
	require.Equal(t, []string{"Nothing was measured: the driver did not answer within 1s."}, top.Notes)
	require.Len(t, top.Devices, 2)
	eventually(t, "no sampler is left", func() bool { return samplers(n) == 0 })
}

func TestTheSamplerKeepsNoVolumeMounted(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	n.Mount("/var/mnt/data", 0, "size=1m")
	awaitSeries(t, n.StartPlugin("--gpu-metrics"), "DCGM_FI_DEV_FB_FREE")
	// The thread that has NVML open has a mount namespace of its own.
	mounts := func() (all string) {
		for _, file := range tools.Must(filepath.Glob(samplerFolders(n)[0].Path("task/*/mountinfo"))) {
			all += tools.Tree("/").Read(file)
		}
		return all
	}
	require.Contains(t, mounts(), "/var/mnt/data ")
	n.Unmount("/var/mnt/data")
	require.NotContains(t, mounts(), "/var/mnt/data ")
}

func TestNoSamplerHasAGPUOpenDuringAReset(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	plugin := n.StartPlugin("--gpu-metrics")
	awaitSeries(t, plugin, "DCGM_FI_DEV_GPU_TEMP")

	reset := beginReset(t, n, "1")
	require.Zero(t, samplers(n))
	require.Empty(t, scrape(plugin).values("DCGM_FI_DEV_GPU_TEMP"))
	require.Contains(t, topOf(t, n, n.Command("top", "--output", "json")).Notes[0], "is being reset")
	n.Host.Remove(holdReset)
	require.Zero(t, reset.Wait(), reset.Log())
	awaitSeries(t, plugin, "DCGM_FI_DEV_GPU_TEMP", "gpu=1")

	t.Log("a sampler that cannot be killed keeps its lock")
	stuck := tools.Must(rundir.Dir(n.Host.Path(rundir.Path)).BeginSampling(t.Context(), rundir.TopSampler))
	defer stuck.Close()
	n.Host.Write(smiCalls, "")
	requireFails(t, n.Exec(n.Command("reset", "--yes", "1", "--nvml-timeout", "1s")), "nothing was reset", "has not ended")
	require.NotContains(t, n.Host.Read(smiCalls), "--gpu-reset")
}

func TestTheSamplerFollowsTheNodeAndItsOwner(t *testing.T) {
	t.Parallel()
	machine := simgpu.NewMachine(2)
	n := node.New(t, node.Options{Machine: &machine})
	gpus := machine.GPUs
	simgpu.Use{}.Write(n.Host)
	old := n.StartPlugin("--gpu-metrics")
	s := awaitSeries(t, old, "DCGM_FI_DEV_GPU_TEMP")
	require.Len(t, s.values("DCGM_FI_DEV_GPU_TEMP"), 2)

	t.Log("a standby gives no series, and opens no GPU")
	next := n.StartPlugin("--gpu-metrics")
	require.NotContains(t, scrape(next), "DCGM")
	require.Equal(t, 1, samplers(n))
	old.Stop(syscall.SIGKILL)
	awaitSeries(t, next, "DCGM_FI_DEV_GPU_TEMP")
	require.Equal(t, 1, samplers(n))

	t.Log("a GPU that fails is left alone, and keeps its Xid")
	n.LogKernel(gpus[1].XidLine(119))
	eventually(t, "only the other GPU is measured", func() bool { return len(scrape(next).values("DCGM_FI_DEV_GPU_TEMP")) == 1 })
	require.Equal(t, []string{"119"}, scrape(next).values("DCGM_FI_DEV_XID_ERRORS", "gpu=1"))
	measured := simgpu.Measured(n.Host)
	require.Equal(t, []string{gpus[0].UUID}, measured[len(measured)-1])

	t.Log("the sampler goes with the driver")
	machine.Version = ""
	n.SetMachine(machine)
	eventually(t, "no sampler is left", func() bool { return samplers(n) == 0 })
}

func TestAChangeOfMIGDevicesWaitsForEverySampler(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{})
	gpu := n.Machine.GPUs[0]
	node.WriteAllocations(n.Host)
	old := n.StartPlugin()
	pod := trustedPod(n, "0")
	start(t, pod, node.ContainerSpec{})
	old.Stop(syscall.SIGTERM)
	plugin := n.StartPlugin("--gpu-metrics", gpuRules(n, cutInThree))
	awaitSeries(t, plugin, "DCGM_FI_DEV_GPU_UTIL", "gpu=0")

	slowTop := tools.Must(rundir.Dir(n.Host.Path(rundir.Path)).BeginSampling(t.Context(), rundir.TopSampler))
	pod.Remove()
	eventually(t, "the change is due", func() bool { return strings.Contains(n.Host.Read(rundir.Path+"/"+rundir.StatusFile), `"changing"`) })
	require.Zero(t, samplers(n))
	require.Contains(t, topOf(t, n, n.Command("top", "--output", "json")).Notes[0], "are being changed")
	require.Empty(t, n.GPUState(gpu).Instances)

	require.NoError(t, slowTop.Close())
	s := awaitSeries(t, plugin, "DCGM_FI_DEV_FB_USED", "GPU_I_PROFILE=3g.40gb")
	require.Len(t, s.values("DCGM_FI_DEV_FB_USED", "gpu=0"), 3)
}
