package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	buildGauge     = describe("nri_gpu_build_info", "The version of nri-gpu.", "version")
	connectedGauge = describe("nri_gpu_connected", "Whether the plugin is connected to containerd.")
	missedGauge    = describe("nri_gpu_missed_containers", "Live containers that should have a GPU and lack it.")
	readyGauge     = describe("nri_gpu_driver_ready", "Whether a GPU answers through the staged driver.")
	driverGauge    = describe("nri_gpu_driver_info", "The driver that was found.", "version", "layout")
	gpusGauge      = describe("nri_gpu_gpus", "GPUs on the PCI bus (source=pci), and healthy in NVML (source=nvml).", "source")
	unhealthyGauge = describe("nri_gpu_unhealthy", "A GPU that cannot be used, with its last Xid and the action that it needs.", "uuid", "pci", "xid", "meaning", "action")
	devicesGauge   = describe("nri_gpu_devices", "GPUs and MIG devices, by state.", "state")
	// UUID is spelled as in DCGM's metrics. Prometheus would rename a plain namespace, pod or container, which its targets have too.
	holderGauge   = describe("nri_gpu_holder", "A container that holds a GPU, or a MIG device of it.", "UUID", "mig", "holder_namespace", "holder_pod", "holder_container", "via", "manages")
	findingsGauge = describe("nri_gpu_findings", "Current findings.", "code", "severity")
)

// gauges reads the latest values at each scrape, and so has no state of its own.
type gauges struct {
	version    string
	snapshot   latest.Reader[*snapshot.Snapshot]
	connected  latest.Reader[bool]
	containers latest.Reader[containersView]
	findings   latest.Reader[diagnose.Findings]
	// use is nil without --gpu-metrics.
	use *useMetrics
}

func (gauges) Describe(chan<- *prometheus.Desc) {}

// scrape takes the samples of one.
type scrape chan<- prometheus.Metric

func (out scrape) gauge(desc *prometheus.Desc, value int, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

func (g gauges) Collect(samples chan<- prometheus.Metric) {
	out := scrape(samples)
	s := g.snapshot.Get()
	containers := g.containers.Get()
	out.gauge(buildGauge, 1, g.version)
	out.gauge(connectedGauge, oneIf(g.connected.Get()))
	out.gauge(missedGauge, containers.missed)
	out.gauge(readyGauge, oneIf(s.Usable()))
	if s == nil {
		out.findings(g.findings.Get())
		return
	}
	if s.Driver != nil {
		out.gauge(driverGauge, 1, s.Driver.Version, s.Driver.Layout)
	}
	out.gpus(s)
	devices := containers.devices(s)
	findings := slices.Concat(g.findings.Get(), s.Findings)
	out.devices(devices)
	out.findings(findings)
	if g.use != nil {
		g.use.collect(out, s, devices, containers.names, findings)
	}
}

func (out scrape) gpus(s *snapshot.Snapshot) {
	healthy := 0
	for _, gpu := range s.GPUs {
		switch {
		case gpu.State() == discovery.Healthy:
			healthy++
		case gpu.State() == discovery.Failed && !gpu.OutsideFabric():
			out.unhealthy(gpu)
		}
	}
	out.gauge(gpusGauge, healthy, "nvml")
	out.gauge(gpusGauge, len(s.Cards), "pci")
}

func (out scrape) unhealthy(gpu discovery.GPU) {
	var xid string
	meaning := "it does not answer"
	switch {
	case gpu.Xid != 0:
		xid = strconv.Itoa(gpu.Xid)
		meaning = kernel.Xid(gpu.Xid).Meaning()
	case gpu.Action != "":
		meaning = "the driver asks for an action"
	}
	address := cmp.Or(gpu.BusID, fmt.Sprint("index ", gpu.Index))
	out.gauge(unhealthyGauge, 1, gpu.UUID, address, xid, meaning, cmp.Or(gpu.Action, "reboot the node"))
}

func (out scrape) devices(devices []report.Device) {
	inState := map[string]int{}
	for _, device := range devices {
		inState[device.State]++
		gpu := cmp.Or(device.Parent, device.UUID)
		var mig string
		if device.Parent != "" {
			mig = device.UUID
		}
		for _, h := range device.Holders {
			out.gauge(holderGauge, 1, gpu, mig, h.Namespace, h.Pod, h.Container, h.Via, strconv.FormatBool(h.Manages))
		}
	}
	for _, state := range []string{report.InUse, report.Free, report.Unhealthy, report.Excluded, report.Unknown} {
		out.gauge(devicesGauge, inState[state], state)
	}
}

func (out scrape) findings(findings diagnose.Findings) {
	type kind struct{ code, severity string }
	counts := map[kind]int{}
	for _, f := range findings {
		counts[kind{f.Code, f.Severity}]++
	}
	for kind, count := range counts {
		out.gauge(findingsGauge, count, kind.code, kind.severity)
	}
}

func oneIf(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
