package names

import (
	"strconv"
	"strings"
)

// OurDRADriver is the name of the built-in DRA driver.
const OurDRADriver = "gpu.nri-gpu.io"

// NVIDIAsDRADriver is the name of NVIDIA's driver for GPUs and MIG devices.
const NVIDIAsDRADriver = "gpu.nvidia.com"

const shareInfix = "-share-"

// Unshared is the number of the share of a device that has none.
const Unshared = -1

// ClaimDevice returns the name in a ResourceSlice of a GPU or a MIG device, or of one of its shares, which count from 0.
// The kubelet records that name, and so it tells which rule a claim came under.
func ClaimDevice(uuid string, share int) string {
	if share == Unshared {
		return strings.ToLower(uuid)
	}
	return strings.ToLower(uuid) + shareInfix + strconv.Itoa(share)
}

// ParseClaimDevice undoes ClaimDevice.
func ParseClaimDevice(name string) (uuid string, share int) {
	device, number, _ := strings.Cut(name, shareInfix)
	kind, rest, _ := strings.Cut(device, "-")
	share, err := strconv.Atoi(number)
	if err != nil || share < 0 {
		share = Unshared
	}
	return strings.ToUpper(kind) + "-" + rest, share
}
