//go:build cgo

package cdi

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	"github.com/sirupsen/logrus"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// A hook that takes this long is stuck on a file system, and the container's start should fail.
const hookTimeoutSeconds = 30

// Generate makes the spec, with devices named by index, by UUID and "all". A
// GPU that it cannot describe is left out, and given a Fault in the caller's
// slice. With no healthy GPU it returns a nil spec and no error.
//
// It needs cgo and an initialized lib, and can hang or crash with the driver.
// nvcdi reads this process's own /dev, /proc and /sys, which must be the host's.
func Generate(lib nvml.Interface, gpus []discovery.GPU, opts Options) (*specs.Spec, error) {
	generator, err := newGenerator(lib, opts)
	if err != nil {
		return nil, err
	}
	return generate(generator, gpus, opts)
}

func generate(generator nvcdi.Interface, gpus []discovery.GPU, opts Options) (*specs.Spec, error) {
	spec := &specs.Spec{Kind: Kind}
	hook := contract.Inject{Root: opts.HostRoot, Mount: contract.MountPaths[0]}
	var all []*specs.DeviceNode
	for i := range gpus {
		gpu := &gpus[i]
		if gpu.Fault != "" {
			continue
		}
		devices, links, err := describeGPU(generator, *gpu)
		if err != nil {
			gpu.Fault = err.Error()
			continue
		}
		spec.Devices = append(spec.Devices, devices...)
		hook.Links = append(hook.Links, links...)
		if !gpu.Datacenter {
			hook.NoCompatMinors = append(hook.NoCompatMinors, gpu.Minor)
		}
		for _, device := range devices {
			all = addNodes(all, device.ContainerEdits.DeviceNodes)
		}
	}
	if len(all) == 0 {
		return nil, nil
	}
	spec.Devices = append(append(spec.Devices, device("all", all)), extraDevices()...)
	var err error
	if spec.ContainerEdits, err = commonEdits(generator, opts, hook); err != nil {
		return nil, err
	}
	spec.Version, err = specs.MinimumRequiredVersion(spec)
	return spec, err
}

func newGenerator(lib nvml.Interface, opts Options) (nvcdi.Interface, error) {
	// nvcdi warns of each optional file that is absent. What matters is checked in its result.
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	return nvcdi.New(
		nvcdi.WithLogger(quiet),
		nvcdi.WithMode(nvcdi.ModeNvml),
		nvcdi.WithNvmlLib(lib),
		nvcdi.WithDriverRoot(opts.Root),
		nvcdi.WithDevRoot("/"),
		nvcdi.WithNVIDIACDIHookPath(opts.HookPath),
		// libnvidia-sandboxutils would describe the host's own layout, not the staged one.
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
	)
}

// describeGPU returns the devices of a GPU and of its MIG devices, and the links to their nodes.
func describeGPU(generator nvcdi.Interface, gpu discovery.GPU) (devices []specs.Device, links []string, err error) {
	describe := func(index, uuid string, wantCaps int) error {
		found, err := generator.GetDeviceSpecsByID(uuid)
		if err != nil {
			return fmt.Errorf("describe %s: %w", uuid, err)
		}
		edits := found[0].ContainerEdits
		// nvcdi leaves out a node that is missing, without an error.
		if node := "/dev/nvidia" + strconv.Itoa(gpu.Minor); !hasNode(edits.DeviceNodes, node) {
			return fmt.Errorf("its device node %s is missing", node)
		}
		for _, node := range edits.DeviceNodes {
			if path.Dir(node.Path) == capsDir {
				wantCaps--
			}
		}
		if wantCaps > 0 {
			return fmt.Errorf("the nodes of %s in %s are missing", uuid, capsDir)
		}
		for _, hook := range edits.Hooks {
			for i, arg := range hook.Args {
				if i > 0 && hook.Args[i-1] == "--link" && !slices.Contains(links, arg) {
					links = append(links, arg)
				}
			}
		}
		devices = append(devices, device(index, edits.DeviceNodes), device(uuid, edits.DeviceNodes))
		return nil
	}
	err = describe(strconv.Itoa(gpu.Index), gpu.UUID, 0)
	for _, mig := range gpu.MIG {
		err = errors.Join(err, describe(fmt.Sprintf("%d:%d", gpu.Index, mig.Index), mig.UUID, 2))
	}
	return devices, links, err
}

func commonEdits(generator nvcdi.Interface, opts Options, hook contract.Inject) (specs.ContainerEdits, error) {
	theirs, err := generator.GetCommonEdits()
	if err != nil {
		return specs.ContainerEdits{}, fmt.Errorf("describe the driver in %s: %w", opts.HostRoot, err)
	}
	for _, node := range []string{"/dev/nvidiactl", "/dev/nvidia-uvm"} {
		if !hasNode(theirs.DeviceNodes, node) {
			return specs.ContainerEdits{}, fmt.Errorf("the device node %s is missing", node)
		}
	}
	if !slices.ContainsFunc(theirs.Mounts, func(m *specs.Mount) bool { return strings.HasPrefix(path.Base(m.HostPath), "libcuda.so.") }) {
		return specs.ContainerEdits{}, fmt.Errorf("nvcdi finds no libcuda in %s", opts.HostRoot)
	}
	edits := specs.ContainerEdits{
		// NVIDIA's runtime, should it also see the container, takes the first as "already served".
		Env:         []string{"NVIDIA_VISIBLE_DEVICES=void", "NVIDIA_CTK_LIBCUDA_DIR=/" + contract.LibraryDir},
		DeviceNodes: device("", theirs.DeviceNodes).ContainerEdits.DeviceNodes,
		Mounts: []*specs.Mount{{
			HostPath: opts.HostRoot, ContainerPath: hook.Mount,
			Options: []string{"ro", "nosuid", "nodev", "bind", "rprivate"},
		}},
		Hooks: []*specs.Hook{{
			HookName: "createContainer", Path: opts.HookPath, Args: hook.Args(), Timeout: new(hookTimeoutSeconds),
			// With no variable at all, the hook would inherit the container's.
			Env: []string{"GOMAXPROCS=2"},
		}},
	}
	for _, socket := range opts.Sockets {
		edits.Mounts = append(edits.Mounts, &specs.Mount{
			HostPath: socket, ContainerPath: socket,
			Options: []string{"nosuid", "nodev", "noexec", "bind", "rprivate"},
		})
	}
	return edits, nil
}

// device gives each node mode 0666, because NRI cannot add a group to the container.
func device(name string, nodes []*specs.DeviceNode) specs.Device {
	d := specs.Device{Name: name}
	for _, node := range nodes {
		d.ContainerEdits.DeviceNodes = append(d.ContainerEdits.DeviceNodes, &specs.DeviceNode{
			Path: node.Path, Type: "c", Major: node.Major, Minor: node.Minor, FileMode: new(os.FileMode(0o666)), Permissions: "rw",
		})
	}
	return d
}
