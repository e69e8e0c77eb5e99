package gpu

import (
	"fmt"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/prepare/tune"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// checker is the part of a GPU that changes nothing. These tests must never change a real one.
type checker interface {
	Check(rules.Settings) (check rules.Check, needsPowerLimit bool)
}

func firstGPU(t *testing.T) (discovery.GPU, nvml.Device, checker) {
	t.Helper()
	node.NeedGPU(t)
	driver := tools.Must(discovery.FindDriver("/", discovery.ReadModule("/").Version, discovery.Hints{}))
	lib := nvml.New(nvml.WithLibraryPath(filepath.Clean(driver.SourceOf(driver.StagedNVML()))))
	require.Equal(t, nvml.SUCCESS, lib.Init())
	t.Cleanup(func() { _ = lib.Shutdown() })
	gpu := tools.Must(discovery.ListGPUs(lib, nil))[0]
	device, ret := lib.DeviceGetHandleByIndex(gpu.Index)
	require.Equal(t, nvml.SUCCESS, ret)
	opened, err := tune.Open(lib, gpu.UUID, gpu.BusID)
	require.NoError(t, err)
	return gpu, device, opened
}

func TestAPowerLimitIsCheckedOnARealGPU(t *testing.T) {
	_, device, gpu := firstGPU(t)
	check, _ := gpu.Check(rules.Settings{PowerLimitWatts: 1})
	t.Log(check.PowerFailure)
	var least, most int
	if _, err := fmt.Sscanf(check.PowerFailure, "1 W is outside its range of %d to %d W", &least, &most); err != nil {
		require.Equal(t, "this card has no power limit that can be set", check.PowerFailure)
		return
	}
	present, ret := device.GetPowerManagementLimit()
	require.Equal(t, nvml.SUCCESS, ret)
	for _, watts := range []int{least, int(present / 1000), most} {
		check, needsLimit := gpu.Check(rules.Settings{PowerLimitWatts: watts})
		require.Empty(t, check.PowerFailure)
		require.Equal(t, watts*1000 != int(present), needsLimit)
	}
	_, ret = device.GetPersistenceMode()
	require.Equal(t, nvml.SUCCESS, ret)
}

func TestMIGProfilesAreCheckedOnARealGPU(t *testing.T) {
	described, device, gpu := firstGPU(t)
	impossible := func(profiles ...string) string {
		check, _ := gpu.Check(rules.Settings{MIG: profiles})
		return check.MIGImpossible
	}
	reason := impossible("9g.1gb")
	t.Log(reason)
	if _, _, ret := device.GetMigMode(); ret == nvml.ERROR_NOT_SUPPORTED {
		require.Equal(t, "this card has no MIG", reason)
		return
	}
	if reason == "" {
		t.Skip("SKIPPED: the driver lists this card's profiles only while MIG is on, or only to a privileged user")
	}
	profiles := regexp.MustCompile(`(\S+) \(up to \d+\)`).FindAllStringSubmatch(reason, -1)
	require.NotEmpty(t, profiles)
	for _, profile := range profiles {
		require.Empty(t, impossible(profile[1]))
	}
	smallest, largest := profiles[0][1], profiles[len(profiles)-1][1]
	require.Contains(t, impossible(smallest, largest), "do not fit")

	var present []string
	for _, mig := range described.MIG {
		present = append(present, mig.Profile)
	}
	require.Empty(t, impossible(present...), "the devices that it has must fit")
}
