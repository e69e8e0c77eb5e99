package usage

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// library is an NVML that knows which functions it has. A call to one that it lacks would end the process.
type library struct {
	nvml.Interface
	functions map[string]bool
}

func newLibrary(lib nvml.Interface) *library { return &library{lib, map[string]bool{}} }

func (l *library) has(function string) bool {
	if _, asked := l.functions[function]; !asked {
		l.functions[function] = l.Extensions().LookupSymbol(function) == nil
	}
	return l.functions[function]
}

// meter reads one GPU or MIG device.
type meter struct {
	lib    *library
	proc   procFolder
	device nvml.Device
	// divided is set for a GPU in MIG mode, whose work is that of its MIG devices.
	divided bool
	// parent and instance are a MIG device's GPU, and the ID of its GPU instance.
	parent   nvml.Device
	instance int

	// The fields below are from the last reading, for the figures that are rates.
	readAt    time.Time
	nvlinkKiB *float64
	counters  nvml.GpmSample
}

// values gathers the figures that NVML gives.
type values map[Field]float64

func (v values) set(field Field, value float64, ret nvml.Return) {
	// JSON cannot carry the numbers that a division by zero in the driver gives.
	if ret == nvml.SUCCESS && !math.IsNaN(value) && !math.IsInf(value, 0) {
		v[field] = value
	}
}

func (m *meter) read() Reading {
	now := time.Now()
	v := values{}
	m.readMemory(v)
	if m.parent == nil {
		m.readUse(v)
		m.readClocks(v)
		m.readPower(v)
		m.readHealth(v)
		m.readLicense(v)
		m.readFields(v, now)
	}
	reading := Reading{Values: v}
	if !m.divided {
		m.readCounters(v)
		reading.Processes, reading.HasProcessUse = m.readProcesses(now)
	}
	m.readAt = now
	return reading
}

func (m *meter) readMemory(v values) {
	if m.lib.has("nvmlDeviceGetMemoryInfo_v2") {
		memory, ret := m.device.GetMemoryInfo_v2()
		v.set(memoryFree, float64(memory.Free/mebibyte), ret)
		v.set(memoryUsed, float64(memory.Used/mebibyte), ret)
		v.set(memoryReserved, float64(memory.Reserved/mebibyte), ret)
		if ret == nvml.SUCCESS {
			return
		}
	}
	// The first version counts what the driver reserves as used.
	memory, ret := m.device.GetMemoryInfo()
	v.set(memoryFree, float64(memory.Free/mebibyte), ret)
	v.set(memoryUsed, float64(memory.Used/mebibyte), ret)
}

func (m *meter) readUse(v values) {
	use, ret := m.device.GetUtilizationRates()
	v.set(gpuUse, float64(use.Gpu), ret)
	v.set(memoryUse, float64(use.Memory), ret)
	percent, _, ret := m.device.GetEncoderUtilization()
	v.set(encoderUse, float64(percent), ret)
	percent, _, ret = m.device.GetDecoderUtilization()
	v.set(decoderUse, float64(percent), ret)
}

func (m *meter) readClocks(v values) {
	megahertz, ret := m.device.GetClockInfo(nvml.CLOCK_SM)
	v.set(smClock, float64(megahertz), ret)
	megahertz, ret = m.device.GetClockInfo(nvml.CLOCK_MEM)
	v.set(memoryClock, float64(megahertz), ret)
}

func (m *meter) readPower(v values) {
	milliwatts, ret := m.device.GetPowerUsage()
	v.set(power, float64(milliwatts)/1000, ret)
	milliwatts, ret = m.device.GetEnforcedPowerLimit()
	v.set(powerLimit, float64(milliwatts)/1000, ret)
	millijoules, ret := m.device.GetTotalEnergyConsumption()
	v.set(energy, float64(millijoules), ret)
}

// readHealth asks first for the functions that are newer than the driver 450, or that NVIDIA means to remove.
func (m *meter) readHealth(v values) {
	replays, ret := m.device.GetPcieReplayCounter()
	v.set(pcieReplays, float64(replays), ret)
	if m.lib.has("nvmlDeviceGetTemperature") {
		celsius, ret := m.device.GetTemperature(nvml.TEMPERATURE_GPU)
		v.set(temperature, float64(celsius), ret)
	}
	if m.lib.has("nvmlDeviceGetCurrentClocksThrottleReasons") {
		const forHeat = nvml.ClocksEventReasonSwThermalSlowdown | nvml.ClocksThrottleReasonHwThermalSlowdown
		reasons, ret := m.device.GetCurrentClocksThrottleReasons()
		v.set(thermalSlowdown, oneIf(reasons&forHeat != 0), ret)
	}
	if m.lib.has("nvmlDeviceGetRemappedRows") {
		correctable, uncorrectable, _, failed, ret := m.device.GetRemappedRows()
		v.set(correctableRows, float64(correctable), ret)
		v.set(uncorrectableRows, float64(uncorrectable), ret)
		v.set(remapFailed, oneIf(failed), ret)
	}
}

func (m *meter) readLicense(v values) {
	if !m.lib.has("nvmlDeviceGetGridLicensableFeatures_v4") {
		return
	}
	license, ret := m.device.GetGridLicensableFeatures()
	if license.IsGridLicenseSupported == 0 {
		return
	}
	licensed := false
	for _, feature := range license.GridLicensableFeatures {
		licensed = licensed || feature.FeatureState != 0
	}
	v.set(vgpuLicensed, oneIf(licensed), ret)
}

// readFields reads what NVML has no function of its own for.
func (m *meter) readFields(v values, now time.Time) {
	const allLinks = math.MaxUint32
	fields := []nvml.FieldValue{
		{FieldId: nvml.FI_DEV_MEMORY_TEMP},
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ScopeId: allLinks},
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ScopeId: allLinks},
	}
	before := m.nvlinkKiB
	m.nvlinkKiB = nil
	if m.device.GetFieldValues(fields) != nvml.SUCCESS {
		return
	}
	// A card with no sensor in its memory answers 0.
	if celsius, known := numberOf(fields[0]); known && celsius > 0 {
		v[memoryTemperature] = celsius
	}
	sent, knowsSent := numberOf(fields[1])
	received, knowsReceived := numberOf(fields[2])
	if !knowsSent || !knowsReceived {
		return
	}
	total := sent + received
	m.nvlinkKiB = &total
	if before != nil && total >= *before {
		v[nvlinkRate] = math.Round((total - *before) / 1024 / now.Sub(m.readAt).Seconds())
	}
}

func numberOf(field nvml.FieldValue) (_ float64, known bool) {
	if nvml.Return(field.NvmlReturn) != nvml.SUCCESS {
		return 0, false
	}
	switch nvml.ValueType(field.ValueType) {
	case nvml.VALUE_TYPE_UNSIGNED_INT, nvml.VALUE_TYPE_SIGNED_INT:
		return float64(binary.LittleEndian.Uint32(field.Value[:])), true
	case nvml.VALUE_TYPE_UNSIGNED_LONG, nvml.VALUE_TYPE_UNSIGNED_LONG_LONG, nvml.VALUE_TYPE_SIGNED_LONG_LONG:
		return float64(binary.LittleEndian.Uint64(field.Value[:])), true
	default:
		return 0, false
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
