package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/NVIDIA/go-gpuallocator/gpuallocator"
	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

// Serve is the child: it answers one request.
func Serve(in io.Reader, out io.Writer) error {
	var req Request
	if err := json.NewDecoder(in).Decode(&req); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	result, err := answer(req)
	if err != nil {
		result.Error = err.Error()
	}
	// The answer needs a line of its own, and the library may have printed part of one.
	fmt.Fprintln(out)
	return json.NewEncoder(out).Encode(result)
}

// OpenNVML loads and initializes the library at a local path. Only a child process may call it.
func OpenNVML(library string) (nvml.Interface, error) {
	// The library is loaded here first, because go-nvml would drop the loader's reason for a failure.
	if err := dl.New(library, dl.RTLD_LAZY|dl.RTLD_GLOBAL).Open(); err != nil {
		return nil, fmt.Errorf("load the library: %w", err)
	}
	lib := nvml.New(nvml.WithLibraryPath(library))
	if ret := lib.Init(); ret != nvml.SUCCESS {
		return nil, fmt.Errorf("failed to initialize NVML: %s", lib.ErrorString(ret))
	}
	return lib, nil
}

func answer(req Request) (result Result, err error) {
	if err := adoptHostFor(req); err != nil {
		return result, err
	}
	lib, err := OpenNVML(req.Library)
	if err != nil {
		return result, err
	}
	defer func() { _ = lib.Shutdown() }()
	if req.Change != nil {
		result.MIGFailure, err = makeChange(lib, req)
		return result, err
	}
	result.GPUs, err = discovery.ListGPUs(lib, req.Cards)
	if err != nil {
		return result, err
	}
	if req.FabricOnDemand {
		admitJoining(result.GPUs)
	}
	if req.Rules != nil {
		checkRules(lib, *req.Rules, &result)
	}
	// Links matter only where there is a choice of pairs.
	if req.Links && len(result.GPUs) > 2 {
		result.Links = readLinks(lib)
	}
	if req.Spec == nil {
		return result, nil
	}
	result.Spec, err = cdi.Generate(lib, result.GPUs, *req.Spec)
	if result.Spec == nil && err == nil {
		// Only pods that manage GPUs need this spec, and an error must not hide why no GPU is healthy.
		result.Spec, _ = cdi.GenerateDriver(lib, *req.Spec)
	}
	return result, err
}

// admitJoining makes the GPUs that wait for their fabric healthy, for a host on which they join only on demand.
// A GPU that has tried to join and failed stays failed.
func admitJoining(gpus []discovery.GPU) {
	for i := range gpus {
		if gpus[i].State() == discovery.Joining {
			gpus[i].SetState(discovery.Healthy, "")
		}
	}
}

// readLinks returns none if any GPU fails.
func readLinks(lib nvml.Interface) Links {
	devices, err := gpuallocator.NewDevices(gpuallocator.WithNvmlLib(lib))
	if err != nil {
		return nil
	}
	links := Links{}
	for _, from := range devices {
		links[from.UUID] = map[string][]uint{}
		for _, to := range devices {
			for _, link := range from.Links[to.Index] {
				links[from.UUID][to.UUID] = append(links[from.UUID][to.UUID], uint(link.Type))
			}
		}
	}
	return links
}

// adoptHostFor gives the child as much of the host as its request needs.
func adoptHostFor(req Request) error {
	host := hostfs.Root(req.HostRoot)
	switch {
	case host == "/":
		return nil
	case req.Change != nil:
		return adoptHostWithDaemons(host)
	default:
		return adoptHost(host, req.Spec == nil)
	}
}

// adoptHost mounts the host's folders over this namespace's own.
func adoptHost(host hostfs.Root, readOnly bool) error {
	for _, dir := range []string{"/proc/driver", "/sys", "/dev"} {
		local, err := host.Local(dir)
		if err == nil {
			err = unix.Mount(local, dir, "", unix.MS_BIND|unix.MS_REC, "")
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("mount the host's %s: %w", dir, err)
		}
	}
	if readOnly {
		// NVML makes the device nodes that it misses. Devices still open on a read-only mount.
		if err := unix.Mount("", "/dev", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
			return fmt.Errorf("make /dev read-only: %w", err)
		}
	}
	return nil
}
