package usage

import (
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// NewRequest says what a sampler may measure under a snapshot. The error says why none may run.
//
// Only healthy GPUs are measured. A withheld one may be on its way to a virtual machine, and a question to a failed one can hang.
func NewRequest(c *config.Config, s *snapshot.Snapshot, every time.Duration) (Request, error) {
	if err := checkSnapshot(s); err != nil {
		return Request{}, err
	}
	library, err := hostfs.Root(c.HostRoot).Local(path.Join(c.StateDir, "driver", contract.LibraryDir, "libnvidia-ml.so."+s.DriverVersion))
	if err != nil {
		return Request{}, err
	}
	request := Request{HostRoot: c.HostRoot, Library: library, Every: every}
	for _, gpu := range s.GPUs {
		if gpu.State() != discovery.Healthy {
			continue
		}
		target := Target{UUID: gpu.UUID, Minor: gpu.Minor, MIGMode: gpu.MIGMode, MIG: gpu.MIG}
		request.GPUs = append(request.GPUs, target)
	}
	if len(request.GPUs) == 0 {
		return Request{}, errors.New("no GPU is healthy")
	}
	return request, nil
}

// checkSnapshot stops for a change to any GPU, because NVML may hold parts of the driver that GPUs have in common.
func checkSnapshot(s *snapshot.Snapshot) error {
	switch {
	case s == nil:
		return errors.New("nri-gpu has not looked at the node yet")
	case s.Resetting != "":
		return fmt.Errorf("the GPU at %s is being reset", s.Resetting)
	case !s.Usable():
		return errors.New(s.Findings.Blocker().Message)
	}
	for _, a := range s.Assignments {
		if a.IsBeingCut() {
			return fmt.Errorf("the MIG devices of %s are being changed", a.GPU)
		}
	}
	return nil
}
