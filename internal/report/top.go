package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
)

// Top is the result of `nri-gpu top`.
type Top struct {
	// Devices has each GPU, followed by its MIG devices.
	Devices []DeviceUse `json:"devices"`
	// Notes says in sentences why figures or holders are missing.
	Notes []string `json:"notes,omitempty"`
}

// DeviceUse is a device with what it does now. A figure that is not known is nil.
type DeviceUse struct {
	Device
	UsePercent         *float64 `json:"usePercent,omitempty"`
	MemoryUsedMiB      *float64 `json:"memoryUsedMiB,omitempty"`
	PowerWatts         *float64 `json:"powerWatts,omitempty"`
	PowerLimitWatts    *float64 `json:"powerLimitWatts,omitempty"`
	TemperatureCelsius *float64 `json:"temperatureCelsius,omitempty"`
	// Idle says whether the device has done no work lately.
	Idle *bool `json:"idle,omitempty"`
	// Containers has each that holds the device, or has a process on it.
	Containers []ContainerUse `json:"containers"`
	// OtherMemoryMiB is what processes outside those containers have.
	OtherMemoryMiB float64 `json:"otherMemoryMiB,omitempty"`
}

// ContainerName names a container in its cluster.
type ContainerName struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	// Container is empty for a claim that no container has had yet.
	Container string `json:"container"`
}

// Name returns the holder's container.
func (h Holder) Name() ContainerName {
	return ContainerName{Namespace: h.Namespace, Pod: h.Pod, Container: h.Container}
}

func (n ContainerName) String() string {
	if n.Container == "" {
		return n.Namespace + "/" + n.Pod
	}
	return n.Namespace + "/" + n.Pod + "/" + n.Container
}

// ContainerUse is one container's own part of a device's use.
type ContainerUse struct {
	ContainerName
	UsePercent    *float64 `json:"usePercent,omitempty"`
	MemoryUsedMiB *float64 `json:"memoryUsedMiB,omitempty"`
}

// HeldIdle reports whether pods hold the device, and give it no work.
func (d DeviceUse) HeldIdle() bool { return d.State == InUse && d.Idle != nil && *d.Idle }

// TopHeading names the cells of Top.Rows.
var TopHeading = []string{"GPU", "MODEL", "STATE", "USE", "MEMORY", "POWER", "TEMP", "CONTAINER"}

// Rows returns a row for each device, followed by one for each of its containers.
func (t *Top) Rows() [][]string {
	var rows [][]string
	for _, d := range t.Devices {
		rows = append(rows, d.row())
		for _, c := range d.Containers {
			rows = append(rows, partRow(c.String(), c.UsePercent, c.MemoryUsedMiB))
		}
		if d.OtherMemoryMiB > 0 {
			rows = append(rows, partRow("(not in a pod)", nil, &d.OtherMemoryMiB))
		}
	}
	return rows
}

func (d DeviceUse) row() []string {
	state := d.State
	if d.HeldIdle() {
		state = "HELD, IDLE"
	}
	return []string{
		cmp.Or(d.Index, d.BusID), cmp.Or(d.Model, "-"), state,
		figure(d.UsePercent, "%"),
		outOf(d.MemoryUsedMiB, new(float64(d.MemoryMiB)), " MiB"),
		outOf(d.PowerWatts, d.PowerLimitWatts, " W"),
		figure(d.TemperatureCelsius, " C"),
		"",
	}
}

func partRow(name string, use, memory *float64) []string {
	return []string{"", "", "", figure(use, "%"), figure(memory, " MiB"), "", "", name}
}

func figure(value *float64, unit string) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf("%.0f%s", *value, unit)
}

func outOf(value, limit *float64, unit string) string {
	if value == nil || limit == nil || *limit == 0 {
		return figure(value, unit)
	}
	return figure(value, "/") + figure(limit, unit)
}

// WriteText prints the table, and the notes.
func (t *Top) WriteText(w io.Writer) {
	if len(t.Devices) > 0 {
		Table(w, slices.Concat([][]string{TopHeading}, t.Rows()))
	}
	if len(t.Devices) > 0 && len(t.Notes) > 0 {
		fmt.Fprintln(w)
	}
	for _, note := range t.Notes {
		fmt.Fprintln(w, Line(note))
	}
}
