package dra

import (
	"cmp"
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"github.com/nri-gpu/nri-gpu/discovery"
)

type (
	attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute
	capacities = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity
)

// describe gives a device the attributes and the capacity that NVIDIA's DRA driver would.
//
// What NVML has not said is empty or zero, and not absent: a selector that reads
// an absent attribute of any one device keeps its pod from every node.
func describe(d device, driverVersion string) resourceapi.Device {
	described := attributes{
		"type":                  text("gpu"),
		"uuid":                  text(d.uuid),
		"productName":           text(d.gpu.Name),
		"brand":                 text(d.gpu.Brand),
		"architecture":          text(d.gpu.Architecture),
		"cudaComputeCapability": version(d.gpu.ComputeCapability),
		"driverVersion":         version(driverVersion),
		"cudaDriverVersion":     version(d.gpu.CUDAVersion),
	}
	capacity := capacities{"memory": mebibytes(d.gpu.MemoryMiB)}
	if d.mig != nil {
		described["type"] = text("mig")
		described["parentUUID"] = text(d.gpu.UUID)
		described["profile"] = text(d.mig.Profile)
		capacity = capacityOf(*d.mig)
	}
	// These two are for matching a GPU with another driver's device, so a stand-in value would pair the wrong ones.
	if busID, err := deviceattribute.GetPCIBusIDAttribute(d.gpu.BusID); err == nil {
		described[busID.Name] = busID.Value
	}
	if root, err := deviceattribute.GetPCIeRootAttributeByPCIBusID(d.gpu.BusID); err == nil {
		described[root.Name] = root.Value
	}
	return resourceapi.Device{Name: d.name(), Attributes: described, Capacity: capacity}
}

func capacityOf(mig discovery.MIGDevice) capacities {
	a := mig.Attributes
	return capacities{
		"memory":          mebibytes(cmp.Or(a.MemoryMiB, mig.MemoryMiB)),
		"multiprocessors": count(a.Multiprocessors),
		"copyEngines":     count(a.CopyEngines),
		"decoders":        count(a.Decoders),
		"encoders":        count(a.Encoders),
		"jpegEngines":     count(a.JPEGEngines),
		"ofaEngines":      count(a.OFAEngines),
	}
}

func count(n int) resourceapi.DeviceCapacity {
	return resourceapi.DeviceCapacity{Value: *resource.NewQuantity(int64(n), resource.BinarySI)}
}

func mebibytes(n int) resourceapi.DeviceCapacity { return count(n << 20) }

// text cuts a value to the API's limit, past which the whole slice would be refused.
func text(value string) resourceapi.DeviceAttribute {
	value = value[:min(len(value), resourceapi.DeviceAttributeMaxValueLength)]
	return resourceapi.DeviceAttribute{StringValue: new(strings.ToValidUTF8(value, ""))}
}

// version turns NVIDIA's numbers, such as 570.172.08 and 9.0, into semantic versions: 570.172.8 and 9.0.0.
func version(dotted string) resourceapi.DeviceAttribute {
	var major, minor, patch uint32
	// The scan stops at the first number that is missing, and leaves the rest at zero.
	_, _ = fmt.Sscanf(dotted, "%d.%d.%d", &major, &minor, &patch)
	return resourceapi.DeviceAttribute{VersionValue: new(fmt.Sprintf("%d.%d.%d", major, minor, patch))}
}
