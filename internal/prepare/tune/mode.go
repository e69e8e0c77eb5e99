package tune

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

var errNoMIG = errors.New("this card has no MIG")

// mode says whether MIG is on now, and whether it will be after the GPU's next reset.
type mode struct{ on, afterReset bool }

func (g *GPU) readMode() (mode, error) {
	current, pending, ret := g.device.GetMigMode()
	if ret == nvml.ERROR_NOT_SUPPORTED {
		return mode{}, errNoMIG
	}
	if ret != nvml.SUCCESS {
		return mode{}, refused("give its MIG mode", ret)
	}
	return mode{on: current == nvml.DEVICE_MIG_ENABLE, afterReset: pending == nvml.DEVICE_MIG_ENABLE}, nil
}

// Reset resets a GPU that this process does not have open. Its error wraps nvml.ERROR_IN_USE if another process does.
type Reset func() error

// pendingError is a change of mode that the driver has noted, and that no reset has put in force.
type pendingError struct{ cause error }

func (e pendingError) Error() string { return "its new MIG mode needs a reset, and " + e.cause.Error() }
func (e pendingError) Unwrap() error { return e.cause }

// setMode turns MIG on or off, and cancels a pending change to the contrary.
func (g *GPU) setMode(on bool, reset Reset) error {
	present, err := g.readMode()
	if err != nil {
		return err
	}
	// A mode that is pending already is asked for again, since the driver may by now be able to change it without a reset.
	if present.on != on || present.afterReset != on {
		present, err = g.requestMode(on)
	}
	if err != nil || present.on == on {
		return err
	}
	if err := g.resetWithoutPersistence(reset); err != nil {
		return pendingError{err}
	}
	present, err = g.readMode()
	if err == nil && present.on != on {
		return pendingError{errors.New("a reset has not put it in force")}
	}
	return err
}

// requestMode returns the mode that the GPU has afterwards. From Hopper on, that is the new one at once.
func (g *GPU) requestMode(on bool) (mode, error) {
	value, action := nvml.DEVICE_MIG_DISABLE, "turn MIG off"
	if on {
		value, action = nvml.DEVICE_MIG_ENABLE, "turn MIG on"
	}
	activation, ret := g.device.SetMigMode(value)
	if ret != nvml.SUCCESS {
		return mode{}, refused(action, ret)
	}
	// The driver may have unbound the GPU to do that.
	if err := g.whileClosed(func() error { return nil }); err != nil {
		return mode{}, err
	}
	present, err := g.readMode()
	if err == nil && present.afterReset != on {
		// SUCCESS is the zero value.
		err = refused(action, cmp.Or(activation, nvml.ERROR_UNKNOWN))
	}
	return present, err
}

// resetWithoutPersistence turns persistence mode off for the time of the reset, because the driver takes it for a user of the GPU.
func (g *GPU) resetWithoutPersistence(reset Reset) error {
	if !g.isPersistent() {
		return g.whileClosed(reset)
	}
	// If this fails, so will the reset, with the better message.
	_ = g.device.SetPersistenceMode(nvml.FEATURE_DISABLED)
	err := g.whileClosed(reset)
	if g.device == nil {
		return err
	}
	if ret := g.device.SetPersistenceMode(nvml.FEATURE_ENABLED); ret != nvml.SUCCESS && err != nil {
		return fmt.Errorf("%w; its persistence mode stays off (%s)", err, ret.Error())
	}
	return err
}
