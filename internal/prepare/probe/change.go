package probe

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/prepare/tune"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// changeMIGWithin is how much longer than a question a change of MIG devices may take. It can need a reset, and another to undo that.
const changeMIGWithin = 3 * time.Minute

// Change is one change to one GPU: of its MIG devices if MIG is not nil, and else of its power limit.
type Change struct {
	UUID, BusID string
	MIG         []string
	Watts       int
	// SMI is the local path of nvidia-smi, which alone can reset a GPU. It is empty if the host has none.
	SMI string
}

// checkRules fills in what each healthy GPU says to its rules.
func checkRules(lib nvml.Interface, set rules.Set, result *Result) {
	result.Checks = map[string]rules.Check{}
	for _, gpu := range result.GPUs {
		settings, _ := set.For(rules.GPU{UUID: gpu.UUID, PCI: gpu.BusID, Model: gpu.Name})
		if gpu.State() != discovery.Healthy || !ChangesGPU(settings) {
			continue
		}
		var check rules.Check
		var needsPowerLimit bool
		opened, err := tune.Open(lib, gpu.UUID, gpu.BusID)
		if err == nil {
			check, needsPowerLimit = opened.Check(settings)
		} else if settings.PowerLimitWatts != 0 {
			check.PowerFailure = err.Error()
		}
		result.Checks[gpu.UUID] = check
		if needsPowerLimit {
			result.PowerChanges = append(result.PowerChanges, Change{UUID: gpu.UUID, BusID: gpu.BusID, Watts: settings.PowerLimitWatts})
		}
	}
}

// ChangesGPU reports whether settings say anything of the GPU itself, and not only of how it is given out.
func ChangesGPU(settings rules.Settings) bool {
	return settings.MIG != nil || settings.PowerLimitWatts != 0
}

func makeChange(lib nvml.Interface, req Request) (*rules.Failure, error) {
	change := req.Change
	gpu, err := tune.Open(lib, change.UUID, change.BusID)
	if err != nil {
		return nil, err
	}
	if change.MIG == nil {
		return nil, gpu.SetPowerLimit(change.Watts)
	}
	return gpu.SetMIG(change.MIG, func() error { return resetGPU(*change, filepath.Dir(req.Library)) }), nil
}

// resetError has nvidia-smi's own words.
type resetError struct{ output string }

func (e resetError) Error() string {
	return fmt.Sprintf("nvidia-smi would not reset it: %.300s", e.output)
}

// Is goes by the words, because nvidia-smi has no exit status for a GPU that is in use.
func (e resetError) Is(target error) bool {
	return target == nvml.ERROR_IN_USE && strings.Contains(strings.ToLower(e.output), "in use")
}

func resetGPU(change Change, libraryDir string) error {
	if change.SMI == "" {
		return errors.New("the host has no nvidia-smi for that")
	}
	// It has no deadline and outlives this process, because a GPU must not be left half reset.
	cmd := exec.CommandContext(context.Background(), change.SMI, "--gpu-reset", "-i", change.BusID) //nolint:gosec // The program is the driver's own.
	cmd.Env = []string{"LD_LIBRARY_PATH=" + libraryDir}
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	if len(output) == 0 {
		return resetError{err.Error()}
	}
	return resetError{strings.TrimSuffix(strings.Join(strings.Fields(string(output)), " "), ".")}
}
