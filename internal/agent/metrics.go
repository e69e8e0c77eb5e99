package agent

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// metrics holds the counters. None of their labels takes text from a pod.
type metrics struct {
	connects, restarts, dropped prometheus.Counter

	registry  *prometheus.Registry
	decisions map[plugin.Outcome]*prometheus.CounterVec
	latency   *prometheus.HistogramVec
	xids      *prometheus.CounterVec
	use       *useMetrics
}

func newMetrics(gauges gauges) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), gauges)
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
		use:      gauges.use,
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

func (m *metrics) countXid(busID string, xid kernel.Xid) {
	m.xids.WithLabelValues(xidLabel(xid)).Inc()
	if m.use != nil {
		m.use.noteXid(busID, xid)
	}
}

func (m *metrics) countRequest(report plugin.Report, took time.Duration) {
	m.latency.WithLabelValues(string(report.Outcome)).Observe(took.Seconds())
	m.countDecision(report)
}

func (m *metrics) countDecision(report plugin.Report) {
	if counter := m.decisions[report.Outcome]; counter != nil {
		counter.WithLabelValues(report.Reason).Inc()
	}
}
