package discovery

import (
	"strconv"
)

// GPU is one GPU as NVML lists it. The zero value reads as a healthy GPU 0 with the minor 0.
type GPU struct {
	// Index is NVML's number for the GPU, or -1 if NVML no longer lists it. It is not the minor.
	Index int    `json:"index"`
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
	BusID string `json:"busID"`
	// Minor is the N of /dev/nvidiaN, or -1 if that is not known.
	Minor int `json:"minor"`
	// Datacenter marks the cards that can use CUDA's forward compatibility.
	Datacenter bool        `json:"datacenter"`
	MIG        []MIGDevice `json:"mig,omitempty"`
	// MIGMode is set while MIG is on, even with no MIG device.
	MIGMode   bool `json:"migMode,omitempty"`
	MemoryMiB int  `json:"memoryMiB,omitempty"`
	// Brand and Architecture are named as go-nvlib names them, such as "Nvidia" and "Hopper". Each of these four is empty if NVML does not give it.
	Brand        string `json:"brand,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	// ComputeCapability is like 9.0, and CUDAVersion, the newest that the driver runs, like 12.8.
	ComputeCapability string `json:"computeCapability,omitempty"`
	CUDAVersion       string `json:"cudaVersion,omitempty"`
	// MIGCapable is set if the GPU has a MIG mode, whether that is on or off.
	MIGCapable bool `json:"migCapable,omitempty"`
	// Virtual is set for a vGPU, which is a virtual machine's share of a card.
	Virtual bool `json:"virtual,omitempty"`
	// PCIClass is as sysfs writes it, such as 0x030200. It is empty if sysfs does not give it.
	PCIClass string `json:"pciClass,omitempty"`
	// Clique names the GPUs of all nodes that this one reaches by NVLink, as CLUSTER-UUID.CLIQUE-ID. Most GPUs have none.
	Clique string `json:"clique,omitempty"`
	// NUMANode is nil if the kernel names none.
	NUMANode *int `json:"numaNode,omitempty"`
	// Action is the recovery action that the driver asks for: ActionNone, or words such as "reset the GPU". It is empty if the driver is too old to say.
	Action string `json:"action,omitempty"`
	// IMEXDomainBroken is set while the driver asks for the node's IMEX domain to be recovered.
	// That stops only the sharing of memory between nodes, so the GPU's own Action is ActionNone.
	IMEXDomainBroken bool `json:"imexDomainBroken,omitempty"`
	// Xid is the last error in the kernel's log that bears on its Fault, or 0. ListGPUs does not set it.
	Xid int `json:"xid,omitempty"`

	// The fields below store the GPU's state. State and SetState know how they go together.

	// Excluded is set if the Fault is that the settings keep the GPU from pods. ListGPUs does not set it.
	Excluded bool `json:"excluded,omitempty"`
	// Fault says why the GPU cannot be used. It is empty for a healthy one.
	Fault string `json:"fault,omitempty"`
	// FabricPending is set when the fault is that the GPU has not joined its NVLink fabric.
	FabricPending bool `json:"fabricPending,omitempty"`
	// FabricFailed is set besides when the GPU has tried and failed, so that waiting will not help.
	FabricFailed bool `json:"fabricFailed,omitempty"`
}

// MIGDevice is one partition of a GPU.
type MIGDevice struct {
	Index int    `json:"index"`
	UUID  string `json:"uuid"`
	// Profile is a name such as 1g.10gb. It is empty if NVML does not give it.
	Profile   string `json:"profile,omitempty"`
	MemoryMiB int    `json:"memoryMiB,omitempty"`
	// GPUInstanceID is NVML's number for the GPU instance that the device is a part of.
	GPUInstanceID int `json:"gpuInstanceID,omitempty"`
	// Attributes is zero if NVML does not give them.
	Attributes MIGAttributes `json:"attributes,omitzero"`
}

// MIGAttributes counts what a MIG device has of its GPU.
type MIGAttributes struct {
	// MemoryMiB is that of the profile, which can differ from what a program may allocate.
	MemoryMiB       int `json:"memoryMiB"`
	Multiprocessors int `json:"multiprocessors"`
	GPUSlices       int `json:"gpuSlices"`
	ComputeSlices   int `json:"computeSlices"`
	CopyEngines     int `json:"copyEngines"`
	Decoders        int `json:"decoders"`
	Encoders        int `json:"encoders"`
	JPEGEngines     int `json:"jpegEngines"`
	OFAEngines      int `json:"ofaEngines"`
}

// ActionNone is GPU.Action for a GPU that needs no recovery.
const ActionNone = "none"

// String names the GPU by whatever is known of it.
func (g GPU) String() string {
	name := "GPU"
	if g.Index >= 0 {
		name += " " + strconv.Itoa(g.Index)
	}
	switch {
	case g.UUID != "" && g.BusID != "":
		return name + " (" + g.UUID + " at " + g.BusID + ")"
	case g.UUID != "":
		return name + " (" + g.UUID + ")"
	case g.BusID != "":
		return name + " (" + g.BusID + ")"
	default:
		return name
	}
}
