package agent

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// metrics holds the counters. None of their labels takes text from a pod.
type metrics struct {
	connects, restarts, dropped prometheus.Counter

	registry  *prometheus.Registry
	decisions map[plugin.Outcome]*prometheus.CounterVec
	latency   *prometheus.HistogramVec
	xids      *prometheus.CounterVec
}

func newMetrics(a *agent) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), gauges{a})
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		connects: counter("nri_gpu_connects_total", "Connections made to containerd.").WithLabelValues(),
		restarts: counter("nri_gpu_missed_restarts_total", "Missed containers stopped so that the kubelet creates them again.").WithLabelValues(),
		dropped:  counter("nri_gpu_dropped_reports_total", "Lines and records lost because the log or the disk was blocked.").WithLabelValues(),
		xids:     counter("nri_gpu_xids_total", "Xid errors in the kernel's log.", "xid"),
		registry: registry,
		decisions: map[plugin.Outcome]*prometheus.CounterVec{
			plugin.Injected: counter("nri_gpu_injections_total", "Containers given GPUs or the driver.", "reason"),
			plugin.Refused:  counter("nri_gpu_refusals_total", "Container creations refused.", "reason"),
		},
		latency: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nri_gpu_request_duration_seconds", Help: "Time to answer CreateContainer.",
			Buckets: []float64{0.00002, 0.0001, 0.0005, 0.005, 0.05, 0.5, 1, 2},
		}, []string{"outcome"}),
	}
	// A counter that first appears with the value 1 shows no increase.
	for outcome, reasons := range plugin.Reasons() {
		for _, reason := range reasons {
			m.decisions[outcome].WithLabelValues(reason)
		}
	}
	return m
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

func (m *metrics) countRequest(report plugin.Report, took time.Duration) {
	m.latency.WithLabelValues(string(report.Outcome)).Observe(took.Seconds())
	if counter := m.decisions[report.Outcome]; counter != nil {
		counter.WithLabelValues(report.Reason).Inc()
	}
}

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

// gauges reads the agent's state at each scrape, and so has none of its own.
type gauges struct{ *agent }

func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(buildGauge, 1, g.Version)
	gauge(connectedGauge, oneIf(g.plugin.Connected()))
	gauge(missedGauge, g.containers.Load().missed)
	gauge(readyGauge, oneIf(g.usable()))
	findings := g.ownFindings()
	if s := g.status.Load(); s != nil {
		if findings = append(findings, s.Findings...); s.Driver != nil {
			gauge(driverGauge, 1, s.Driver.Version, s.Driver.Layout)
		}
		healthy := 0
		for _, gpu := range s.GPUs {
			if healthy += oneIf(gpu.Fault == ""); gpu.Fault != "" && !gpu.Excluded && !gpu.FabricPending {
				gauge(unhealthyGauge, 1, unhealthyLabels(gpu)...)
			}
		}
		gauge(gpusGauge, healthy, "nvml")
		gauge(gpusGauge, len(s.Cards), "pci")
		g.collectDevices(gauge, s.GPUs)
	}
	counts := map[[2]string]int{}
	for _, f := range findings {
		counts[[2]string{f.Code, f.Severity}]++
	}
	for labels, count := range counts {
		gauge(findingsGauge, count, labels[:]...)
	}
}

func (g gauges) collectDevices(gauge func(*prometheus.Desc, int, ...string), gpus []discovery.GPU) {
	view, devices := g.containers.Load(), holders.Devices(gpus)
	view.holders.Assign(devices, view.allHolders)
	states := map[string]int{}
	for _, d := range devices {
		states[d.State]++
		gpu, mig := d.UUID, ""
		if d.Parent != "" {
			gpu, mig = d.Parent, d.UUID
		}
		for _, h := range d.Holders {
			gauge(holderGauge, 1, gpu, mig, h.Namespace, h.Pod, h.Container, h.Via, strconv.FormatBool(h.Manages))
		}
	}
	for _, state := range []string{report.InUse, report.Free, report.Unhealthy, report.Excluded, report.Unknown} {
		gauge(devicesGauge, states[state], state)
	}
}

func unhealthyLabels(gpu discovery.GPU) []string {
	xid, meaning := "", "it does not answer"
	if gpu.Xid != 0 {
		xid, meaning = strconv.Itoa(gpu.Xid), kernel.Xid(gpu.Xid).Meaning()
	} else if gpu.Action != "" {
		meaning = "the driver asks for an action"
	}
	return []string{gpu.UUID, cmp.Or(gpu.BusID, fmt.Sprint("index ", gpu.Index)), xid, meaning, cmp.Or(gpu.Action, "reboot the node")}
}

func oneIf(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
