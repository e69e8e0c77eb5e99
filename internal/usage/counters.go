package usage

import "github.com/NVIDIA/go-nvml/pkg/nvml"

// counterFields holds what NVML works out from two readings of the performance counters, which it has from Hopper on.
// They are the only measure of a MIG device's work.
var counterFields = []struct {
	field  Field
	metric nvml.GpmMetricId
	// NVML's figure is multiplied by times, and divided by per.
	times, per float64
}{
	{engineActive, nvml.GPM_METRIC_GRAPHICS_UTIL, 1, 100},
	{tensorActive, nvml.GPM_METRIC_ANY_TENSOR_UTIL, 1, 100},
	{memoryActive, nvml.GPM_METRIC_DRAM_BW_UTIL, 1, 100},
	{pcieSendRate, nvml.GPM_METRIC_PCIE_TX_PER_SEC, mebibyte, 1},
	{pcieReceiveRate, nvml.GPM_METRIC_PCIE_RX_PER_SEC, mebibyte, 1},
}

// readCounters gives the means since the last reading, and so nothing at the first.
func (m *meter) readCounters(v values) {
	before := m.counters
	m.counters = m.takeCounters()
	if before == nil {
		return
	}
	defer before.Free() //nolint:errcheck // It fails only for a sample that was never allocated.
	if m.counters == nil {
		return
	}
	query := &nvml.GpmMetricsGetType{NumMetrics: uint32(len(counterFields)), Sample1: before, Sample2: m.counters}
	for i, c := range counterFields {
		query.Metrics[i].MetricId = uint32(c.metric)
	}
	if m.lib.GpmMetricsGet(query) != nvml.SUCCESS {
		return
	}
	for i, c := range counterFields {
		result := query.Metrics[i]
		v.set(c.field, result.Value*c.times/c.per, nvml.Return(result.NvmlReturn))
	}
}

// takeCounters returns nil if the device has none.
func (m *meter) takeCounters() nvml.GpmSample {
	gpu := m.device
	if m.parent != nil {
		gpu = m.parent
	}
	// This is the newest of the functions that are called here.
	if !m.lib.has("nvmlGpmMigSampleGet") {
		return nil
	}
	support, ret := gpu.GpmQueryDeviceSupport()
	if ret != nvml.SUCCESS || support.IsSupportedDevice == 0 {
		return nil
	}
	counters, ret := m.lib.GpmSampleAlloc()
	if ret != nvml.SUCCESS {
		return nil
	}
	if m.parent == nil {
		ret = counters.Get(gpu)
	} else {
		ret = counters.MigGet(gpu, m.instance)
	}
	if ret != nvml.SUCCESS {
		_ = counters.Free()
		return nil
	}
	return counters
}
