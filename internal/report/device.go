package report

import (
	"cmp"
	"strconv"
	"strings"
)

// The states of a device.
const (
	InUse     = "in-use"
	Free      = "free"
	Unhealthy = "unhealthy"
	Excluded  = "excluded"
	// Changing is a GPU, or a MIG device of one, that a rule is about to cut anew.
	Changing = "changing"
	// Divided is a GPU in MIG mode. Its MIG devices count in its place.
	Divided = "divided"
	// Unknown is a healthy device whose holders could not be found out.
	Unknown = "unknown"
)

// Device is a GPU or a MIG device.
type Device struct {
	// Index is like 0 or 0:1. It is empty for a GPU that NVML no longer lists.
	Index string `json:"index"`
	UUID  string `json:"uuid"`
	// Parent is the UUID of a MIG device's GPU.
	Parent    string   `json:"parent,omitempty"`
	BusID     string   `json:"busID"`
	Model     string   `json:"model"`
	MemoryMiB int      `json:"memoryMiB"`
	Healthy   bool     `json:"healthy"`
	Fault     string   `json:"fault,omitempty"`
	State     string   `json:"state"`
	Holders   []Holder `json:"holders"`
	// Shares is set for a time-sliced device that is on offer.
	Shares *Shares `json:"shares,omitempty"`
}

// GPU is the part of a discovery.GPU that Devices needs, under the names that `nri-gpu doctor` gives it in JSON.
// The kubectl plugin cannot import discovery, which links NVML wherever cgo is on.
type GPU struct {
	// Index is -1 for a GPU that NVML no longer lists.
	Index     int         `json:"index"`
	UUID      string      `json:"uuid"`
	Name      string      `json:"name"`
	BusID     string      `json:"busID"`
	MemoryMiB int         `json:"memoryMiB"`
	MIGMode   bool        `json:"migMode"`
	MIG       []MIGDevice `json:"mig"`
	// Excluded is set if the settings keep the GPU from pods. Otherwise a Fault makes it unhealthy.
	Excluded bool   `json:"excluded"`
	Fault    string `json:"fault"`
}

// MIGDevice is one partition of a GPU.
type MIGDevice struct {
	Index     int    `json:"index"`
	UUID      string `json:"uuid"`
	Profile   string `json:"profile"`
	MemoryMiB int    `json:"memoryMiB"`
}

// Devices lists each GPU followed by its MIG devices, with no holders yet.
func Devices(gpus []GPU) []Device {
	devices := []Device{}
	for _, gpu := range gpus {
		whole := wholeDevice(gpu)
		parts := migDevices(whole, gpu.MIG)
		// A GPU with no MIG device has no other row that could show a fault or an exclusion.
		emptyInMIGMode := gpu.MIGMode && whole.State == Free
		if len(parts) > 0 || emptyInMIGMode {
			whole.State = Divided
		}
		devices = append(devices, whole)
		devices = append(devices, parts...)
	}
	return devices
}

func wholeDevice(gpu GPU) Device {
	d := Device{UUID: gpu.UUID, BusID: gpu.BusID, Model: gpu.Name, MemoryMiB: gpu.MemoryMiB, Healthy: true, State: Free}
	if gpu.Index >= 0 {
		d.Index = strconv.Itoa(gpu.Index)
	}
	switch {
	case gpu.Excluded:
		d.State = Excluded
	case gpu.Fault != "":
		d.State = Unhealthy
		d.Healthy = false
		d.Fault = gpu.Fault
	}
	return d
}

// migDevices gives each MIG device the address, health and state of its GPU.
func migDevices(whole Device, migs []MIGDevice) []Device {
	var parts []Device
	for _, mig := range migs {
		part := whole
		part.Index = cmp.Or(whole.Index, "?") + ":" + strconv.Itoa(mig.Index)
		part.UUID = mig.UUID
		part.Parent = whole.UUID
		part.Model = strings.TrimSpace("MIG " + mig.Profile)
		part.MemoryMiB = mig.MemoryMiB
		parts = append(parts, part)
	}
	return parts
}
