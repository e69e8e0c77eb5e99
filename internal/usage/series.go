package usage

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/grant"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// dcgmLabels are dcgm-exporter's. It has written Hostname in lower case since 4.8.2, and dashboards have either.
var dcgmLabels = []string{
	"gpu", "UUID", "pci_bus_id", "device", "modelName", "Hostname", "hostname", "DCGM_FI_DRIVER_VERSION",
	"GPU_I_PROFILE", "GPU_I_ID", "namespace", "pod", "container",
}

// containerLabels are those of nri_gpu_holder, so that the series can be joined.
var containerLabels = []string{"gpu", "UUID", "mig", "holder_namespace", "holder_pod", "holder_container"}

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

// series describes a field to Prometheus.
type series struct {
	kind prometheus.ValueType
	help string
}

// fieldSeries has dcgm-exporter's types, even where it calls a rate a counter.
var fieldSeries = map[Field]series{
	smClock:           {gauge, "The clock of the multiprocessors, in MHz."},
	memoryClock:       {gauge, "The clock of the memory, in MHz."},
	memoryTemperature: {gauge, "The temperature of the memory, in degrees Celsius."},
	temperature:       {gauge, "The temperature of the GPU, in degrees Celsius."},
	power:             {gauge, "The power that the card draws, in watts."},
	energy:            {counter, "The energy used since the driver was loaded, in millijoules."},
	pcieReplays:       {counter, "PCIe packets that were sent again."},
	gpuUse:            {gauge, "The part of the time in which a kernel ran, in percent."},
	memoryUse:         {gauge, "The part of the time in which memory was read or written, in percent."},
	encoderUse:        {gauge, "The use of the video encoder, in percent."},
	decoderUse:        {gauge, "The use of the video decoder, in percent."},
	memoryFree:        {gauge, "Memory that is free, in MiB."},
	memoryUsed:        {gauge, "Memory that is in use, in MiB."},
	memoryReserved:    {gauge, "Memory that the driver keeps for itself, in MiB."},
	nvlinkRate:        {counter, "Data sent and received over all NVLinks, in MiB a second."},
	vgpuLicensed:      {gauge, "Whether a vGPU has its license."},
	uncorrectableRows: {counter, "Rows of memory that were replaced after an error that could not be corrected."},
	correctableRows:   {counter, "Rows of memory that were replaced after errors that were corrected."},
	remapFailed:       {gauge, "Whether a row of memory could not be replaced."},
	engineActive:      {gauge, "The part of the time in which the graphics and compute engine worked, from 0 to 1."},
	tensorActive:      {gauge, "The part of the time in which the tensor cores worked, from 0 to 1."},
	memoryActive:      {gauge, "The part of the memory's bandwidth that was used, from 0 to 1."},
	pcieSendRate:      {gauge, "Data sent over PCIe, in bytes a second."},
	pcieReceiveRate:   {gauge, "Data received over PCIe, in bytes a second."},
	powerLimit:        {gauge, "The power limit that is in force."},
	thermalSlowdown:   {gauge, "Whether the GPU has lowered its clocks because it is too hot."},
}

// Exporter turns samples into series.
type Exporter struct {
	fields                         map[Field]*prometheus.Desc
	xid, memory, use, idle, shares *prometheus.Desc
}

// NewExporter describes the series.
func NewExporter() *Exporter {
	describe := func(name, help string, labels []string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	e := &Exporter{
		fields: map[Field]*prometheus.Desc{},
		xid:    describe("DCGM_FI_DEV_XID_ERRORS", "The GPU's last Xid in the kernel's log, or 0.", slices.Concat(dcgmLabels, []string{"err_code", "err_msg"})),
		memory: describe("nri_gpu_container_memory_used_bytes", "The memory that a container's own processes have on a device.", containerLabels),
		use:    describe("nri_gpu_container_utilization_ratio", "The part of a device's time that a container's own processes took.", containerLabels),
		idle:   describe("nri_gpu_held_idle", "Whether the device that a container holds does no work, for anyone.", containerLabels),
		shares: describe("nri_gpu_shares", "The shares of a time-sliced device that are offered, and that are taken.", []string{"gpu", "UUID", "mig", "state"}),
	}
	for field, s := range fieldSeries {
		e.fields[field] = describe(string(field), s.help, dcgmLabels)
	}
	return e
}

// Node is all that one scrape shows.
type Node struct {
	Name, DriverVersion string
	GPUs                []discovery.GPU
	// Devices holds those GPUs and their MIG devices, with their holders and shares.
	Devices    []report.Device
	Containers Containers
	// Sample is nil if there is no recent one.
	Sample Sample
	// LastXids is by PCI address. KnowsXids is unset while the kernel's log cannot be read.
	LastXids  map[string]kernel.Xid
	KnowsXids bool
}

// Export sends the node's series.
func (e *Exporter) Export(out chan<- prometheus.Metric, node Node) {
	for _, gpu := range node.GPUs {
		if gpu.State() == discovery.Withheld {
			continue
		}
		for _, entity := range node.entitiesOf(gpu) {
			e.exportEntity(out, node, gpu, entity)
		}
	}
	for _, device := range Join(node.Devices, node.Sample, node.Containers) {
		e.exportDevice(out, device)
	}
}

// entity is what dcgm-exporter gives a set of series: a GPU, or in its place each of its GPU instances.
type entity struct {
	profile, instance string
	values            map[Field]float64
	holders           []report.Holder
}

// computeSlices starts the profile of a MIG device that has only a part of its GPU instance.
var computeSlices = regexp.MustCompile(`^\d+c\.`)

func (n Node) entitiesOf(gpu discovery.GPU) []*entity {
	instances := map[int]*entity{}
	for _, mig := range gpu.MIG {
		instance := instances[mig.GPUInstanceID]
		if instance == nil {
			instance = &entity{
				profile:  computeSlices.ReplaceAllString(mig.Profile, ""),
				instance: strconv.Itoa(mig.GPUInstanceID),
				values:   instanceValues(n.Sample[gpu.UUID], n.Sample[mig.UUID]),
			}
			instances[mig.GPUInstanceID] = instance
		}
		instance.holders = append(instance.holders, n.usersOf(mig.UUID)...)
	}
	if len(instances) == 0 {
		return []*entity{{values: n.Sample[gpu.UUID].Values, holders: n.usersOf(gpu.UUID)}}
	}
	return slices.Collect(maps.Values(instances))
}

// instanceValues repeats the card's heat, power and clocks for each GPU instance, as dcgm-exporter does.
func instanceValues(gpu, mig Reading) map[Field]float64 {
	all := map[Field]float64{}
	maps.Copy(all, gpu.Values)
	for _, own := range []Field{memoryFree, memoryUsed, memoryReserved} {
		delete(all, own)
	}
	maps.Copy(all, mig.Values)
	return all
}

func (n Node) usersOf(uuid string) []report.Holder {
	for _, device := range n.Devices {
		if device.UUID == uuid {
			return device.Users()
		}
	}
	return nil
}

// soleHolder returns no name for a device that several pods hold. Its figures are not any one's, and a copy for each would spoil every sum.
func soleHolder(holders []report.Holder) report.ContainerName {
	var sole report.Holder
	for _, holder := range holders {
		inOtherPod := holder.Namespace != sole.Namespace || holder.Pod != sole.Pod
		switch {
		case sole.Pod != "" && inOtherPod:
			return report.ContainerName{}
		// A sidecar has the GPU by an annotation.
		case sole.Pod == "" || sole.Via == grant.ReasonAnnotation:
			sole = holder
		}
	}
	return sole.Name()
}

func (e *Exporter) exportEntity(out chan<- prometheus.Metric, node Node, gpu discovery.GPU, entity *entity) {
	var index, device string
	if gpu.Index >= 0 {
		index = strconv.Itoa(gpu.Index)
		// dcgm-exporter takes the index here, and not the minor of the device node.
		device = "nvidia" + index
	}
	holder := soleHolder(entity.holders)
	labels := []string{
		index, gpu.UUID, nvmlBusID(gpu.BusID), device, gpu.Name, node.Name, node.Name, node.DriverVersion,
		entity.profile, entity.instance, holder.Namespace, holder.Pod, holder.Container,
	}
	for field, value := range entity.values {
		out <- prometheus.MustNewConstMetric(e.fields[field], fieldSeries[field].kind, value, labels...)
	}

	// The snapshot has the error that failed the GPU, even if that came before this process started.
	xid := cmp.Or(node.LastXids[gpu.BusID], kernel.Xid(gpu.Xid))
	meaning := "No Error"
	if xid != 0 {
		meaning = xid.Meaning()
	}
	if xid != 0 || node.KnowsXids {
		out <- prometheus.MustNewConstMetric(e.xid, gauge, float64(xid), append(labels, strconv.Itoa(int(xid)), meaning)...)
	}
}

// nvmlBusID writes 0000:3b:00.0 as 00000000:3B:00.0.
func nvmlBusID(busID string) string {
	const length = len("00000000:3B:00.0")
	if busID == "" {
		return ""
	}
	return strings.Repeat("0", max(0, length-len(busID))) + strings.ToUpper(busID)
}

func (e *Exporter) exportDevice(out chan<- prometheus.Metric, d report.DeviceUse) {
	index, _, _ := strings.Cut(d.Index, ":")
	labels := []string{index, d.UUID, ""}
	if d.Parent != "" {
		labels = []string{index, d.Parent, d.UUID}
	}
	send := func(desc *prometheus.Desc, value float64, more ...string) {
		out <- prometheus.MustNewConstMetric(desc, gauge, value, slices.Concat(labels, more)...)
	}
	if d.Shares != nil {
		send(e.shares, float64(d.Shares.Total), "offered")
		send(e.shares, float64(d.Shares.Taken), "taken")
	}
	for _, c := range d.Containers {
		if c.MemoryUsedMiB != nil {
			send(e.memory, *c.MemoryUsedMiB*mebibyte, c.Namespace, c.Pod, c.Container)
		}
		if c.UsePercent != nil {
			send(e.use, *c.UsePercent/100, c.Namespace, c.Pod, c.Container)
		}
		holds := slices.ContainsFunc(d.Users(), func(h report.Holder) bool { return h.Name() == c.ContainerName })
		if holds && d.Idle != nil {
			send(e.idle, oneIf(*d.Idle), c.Namespace, c.Pod, c.Container)
		}
	}
}
