package tune

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// checkPowerLimit reports whether the GPU has another limit. The error says why it cannot have this one.
func (g *GPU) checkPowerLimit(watts int) (differs bool, err error) {
	least, most, ret := g.device.GetPowerManagementLimitConstraints()
	if ret == nvml.ERROR_NOT_SUPPORTED {
		return false, errors.New("this card has no power limit that can be set")
	}
	if ret != nvml.SUCCESS {
		return false, refused("give the range of its power limit", ret)
	}
	// NVML counts in milliwatts, and a rule in whole watts.
	leastWatts, mostWatts := int(least+999)/1000, int(most)/1000
	if watts < leastWatts || watts > mostWatts {
		return false, fmt.Errorf("%d W is outside its range of %d to %d W", watts, leastWatts, mostWatts)
	}
	present, ret := g.device.GetPowerManagementLimit()
	if ret != nvml.SUCCESS {
		return false, refused("give its power limit", ret)
	}
	return int(present) != watts*1000, nil
}

// SetPowerLimit leaves a GPU that has the limit untouched. The error is a clause that can follow a colon.
func (g *GPU) SetPowerLimit(watts int) error {
	differs, err := g.checkPowerLimit(watts)
	if !differs {
		return err
	}
	if ret := g.device.SetPowerManagementLimit(uint32(watts) * 1000); ret != nvml.SUCCESS {
		return refused("set it", ret)
	}
	if g.isPersistent() {
		return nil
	}
	if ret := g.device.SetPersistenceMode(nvml.FEATURE_ENABLED); ret != nvml.SUCCESS {
		return refused("turn on persistence mode, without which it drops the limit of an idle GPU", ret)
	}
	return nil
}

func (g *GPU) isPersistent() bool {
	mode, ret := g.device.GetPersistenceMode()
	return ret == nvml.SUCCESS && mode == nvml.FEATURE_ENABLED
}
