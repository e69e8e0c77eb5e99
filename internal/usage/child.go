package usage

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
)

// Serve is the sampler. It takes one request, and answers until it is killed.
func Serve(in io.Reader) error {
	var request Request
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	answers := json.NewEncoder(os.NewFile(answersFD, "answers"))
	meters, err := openMeters(request)
	if err != nil {
		return answers.Encode(answer{Error: err.Error()})
	}
	for {
		sample := Sample{}
		for uuid, m := range meters {
			sample[uuid] = m.read()
		}
		if err := answers.Encode(answer{Sample: sample}); err != nil {
			return err
		}
		time.Sleep(idle.Wait(request.Every))
	}
}

// openMeters returns a meter for each GPU and MIG device, by UUID.
func openMeters(request Request) (map[string]*meter, error) {
	if err := checkOwnMounts(); err != nil {
		return nil, err
	}
	if err := probe.FollowMounts(); err != nil {
		return nil, err
	}
	host := hostfs.Root(request.HostRoot)
	proc, err := openProc(host)
	if err != nil {
		return nil, err
	}
	if err := probe.EnterHost(host); err != nil {
		return nil, err
	}
	if err := lockOtherGPUs(request.GPUs); err != nil {
		return nil, err
	}
	lib, err := probe.OpenNVML(request.Library)
	if err != nil {
		return nil, err
	}
	return findMeters(newLibrary(lib), proc, request.GPUs)
}

// checkOwnMounts keeps a sampler that somebody has started by hand from locking the GPUs of a whole host.
func checkOwnMounts() error {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	parents, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if parents == "" || own == parents {
		return fmt.Errorf("%s is only for nri-gpu's own use", Command)
	}
	return nil
}

// lockOtherGPUs makes the node of each other GPU refuse this process, since NVML opens every GPU that it can.
// A GPU that is open cannot be reset, or moved to another driver.
func lockOtherGPUs(targets []Target) error {
	nodes, _ := filepath.Glob("/dev/nvidia*")
	for _, node := range nodes {
		isTarget := slices.ContainsFunc(targets, func(t Target) bool { return node == fmt.Sprint("/dev/nvidia", t.Minor) })
		if isTarget || !names.IsGPUNode(node) {
			continue
		}
		err := unix.Mount(node, node, "", unix.MS_BIND, "")
		if err == nil {
			err = unix.Mount("", node, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NODEV, "")
		}
		if err != nil {
			return fmt.Errorf("keep NVML away from %s: %w", node, err)
		}
	}
	return nil
}

// findMeters goes by UUID, because NVML's indices depend on which GPUs a process may open.
func findMeters(lib *library, proc procFolder, targets []Target) (map[string]*meter, error) {
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return nil, fmt.Errorf("count the GPUs: %w", ret)
	}
	gpus := map[string]nvml.Device{}
	for i := range count {
		if gpu, ret := lib.DeviceGetHandleByIndex(i); ret == nvml.SUCCESS {
			gpus[uuidOf(gpu)] = gpu
		}
	}
	meters := map[string]*meter{}
	for _, target := range targets {
		gpu := gpus[target.UUID]
		if gpu == nil {
			continue
		}
		meters[target.UUID] = &meter{lib: lib, proc: proc, device: gpu, divided: target.MIGMode}
		for _, mig := range target.MIG {
			device, ret := gpu.GetMigDeviceHandleByIndex(mig.Index)
			if ret == nvml.SUCCESS && uuidOf(device) == mig.UUID {
				meters[mig.UUID] = &meter{lib: lib, proc: proc, device: device, parent: gpu, instance: mig.GPUInstanceID}
			}
		}
	}
	if len(meters) == 0 {
		return nil, fmt.Errorf("NVML lists none of the %d healthy GPUs", len(targets))
	}
	return meters, nil
}

func uuidOf(device nvml.Device) string {
	uuid, _ := device.GetUUID()
	return uuid
}
