package usage

import (
	"maps"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// Containers names a node's containers, by ID.
type Containers map[string]report.ContainerName

// ContainersOf names those of a listing.
func ContainersOf(listing *cri.Listing) Containers {
	containers := Containers{}
	for _, c := range listing.Containers {
		if c.Pod != nil {
			containers[c.Ctr.GetId()] = report.ContainerName{Namespace: c.Pod.GetNamespace(), Pod: c.Pod.GetName(), Container: c.Ctr.GetName()}
		}
	}
	return containers
}

func (c Containers) nameOf(process Process) (_ report.ContainerName, known bool) {
	for _, id := range process.ContainerIDs {
		if name, known := c[id]; known {
			return name, true
		}
	}
	return report.ContainerName{}, false
}

// Join gives each device its figures, and divides them among its containers. The sample may be nil.
func Join(devices []report.Device, sample Sample, containers Containers) []report.DeviceUse {
	joined := []report.DeviceUse{}
	for _, device := range devices {
		reading := sample[device.UUID]
		d := report.DeviceUse{
			Device:             device,
			UsePercent:         reading.usePercent(),
			MemoryUsedMiB:      reading.value(memoryUsed),
			PowerWatts:         reading.value(power),
			PowerLimitWatts:    reading.value(powerLimit),
			TemperatureCelsius: reading.value(temperature),
			Idle:               reading.idle(),
		}
		d.Containers, d.OtherMemoryMiB = divide(device, reading, containers)
		joined = append(joined, d)
	}
	return joined
}

func (r Reading) usePercent() *float64 {
	if percent := r.value(gpuUse); percent != nil {
		return percent
	}
	if ratio := r.value(engineActive); ratio != nil {
		return new(*ratio * 100)
	}
	return nil
}

// idle returns nil if that is not known, as for a process on a MIG device that has no performance counters.
func (r Reading) idle() *bool {
	if r.usePercent() == nil {
		if r.Processes != nil && len(r.Processes) == 0 {
			return new(true)
		}
		return nil
	}
	// The counters show a trace of work on a GPU at rest.
	const restingRatio = 0.001
	worksNow := r.Values[gpuUse]+r.Values[encoderUse]+r.Values[decoderUse] > 0
	hasWorked := r.Values[engineActive] > restingRatio || slices.ContainsFunc(r.Processes, func(p Process) bool { return p.UsePercent > 0 })
	return new(!worksNow && !hasWorked)
}

// divide returns the part of each container, and the memory of all other processes.
func divide(device report.Device, reading Reading, containers Containers) (_ []report.ContainerUse, otherMiB float64) {
	processesOf := map[report.ContainerName][]Process{}
	for _, holder := range device.Users() {
		processesOf[holder.Name()] = nil
	}
	// A holder with no process uses nothing, unless its process is in a container that is too new to have a name.
	allNamed := reading.Processes != nil
	for _, process := range reading.Processes {
		name, known := containers.nameOf(process)
		if known {
			processesOf[name] = append(processesOf[name], process)
			continue
		}
		allNamed = allNamed && len(process.ContainerIDs) == 0
		if process.MemoryMiB != nil {
			otherMiB += *process.MemoryMiB
		}
	}

	parts := []report.ContainerUse{}
	byName := func(a, b report.ContainerName) int { return strings.Compare(a.String(), b.String()) }
	for _, name := range slices.SortedFunc(maps.Keys(processesOf), byName) {
		part := report.ContainerUse{ContainerName: name}
		if own := processesOf[name]; len(own) > 0 || allNamed {
			part.MemoryUsedMiB = memoryOf(own)
			part.UsePercent = useOf(own, reading)
		}
		parts = append(parts, part)
	}
	return parts, otherMiB
}

func memoryOf(processes []Process) *float64 {
	var sum float64
	for _, process := range processes {
		if process.MemoryMiB == nil {
			return nil
		}
		sum += *process.MemoryMiB
	}
	return &sum
}

// useOf takes some of a reading's processes.
func useOf(processes []Process, reading Reading) *float64 {
	switch {
	case reading.HasProcessUse:
		var sum float64
		for _, process := range processes {
			sum += process.UsePercent
		}
		return new(min(sum, 100))
	case reading.usePercent() == nil:
		return nil
	case len(processes) == 0:
		return new(0.0)
	case len(processes) == len(reading.Processes):
		// Nobody else has the device open, so all of its work is theirs.
		return reading.usePercent()
	default:
		return nil
	}
}
