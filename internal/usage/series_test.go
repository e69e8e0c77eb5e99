package usage

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// gather returns the labels of each series of a metric. A registry refuses series that are alike.
func gather(t *testing.T, node Node, metric string) (all []map[string]string) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { NewExporter().Export(out, node) }))
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() != metric {
			continue
		}
		for _, series := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range series.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			all = append(all, labels)
		}
	}
	return all
}

func TestASeriesNamesItsHolderIfThatIsOnePod(t *testing.T) {
	sidecar := report.Holder{Namespace: "ml", Pod: "a", Container: "agent", Via: "annotation"}
	exporter := report.Holder{Namespace: "system", Pod: "exporter", Via: "variable", Manages: true}
	for want, holders := range map[string][]report.Holder{
		"ml/a/main":  {sidecar, holderA, exporter},
		"ml/a/agent": {sidecar},
		"//":         {holderA, holderB},
	} {
		node := Node{
			GPUs:    []discovery.GPU{{UUID: "g"}},
			Devices: []report.Device{{UUID: "g", Holders: holders}},
			Sample:  Sample{"g": {Values: values{power: 300}}},
		}
		series := gather(t, node, "DCGM_FI_DEV_POWER_USAGE")
		require.Len(t, series, 1)
		require.Equal(t, want, strings.Join([]string{series[0]["namespace"], series[0]["pod"], series[0]["container"]}, "/"))
	}
}

func TestMIGDevicesOfOneGPUInstanceHaveOneSetOfSeries(t *testing.T) {
	node := Node{
		GPUs: []discovery.GPU{{UUID: "g", MIGMode: true, MIG: []discovery.MIGDevice{
			{UUID: "m1", Profile: "1c.3g.20gb", GPUInstanceID: 2},
			{UUID: "m2", Profile: "2c.3g.20gb", GPUInstanceID: 2},
		}}},
		Sample: Sample{"g": {Values: values{temperature: 40, memoryReserved: 500}}, "m1": {Values: values{memoryUsed: 7}}},
	}
	series := gather(t, node, "DCGM_FI_DEV_GPU_TEMP")
	require.Len(t, series, 1)
	require.Subset(t, series[0], map[string]string{"UUID": "g", "GPU_I_PROFILE": "3g.20gb", "GPU_I_ID": "2"})
	require.Empty(t, gather(t, node, "DCGM_FI_DEV_FB_RESERVED"), "the card's memory is not the instance's")
}

func TestWithoutTheKernelsLogOnlyAnXidThatIsKnownHasASeries(t *testing.T) {
	node := Node{GPUs: []discovery.GPU{{UUID: "well"}, {Index: -1, BusID: "10000:0a:00.0", Fault: "lost", Xid: 79}}}
	series := gather(t, node, "DCGM_FI_DEV_XID_ERRORS")
	require.Len(t, series, 1)
	require.Subset(t, series[0], map[string]string{"gpu": "", "pci_bus_id": "00010000:0A:00.0", "err_code": "79"})
}
