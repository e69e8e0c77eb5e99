package tune

import (
	"fmt"
	"slices"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxa100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/gpus"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"
	"github.com/stretchr/testify/require"
)

// mocked is the first GPU of one of go-nvml's mocks, which keep instances and check no placement.
type mocked struct {
	*GPU
	mock *server.Device
}

func newA100(t *testing.T) mocked { return openMock(t, dgxa100.New()) }

func newMock(t *testing.T, model gpus.Config) mocked { return openMock(t, dgxa100.NewWithGPUs(model)) }

func openMock(t *testing.T, lib *server.Server) mocked {
	t.Helper()
	device := lib.Devices[0].(*server.Device)
	device.GetPersistenceModeFunc = func() (nvml.EnableState, nvml.Return) { return nvml.FEATURE_DISABLED, nvml.SUCCESS }
	gpu, err := Open(lib, device.UUID, device.PciBusID)
	require.NoError(t, err)
	return mocked{gpu, device}
}

// instances reads the mock's own records. Each entry is like "3g@4[3]": slices, start, and the slices of each compute instance.
func (m mocked) instances() []string {
	var all []string
	profiles := m.mock.Config.MIGProfiles
	for gi := range m.mock.GpuInstances {
		var computes []uint32
		for ci := range gi.ComputeInstances {
			computes = append(computes, profiles.ComputeInstanceProfiles[int(gi.Info.ProfileId)][int(ci.Info.ProfileId)].SliceCount)
		}
		slices.Sort(computes)
		all = append(all, fmt.Sprintf("%dg@%d%v", profiles.GpuInstanceProfiles[int(gi.Info.ProfileId)].SliceCount, gi.Info.Placement.Start, computes))
	}
	slices.Sort(all)
	return all
}

// add turns MIG on, and makes an instance as another program would.
func (m mocked) add(giProfile int, start uint32, ciProfiles ...int) *server.GpuInstance {
	m.mock.MigMode = nvml.DEVICE_MIG_ENABLE
	info, _ := m.mock.GetGpuInstanceProfileInfo(giProfile)
	placements, _ := m.mock.GetGpuInstancePossiblePlacements(&info)
	gi, _ := m.mock.CreateGpuInstanceWithPlacement(&info, &nvml.GpuInstancePlacement{Start: start, Size: placements[0].Size})
	for _, ciProfile := range ciProfiles {
		kind, _ := gi.GetComputeInstanceProfileInfo(ciProfile, nvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED)
		_, _ = gi.CreateComputeInstance(&kind)
	}
	return gi.(*server.GpuInstance)
}

// needReset makes a change of mode stay pending, as on Ampere. The function that it returns puts it in force.
func (m mocked) needReset() Reset {
	pending := m.mock.MigMode
	m.mock.GetMigModeFunc = func() (int, int, nvml.Return) { return m.mock.MigMode, pending, nvml.SUCCESS }
	m.mock.SetMigModeFunc = func(mode int) (nvml.Return, nvml.Return) {
		pending = mode
		return nvml.ERROR_RESET_REQUIRED, nvml.SUCCESS
	}
	return func() error {
		m.mock.MigMode = pending
		return nil
	}
}

// hideProfiles has the card list none while MIG is off.
func (m mocked) hideProfiles() {
	list := m.mock.GetGpuInstanceProfileInfoFunc
	m.mock.GetGpuInstanceProfileInfoFunc = func(index int) (nvml.GpuInstanceProfileInfo, nvml.Return) {
		if m.mock.MigMode == nvml.DEVICE_MIG_DISABLE {
			return nvml.GpuInstanceProfileInfo{}, nvml.ERROR_NOT_SUPPORTED
		}
		return list(index)
	}
}

// refuse has the card fail to create one profile.
func (m mocked) refuse(giProfile uint32) {
	create := m.mock.CreateGpuInstanceWithPlacementFunc
	m.mock.CreateGpuInstanceWithPlacementFunc = func(info *nvml.GpuInstanceProfileInfo, at *nvml.GpuInstancePlacement) (nvml.GpuInstance, nvml.Return) {
		if info.Id == giProfile {
			return nil, nvml.ERROR_INSUFFICIENT_RESOURCES
		}
		return create(info, at)
	}
}

func noReset(t *testing.T) Reset {
	return func() error {
		t.Error("the GPU was reset")
		return nil
	}
}
