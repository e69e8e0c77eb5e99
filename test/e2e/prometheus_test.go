package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

var chartFiles = tools.Tree(tools.Repo("deploy/helm/nri-gpu/files"))

// troubledNode returns a Prometheus that scrapes a node which has something to show in every panel, and a second node that is down.
func troubledNode(t *testing.T) (*node.Node, *node.Prometheus) {
	t.Helper()
	machine := simgpu.NewMachine(5)
	machine.GPUs[2].MIG = []string{simgpu.UUID("MIG", 0), simgpu.UUID("MIG", 1)}
	machine.GPUs[2].Profiles = []string{"3g.40gb", "2g.20gb"}
	gpus := machine.GPUs
	n := node.New(t, node.Options{Machine: &machine})
	holdDevice(t, n, "missed", "4")
	plugin := n.StartPlugin("--gpu-metrics", "--missed-containers", "report")
	simgpu.Use{Devices: map[string]simgpu.DeviceUse{
		gpus[0].UUID: {Percent: 80, Watts: 400, Celsius: 93, Processes: []simgpu.Process{
			{Pid: holdDevice(t, n, "chat", "0"), MemoryMiB: 30 << 10, Percent: 50},
			{Pid: holdDevice(t, n, "speech", "0"), MemoryMiB: 12 << 10, Percent: 30},
		}},
		gpus[1].UUID:   {Watts: 75, Celsius: 35, Processes: []simgpu.Process{{Pid: holdDevice(t, n, "notebook", "1"), MemoryMiB: 5 << 10}}},
		gpus[2].UUID:   {Watts: 200, Celsius: 50},
		gpus[2].MIG[0]: {Percent: 40, Processes: []simgpu.Process{{Pid: holdDevice(t, n, "embed", gpus[2].MIG[0]), MemoryMiB: 20 << 10}}},
	}}.Write(n.Host)
	n.LogKernel(gpus[3].XidLine(79))
	return n, n.StartPrometheus(t, fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%s]
scrape_configs:
  - job_name: nri-gpu
    static_configs:
      - {targets: [%q], labels: {node: gpu-1}}
      - {targets: ["127.0.0.1:1"], labels: {node: gpu-2}}
`, chartFiles.Path("alerts.yaml"), plugin.Address()))
}

func TestEachPanelAndEachAlertWorksOnARealPrometheus(t *testing.T) {
	t.Parallel()
	n, prometheus := troubledNode(t)
	// A counter must rise between two scrapes to show in a panel.
	require.NoError(t, node.Await(time.Minute, func() error { return checkQuery(prometheus, "nri_gpu_build_info", "") }))
	requireRefused(t, trustedPod(n, "9"), node.ContainerSpec{}, "9")
	holdDevice(t, n, "late", "0")

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(chartFiles.Read("dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := strings.ReplaceAll(target.Expr, "$node", ".+")
			require.NoError(t, node.Await(time.Minute, func() error { return checkQuery(prometheus, query, target.LegendFormat) }), panel.Title)
		}
	}
	var nodes []string
	require.NoError(t, prometheus.Get("label/node/values?match[]=nri_gpu_build_info", &nodes))
	require.Equal(t, []string{"gpu-1"}, nodes)

	active := []string{"NRIGPUDown", "NRIGPULost", "NRIGPUUnhealthy", "NRIGPUMissedContainers", "NRIGPURefusals", "NRIGPUTooHot", "NRIGPUHeldIdle"}
	require.NoError(t, node.Await(time.Minute, func() error { return checkAlerts(prometheus, active) }))
}

var legendLabel = regexp.MustCompile(`{{(\w+)}}`)

// checkQuery fails unless the result has a number, and a value for each label of the legend.
func checkQuery(prometheus *node.Prometheus, query, legend string) error {
	result, err := prometheus.Query(query)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(result, func(s node.Series) bool { return s.Value != "NaN" }) {
		return fmt.Errorf("%s gives no number", query)
	}
	for _, match := range legendLabel.FindAllStringSubmatch(legend, -1) {
		if !slices.ContainsFunc(result, func(s node.Series) bool { return s.Labels[match[1]] != "" }) {
			return fmt.Errorf("%s gives no label %s", query, match[1])
		}
	}
	return nil
}

// checkAlerts fails unless Prometheus has evaluated every alert, and exactly these are pending or firing.
func checkAlerts(prometheus *node.Prometheus, wantActive []string) error {
	var data struct {
		Groups []struct {
			Rules []struct {
				Name, Health, LastError string
				Alerts                  []struct{ Annotations struct{ Summary string } }
			}
		}
	}
	if err := prometheus.Get("rules", &data); err != nil || len(data.Groups) != 1 {
		return fmt.Errorf("it has %d groups of rules: %w", len(data.Groups), err)
	}
	var active []string
	for _, rule := range data.Groups[0].Rules {
		if rule.Health != "ok" {
			return fmt.Errorf("%s is %s: %s", rule.Name, rule.Health, rule.LastError)
		}
		if len(rule.Alerts) == 0 {
			continue
		}
		active = append(active, rule.Name)
		// A label that the alert lacks leaves two spaces, or a space before a full stop.
		if summary := rule.Alerts[0].Annotations.Summary; regexp.MustCompile(`  | [.,]|<error`).MatchString(summary) {
			return fmt.Errorf("%s says %q", rule.Name, summary)
		}
	}
	if !slices.Equal(active, wantActive) {
		return fmt.Errorf("the active alerts are %q", active)
	}
	return nil
}
