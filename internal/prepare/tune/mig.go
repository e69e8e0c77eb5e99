package tune

import (
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// unfitError says why a card can never have a list of profiles.
type unfitError struct{ error }

// checkMIG calls a list impossible only if it knows that. Whatever cannot be read is left for SetMIG to report.
func (g *GPU) checkMIG(names []string) (check rules.Check) {
	present, err := g.readMode()
	if errors.Is(err, errNoMIG) && len(names) > 0 {
		check.MIGImpossible = err.Error()
	}
	if err != nil {
		return check
	}
	check.MIGModePending = present.on != present.afterReset
	if present.on {
		layout, _ := g.readLayout()
		check.MIGHalfMade = slices.ContainsFunc(layout, instance.isBare)
	}
	if err := g.checkFit(names); err != nil {
		check.MIGImpossible = err.Error()
	}
	return check
}

// checkFit returns nil if the driver does not list the card's profiles now.
func (g *GPU) checkFit(names []string) error {
	card, _ := g.readProfiles()
	if len(card) == 0 {
		return nil
	}
	_, err := planOrUnfit(card, names)
	return err
}

func planOrUnfit(card []profile, names []string) ([]instance, error) {
	layout, err := plan(card, names)
	if err != nil {
		return nil, unfitError{err}
	}
	return layout, nil
}

// SetMIG gives the GPU one MIG device for each of the named profiles, or turns MIG off if there are none.
// A GPU that has them is not touched. After a failure it is put back as it was, as far as the driver allows.
//
// Each step starts from what the GPU has, so a call finishes what an interrupted one has left.
func (g *GPU) SetMIG(names []string, reset Reset) *rules.Failure {
	err := g.setMIG(names, reset)
	if err == nil {
		return nil
	}
	return explain(err)
}

func (g *GPU) setMIG(names []string, reset Reset) error {
	before, err := g.readMode()
	if errors.Is(err, errNoMIG) && len(names) == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	if err := g.checkFit(names); err != nil {
		return err
	}
	var oldLayout []instance
	if before.on {
		oldLayout, err = g.readLayout()
		if err != nil {
			return err
		}
	}

	if len(names) == 0 {
		err = g.turnOff(before, reset)
	} else {
		err = g.cut(names, oldLayout, reset)
	}
	if err == nil || g.device == nil {
		return err
	}
	if undoErr := g.putBack(before, oldLayout, reset); undoErr != nil {
		return fmt.Errorf("%w; it could not be put back as it was, because %s", err, undoErr.Error())
	}
	return err
}

func (g *GPU) turnOff(present mode, reset Reset) error {
	if present.on {
		if err := g.setLayout(nil); err != nil {
			return err
		}
	}
	return g.setMode(false, reset)
}

func (g *GPU) cut(names []string, present []instance, reset Reset) error {
	if err := g.setMode(true, reset); err != nil {
		return err
	}
	// MIG devices that match stay where they are, even if we would have placed them elsewhere.
	if devices, matches := matching(present, names); matches {
		return g.setLayout(devices)
	}
	card, err := g.readProfiles()
	if err != nil {
		return err
	}
	layout, err := planOrUnfit(card, names)
	if err != nil {
		return err
	}
	return g.setLayout(layout)
}

// putBack leaves a pending mode pending, so that a reboot completes the change.
func (g *GPU) putBack(before mode, layout []instance, reset Reset) error {
	present, err := g.readMode()
	switch {
	case err != nil || !present.on:
		return err
	case before.on:
		return g.setLayout(layout)
	default:
		return g.turnOff(present, reset)
	}
}

func explain(err error) *rules.Failure {
	failure := &rules.Failure{Reason: err.Error(), MayPass: errors.Is(err, nvml.ERROR_IN_USE)}
	_, isPending := errors.AsType[pendingError](err)
	_, isUnfit := errors.AsType[unfitError](err)
	switch {
	case isPending && failure.MayPass:
		failure.Fix = "Drain and reboot the node. Or stop what has the GPU open, which can be the module nvidia_drm: the change is tried again by itself"
	case isPending:
		failure.Fix = "Drain and reboot the node"
	case failure.MayPass:
		failure.Fix = "Stop the program that has the GPU open, on the host or in a pod that manages GPUs: the change is tried again by itself"
	case isUnfit || errors.Is(err, errNoMIG):
		failure.Fix = "Change that rule's mig, or narrow its match so that it leaves this GPU out"
	default:
		failure.Fix = "Look for NVRM in the kernel's log. Then change that rule's mig, or restart nri-gpu's pod on this node to try again"
	}
	return failure
}
