//go:build cgo

package discovery

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

var datacenterBrands = []nvml.BrandType{
	nvml.BRAND_TESLA, nvml.BRAND_NVIDIA, nvml.BRAND_GRID, nvml.BRAND_NVIDIA_VAPPS, nvml.BRAND_NVIDIA_VPC,
	nvml.BRAND_NVIDIA_VCS, nvml.BRAND_NVIDIA_VWS, nvml.BRAND_NVIDIA_CLOUD_GAMING,
}

// ListGPUs asks an initialized NVML for its GPUs, and adds those of the cards
// that the module drives and NVML does not list. One that fails is returned
// with a Fault. NVML can hang or crash: call this in a process that may be lost,
// and whose /sys is the host's.
func ListGPUs(lib nvml.Interface, cards []Card) ([]GPU, error) {
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return nil, fmt.Errorf("count the GPUs: %w", ret)
	}
	gpus := make([]GPU, count)
	for i := range gpus {
		gpus[i] = GPU{Index: i, Minor: -1}
		if err := queryGPU(lib, &gpus[i]); err != nil {
			gpus[i].SetState(Failed, err.Error())
		}
	}
	for _, card := range cards {
		if card.Driver == "nvidia" && !slices.ContainsFunc(gpus, card.is) {
			gpus = addUnlisted(gpus, card)
		}
	}
	return gpus, nil
}

// is reports whether a GPU that NVML lists is this card.
func (c Card) is(gpu GPU) bool {
	hasSameMinor := gpu.Minor >= 0 && gpu.Minor == c.Minor
	return hasSameMinor || gpu.BusID == c.BusID
}

// addUnlisted accounts for a card that none of the GPUs is known to be.
func addUnlisted(gpus []GPU, card Card) []GPU {
	// NVML and the kernel both list in bus order, so the first GPU with no address is this card.
	i := slices.IndexFunc(gpus, func(g GPU) bool { return g.BusID == "" })
	if i < 0 {
		i = len(gpus)
		gpus = append(gpus, GPU{Index: -1})
		gpus[i].SetState(Failed, "NVML does not list it")
	}
	gpu := &gpus[i]
	gpu.BusID = card.BusID
	gpu.Minor = card.Minor
	gpu.UUID = cmp.Or(gpu.UUID, card.UUID)
	return gpus
}

// queryGPU fills in the GPU of an index, as far as NVML answers. The error is the GPU's fault.
func queryGPU(lib nvml.Interface, gpu *GPU) error {
	device, ret := lib.DeviceGetHandleByIndex(gpu.Index)
	if ret != nvml.SUCCESS {
		return ret
	}
	gpu.UUID, ret = device.GetUUID()
	if ret != nvml.SUCCESS {
		return fmt.Errorf("read its UUID: %w", ret)
	}
	minor, ret := device.GetMinorNumber()
	if ret != nvml.SUCCESS {
		return fmt.Errorf("read its minor: %w", ret)
	}
	gpu.Minor = minor
	if pci, ret := device.GetPciInfo(); ret == nvml.SUCCESS {
		gpu.BusID = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
		gpu.NUMANode = numaNode(gpu.BusID)
		gpu.PCIClass = hostfs.Root("/").Text(path.Join(pciDevices, gpu.BusID, "class"))
	}
	gpu.Name, _ = device.GetName()
	brand, _ := device.GetBrand()
	gpu.Datacenter = slices.Contains(datacenterBrands, brand)
	queryModel(lib, device, gpu)
	// The answers above can come from NVML's memory. This one needs the GPU.
	memory, ret := device.GetMemoryInfo()
	if ret == nvml.ERROR_GPU_IS_LOST || ret == nvml.ERROR_RESET_REQUIRED {
		return ret
	}
	gpu.MemoryMiB = int(memory.Total >> 20)
	// A GPU that waits for a reset still has its MIG devices, and pods may hold them.
	recoveryErr := queryRecovery(device, gpu)
	migErr := queryMIG(lib, device, gpu)
	if err := cmp.Or(recoveryErr, migErr); err != nil {
		return err
	}
	// The driver stops asking to join the fabric when MIG is turned on, so such a GPU could wait for ever.
	if !gpu.MIGMode {
		queryFabric(lib, device, gpu)
	}
	return nil
}

// numaNode returns nil if the kernel names none.
func numaNode(busID string) *int {
	node, err := strconv.Atoi(hostfs.Root("/").Text(path.Join(pciDevices, busID, "numa_node")))
	if err != nil || node < 0 {
		return nil
	}
	return &node
}

var recoveryActions = map[nvml.DeviceGpuRecoveryAction]string{
	nvml.GPU_RECOVERY_ACTION_NONE:                ActionNone,
	nvml.GPU_RECOVERY_ACTION_GPU_RESET:           "reset the GPU",
	nvml.GPU_RECOVERY_ACTION_NODE_REBOOT:         "reboot the node",
	nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:           "stop the GPU's peer-to-peer traffic",
	nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET:     "drain and reset the GPU",
	nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: ActionNone,
	nvml.GPU_RECOVERY_ACTION_BUS_RESET:           "reset the GPU's bus",
	nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:       "reboot the system",
}

// readFields reports whether the driver has filled in the first field.
func readFields(device nvml.Device, fields []nvml.FieldValue) bool {
	return device.GetFieldValues(fields) == nvml.SUCCESS && nvml.Return(fields[0].NvmlReturn) == nvml.SUCCESS
}

// queryRecovery fills in what the driver asks for, if it is new enough to say. The error is the GPU's fault.
func queryRecovery(device nvml.Device, gpu *GPU) error {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if !readFields(device, fields) {
		return nil
	}
	action := nvml.DeviceGpuRecoveryAction(binary.LittleEndian.Uint32(fields[0].Value[:]))
	gpu.Action = cmp.Or(recoveryActions[action], fmt.Sprintf("recovery action %d", action))
	// The driver asks for this on every GPU of the node, and only on one that needs nothing else.
	gpu.IMEXDomainBroken = action == nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN
	if gpu.Action != ActionNone {
		return errors.New("the driver asks for this action: " + gpu.Action)
	}
	return nil
}

func queryFabric(lib nvml.Interface, device nvml.Device, gpu *GPU) {
	if !hasFunction(lib, "nvmlDeviceGetGpuFabricInfo") {
		return
	}
	info, ret := device.GetGpuFabricInfo()
	switch {
	case ret != nvml.SUCCESS || info.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
		// Most GPUs have no fabric.
	case info.State != nvml.GPU_FABRIC_STATE_COMPLETED:
		gpu.SetState(Joining, fmt.Sprintf("it is waiting to join its NVLink fabric (state %d)", info.State))
	case nvml.Return(info.Status) != nvml.SUCCESS:
		gpu.failToJoin("it could not join its NVLink fabric: " + nvml.Return(info.Status).Error())
	}
}

// queryMIG lists all of the MIG devices, or none.
func queryMIG(lib nvml.Interface, device nvml.Device, gpu *GPU) error {
	mode, _, ret := device.GetMigMode()
	if ret == nvml.ERROR_NOT_SUPPORTED {
		return nil
	}
	if ret != nvml.SUCCESS {
		return fmt.Errorf("read its MIG mode: %w", ret)
	}
	gpu.MIGCapable = true
	if mode != nvml.DEVICE_MIG_ENABLE {
		return nil
	}
	gpu.MIGMode = true
	slots, ret := device.GetMaxMigDeviceCount()
	if ret != nvml.SUCCESS {
		return fmt.Errorf("count its MIG devices: %w", ret)
	}
	var devices []MIGDevice
	for i := range slots {
		mig, ret := device.GetMigDeviceHandleByIndex(i)
		// NVML gives either of these for a slot that is empty.
		if ret == nvml.ERROR_NOT_FOUND || ret == nvml.ERROR_INVALID_ARGUMENT {
			continue
		}
		var uuid string
		if ret == nvml.SUCCESS {
			uuid, ret = mig.GetUUID()
		}
		if ret != nvml.SUCCESS {
			return fmt.Errorf("read its MIG device %d: %w", i, ret)
		}
		memory, _ := mig.GetMemoryInfo()
		instance, _ := mig.GetGpuInstanceId()
		devices = append(devices, MIGDevice{
			Index: i, UUID: uuid, GPUInstanceID: instance,
			Profile: migProfile(lib, mig), MemoryMiB: int(memory.Total >> 20), Attributes: migAttributes(mig),
		})
	}
	gpu.MIG = devices
	return nil
}

// migProfile takes the name from the library that NVIDIA's device plugin takes it from.
func migProfile(lib nvml.Interface, handle nvml.Device) string {
	mig, err := nvlib.New(lib).NewMigDevice(handle)
	if err != nil {
		return ""
	}
	profile, err := mig.GetProfile()
	if err != nil {
		return ""
	}
	return profile.String()
}
