package e2e

import (
	"encoding/json"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func awaitSpec(t *testing.T, pod *node.Pod, device string) {
	t.Helper()
	eventually(t, "containerd knows "+device, func() bool {
		_, err := pod.Create(node.ContainerSpec{CDIDevices: []string{device}})
		return err == nil
	})
}

// questionsFor asks about each thing that a spec gives. A library is asked for by each name that a program can use.
func questionsFor(spec specs.Spec, ldconfig string) []string {
	var ask []string
	file := func(name string) {
		inLibraries, ok := strings.CutPrefix(name, "/usr/lib64/")
		switch {
		case strings.Contains(name, "nvidia-container-devices"):
		case !ok:
			ask = append(ask, "real:"+strings.Replace(name, "/usr/lib/firmware", "/lib/firmware", 1))
		case strings.Contains(inLibraries, "/") && strings.Count(inLibraries, ".") <= 2:
			ask = append(ask, "real:"+name, "real:"+node.Triplet+"/"+inLibraries)
		default:
			ask = append(ask, "real:"+name, "real:"+mounted+inLibraries, "load:"+path.Base(name))
		}
	}
	for _, edits := range []specs.ContainerEdits{spec.ContainerEdits, spec.Devices[0].ContainerEdits} {
		for _, device := range edits.DeviceNodes {
			ask = append(ask, "open:"+device.Path)
		}
		for _, mount := range edits.Mounts {
			file(mount.ContainerPath)
		}
		for _, hook := range edits.Hooks {
			for _, arg := range hook.Args {
				if _, link, ok := strings.Cut(arg, "::"); ok {
					file(link)
				}
			}
		}
	}
	for line := range strings.Lines(ldconfig) {
		if words := strings.Fields(line); strings.Contains(line, "=> ") && !strings.HasPrefix(words[0], "ld-") {
			ask = append(ask, "load:"+words[0])
		}
	}
	return append(ask, "read:/proc/driver/nvidia/params", "read:/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf", "env:NVIDIA_VISIBLE_DEVICES")
}

func TestOursGivesAllThatNVIDIAsSpecGives(t *testing.T) {
	t.Parallel()
	tools.Need(t, simgpu.RealDir(), tools.Path("nvidia"))
	driver := simgpu.Real().WithSimulatedNVML()
	machine := simgpu.NewMachine(2)
	machine.Version = driver.Version
	compareWithNVIDIAsSpec(t, node.New(t, node.Options{Machine: &machine, Driver: driver}))
}

func TestOursGivesAllThatNVIDIAsSpecGivesOnARealGPU(t *testing.T) {
	node.NeedGPU(t)
	tools.Need(t, tools.Path("nvidia"))
	compareWithNVIDIAsSpec(t, node.New(t, node.Options{RealGPU: true}))
}

func compareWithNVIDIAsSpec(t *testing.T, n *node.Node) {
	t.Helper()
	n.StartPlugin()
	n.WriteNVIDIASpec("peer.example/gpu", node.NVIDIAHook)
	n.WriteNVIDIASpec("mixed.example/gpu", hookFile)
	var spec specs.Spec
	require.NoError(t, json.Unmarshal([]byte(n.Host.Read("/run/cdi/peer.example.json")), &spec))
	require.Equal(t, "0", spec.Devices[0].Name)
	plain := n.RunPod(node.PodSpec{})
	awaitSpec(t, plain, "mixed.example/gpu=0")

	under := func(device string, ask ...string) node.Answers {
		return run(t, plain, node.ContainerSpec{CDIDevices: []string{device}, Ask: ask})
	}
	ask := questionsFor(spec, under("peer.example/gpu=0", "run:ldconfig -p")["run:ldconfig -p"])
	require.Greater(t, len(ask), 100)
	theirs := under("peer.example/gpu=0", ask...)
	require.Equal(t, "/usr/lib64/libcuda.so."+n.Driver.Version, theirs[loadCUDA])

	for name, ours := range map[string]node.Answers{
		"our plugin":               run(t, trustedPod(n, "0"), node.ContainerSpec{Ask: ask}),
		"our spec":                 under("nri-gpu.io/gpu=0", ask...),
		"their spec with our hook": under("mixed.example/gpu=0", ask...),
	} {
		for i, question := range ask {
			want, got := theirs[question], ours[question]
			if strings.HasPrefix(question, "real:/usr/lib64/") && got == "ENOENT" {
				got = ours[ask[i+1]]
			}
			if want != "ENOENT" && want != "not loaded" && path.Base(want) != path.Base(got) {
				t.Errorf("%s: %s is %q, and %q under NVIDIA's spec", name, question, got, want)
			}
		}
	}
}

func TestTheHookAnswersNVIDIAsSpecs(t *testing.T) {
	t.Parallel()
	tools.Need(t, tools.Path("nvidia"), node.MuslDir())
	n := node.New(t, node.Options{})
	n.StartPlugin()
	n.WriteNVIDIASpec("nvidia.com/gpu", hookFile)
	pod := n.RunPod(node.PodSpec{})
	awaitSpec(t, pod, "nvidia.com/gpu=0")
	under := func(image node.Image, env ...string) node.ContainerSpec {
		spec := imported(n, image)
		spec.CDIDevices, spec.Env = []string{"nvidia.com/gpu=0"}, env
		return spec
	}
	host := node.Answers{loadCUDA: "/usr/lib64/libcuda.so." + simgpu.Version}
	expect(t, pod, under(node.Alpine()), host)
	expect(t, pod, under(node.RHEL().With(func(t tools.Tree) { t.Copy("/usr/lib64/libcuda.so.999.1", simgpu.Library("libcuda.so.1")) })), host)
	expect(t, pod, under(compatImage("").With(func(t tools.Tree) { t.Link("/usr/local/cuda", "cuda-12.9") })),
		node.Answers{loadCUDA: "/usr/local/cuda-12.9/compat/libcuda.so.575.57.08"})
	_, err := pod.Start(under(node.Debian(), "NVIDIA_GPU_MEMORY_LIMIT=1024"))
	require.ErrorContains(t, err, "cannot apply GPU memory limits")
}

func TestNVIDIAsRealFilesRunInAContainer(t *testing.T) {
	t.Parallel()
	tools.Need(t, simgpu.RealDir())
	busybox := tools.NeedProgram(t, "busybox")
	driver := simgpu.Real().WithSimulatedNVML()
	machine := simgpu.NewMachine(1)
	machine.Version = driver.Version
	n := node.New(t, node.Options{Machine: &machine, Driver: driver, Layout: "talos-1.13"})
	// An older MPS daemon of the DRA driver leaves this, and a newer one would then mount its shm there.
	n.Host.Dir("/var/nri-gpu/driver/dev/shm")
	n.StartPlugin()
	answers := expect(t, trustedPod(n, "0"), node.ContainerSpec{Ask: []string{"run:nvidia-smi -h", "clearenv", "run:nvidia-cuda-mps-server --bad"}},
		node.Answers{loadCUDA: mounted + "libcuda.so." + driver.Version})
	require.Contains(t, answers["run:nvidia-smi -h"], "NVIDIA System Management Interface -- v"+driver.Version)
	// The control daemon starts its server with execlp, as the witness does.
	require.NotContains(t, answers["run:nvidia-cuda-mps-server --bad"], "exit 127")

	// What the DRA driver's MPS pod does from 0.4.1 when the driver root has no shell.
	spec := imported(n, node.Debian().With(func(t tools.Tree) {
		t.Copy("/usr/bin/sh", busybox)
		t.Write("/mps.sh", "export PATH=/driver-root/usr/bin LD_LIBRARY_PATH=/driver-root/usr/lib64\nnvidia-cuda-mps-control -h\n")
	}))
	n.Host.Dir("/var/mps")
	spec.Ask = []string{"run:sh /mps.sh", "real:/driver-root/dev/shm"}
	spec.Mounts = []*runtimeapi.Mount{{HostPath: "/var/nri-gpu/driver", ContainerPath: "/driver-root"}, {HostPath: "/var/mps", ContainerPath: "/driver-root/tmp/nvidia-mps"}}
	answers = run(t, n.RunPod(node.PodSpec{}), spec)
	require.Contains(t, answers["run:sh /mps.sh"], "CUDA MPS Control")
	require.Equal(t, "ENOENT", answers["real:/driver-root/dev/shm"])
	require.True(t, tools.Must(os.Lstat(n.Host.Path("/var/nri-gpu/driver/usr/bin/nvidia-smi"))).Mode().IsRegular(), "the validator wants a regular file")
}
