// Package tune gives a GPU the MIG devices and the power limit of its rules.
// It calls NVML, so it is only for the child process of the package probe.
package tune

import (
	"cmp"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// GPU is one card of an initialized NVML.
type GPU struct {
	lib         nvml.Interface
	uuid, busID string
	// device is nil if the GPU could not be opened again.
	device nvml.Device
}

// Open finds a GPU by its address, because a search by UUID would wake the others.
func Open(lib nvml.Interface, uuid, busID string) (*GPU, error) {
	g := &GPU{lib: lib, uuid: uuid, busID: busID}
	return g, g.open()
}

func (g *GPU) open() error {
	device, ret := g.lib.DeviceGetHandleByPciBusId(g.busID)
	if ret != nvml.SUCCESS {
		return refused("open it", ret)
	}
	uuid, ret := device.GetUUID()
	if ret != nvml.SUCCESS {
		return refused("give its UUID", ret)
	}
	if uuid != g.uuid {
		return fmt.Errorf("another GPU, %s, is now at its address", uuid)
	}
	g.device = device
	return nil
}

// whileClosed ends NVML for the time of a function, and opens the GPU anew. No earlier handle holds afterwards.
func (g *GPU) whileClosed(do func() error) error {
	if ret := g.lib.Shutdown(); ret != nvml.SUCCESS {
		return refused("close it", ret)
	}
	g.device = nil
	err := do()
	if ret := g.lib.Init(); ret != nvml.SUCCESS {
		return cmp.Or(err, refused("start NVML again", ret))
	}
	return cmp.Or(err, g.open())
}

// Check says what stands between the GPU and its settings, and changes nothing.
// needsPowerLimit is set if the GPU can have the limit, and has another.
func (g *GPU) Check(settings rules.Settings) (check rules.Check, needsPowerLimit bool) {
	if settings.MIG != nil {
		check = g.checkMIG(settings.MIG)
	}
	if settings.PowerLimitWatts == 0 {
		return check, false
	}
	needsPowerLimit, err := g.checkPowerLimit(settings.PowerLimitWatts)
	if err != nil {
		check.PowerFailure = err.Error()
	}
	return check, needsPowerLimit
}

// refused words an answer of NVML as a clause.
func refused(to string, ret nvml.Return) error {
	return fmt.Errorf("the driver would not %s: %w", to, ret)
}
