package agent

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/VictoriaMetrics/metricsql"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/plugin"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// busyMetrics has a sample of every metric.
func busyMetrics() (*metrics, *latest.Value[containersView]) {
	s := usableSnapshot()
	s.Findings = diagnose.Findings{diagnose.ToolsMissing.With()}
	s.GPUs = []discovery.GPU{
		{UUID: "GPU-a"},
		{UUID: "GPU-b"},
		{UUID: "GPU-c", Fault: "lost", Xid: 79},
		{UUID: "GPU-d", Excluded: true, Fault: "excluded"},
		{UUID: "GPU-e", MIG: []discovery.MIGDevice{{UUID: "MIG-1"}, {Index: 1, UUID: "MIG-2"}}},
	}
	user := report.Holder{Namespace: "ml", Pod: "a\"\n", Container: "c", Via: "claim"}
	manager := report.Holder{Pod: "exporter", Via: "variable", Manages: true}
	containers := valueOf(containersView{hasAllHolders: true, holders: report.Holders{"GPU-a": {user, manager, user}, "GPU-b": {manager}, "MIG-2": {user}}})
	m := newMetrics(gauges{snapshot: valueOf(s), connected: valueOf(true), containers: containers, findings: valueOf(diagnose.Findings{})})
	m.countRequest(plugin.Report{Outcome: plugin.Untouched}, time.Millisecond)
	return m, containers
}

func textOf(m *metrics) string {
	response := httptest.NewRecorder()
	m.handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func TestAFloodOfXidsMakesFewSeries(t *testing.T) {
	labels := map[string]bool{}
	for xid := range kernel.Xid(10_000) {
		labels[xidLabel(xid)] = true
	}
	require.Less(t, len(labels), 128, "only the catalog's errors have a series of their own")
	require.Contains(t, labels, "79")
}

func TestTheMetricsOfDevicesAndHolders(t *testing.T) {
	m, containers := busyMetrics()
	series := regexp.MustCompile(`(?m)^nri_gpu_(devices|holder).*`)
	require.Equal(t, []string{
		`nri_gpu_devices{state="excluded"} 1`, `nri_gpu_devices{state="free"} 2`, `nri_gpu_devices{state="in-use"} 2`,
		`nri_gpu_devices{state="unhealthy"} 1`, `nri_gpu_devices{state="unknown"} 0`,
		`nri_gpu_holder{UUID="GPU-a",holder_container="",holder_namespace="",holder_pod="exporter",manages="true",mig="",via="variable"} 1`,
		`nri_gpu_holder{UUID="GPU-a",holder_container="c",holder_namespace="ml",holder_pod="a\"\n",manages="false",mig="",via="claim"} 1`,
		`nri_gpu_holder{UUID="GPU-b",holder_container="",holder_namespace="",holder_pod="exporter",manages="true",mig="",via="variable"} 1`,
		`nri_gpu_holder{UUID="GPU-e",holder_container="c",holder_namespace="ml",holder_pod="a\"\n",manages="false",mig="MIG-2",via="claim"} 1`,
	}, series.FindAllString(textOf(m), -1))
	containers.Set(containersView{})
	require.Contains(t, textOf(m), `nri_gpu_devices{state="free"} 0`, "nothing is called free without a look at the containers")
}

// exported returns the labels of each metric, with those that the PodMonitor adds.
func exported(m *metrics) map[string][]string {
	all := map[string][]string{"up": {"node", "job"}}
	for _, family := range tools.Must(m.registry.Gather()) {
		name, labels := family.GetName(), []string{"node", "job"}
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		if family.GetMetric()[0].GetHistogram() != nil {
			name, labels = name+"_bucket", append(labels, "le")
		}
		all[name] = labels
	}
	return all
}

// labelsOf returns the labels of a query's result, and fails if the query uses a metric or a label that is not there.
func labelsOf(t *testing.T, metrics map[string][]string, query metricsql.Expr) (labels []string) {
	text := string(query.AppendString(nil))
	switch e := query.(type) {
	case *metricsql.MetricExpr:
		name := e.LabelFilterss[0][0].Value
		require.Contains(t, metrics, name)
		for _, filter := range e.LabelFilterss[0][1:] {
			require.Contains(t, metrics[name], filter.Label, text)
		}
		return metrics[name]
	case *metricsql.RollupExpr:
		return labelsOf(t, metrics, e.Expr)
	case *metricsql.FuncExpr:
		return labelsOf(t, metrics, e.Args[len(e.Args)-1])
	case *metricsql.AggrFuncExpr:
		require.Subset(t, labelsOf(t, metrics, e.Args[0]), e.Modifier.Args, text)
		return e.Modifier.Args
	case *metricsql.BinaryOpExpr:
		labels = labelsOf(t, metrics, e.Left)
		require.Subset(t, labels, e.GroupModifier.Args, text)
		require.Subset(t, labelsOf(t, metrics, e.Right), e.GroupModifier.Args, text)
	case *metricsql.NumberExpr:
	default:
		t.Fatalf("%s is a %T", text, e)
	}
	return labels
}

func captured(pattern, text string) (names []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestTheDashboardAndTheAlertsAskForWhatWeExport(t *testing.T) {
	m, _ := busyMetrics()
	metrics, files := exported(m), tools.Tree(tools.Repo("deploy/helm/nri-gpu/files"))
	check := func(query string, shown []string) {
		// These need a sampler. test/e2e runs them, and all the others, on a real Prometheus.
		if regexp.MustCompile(`DCGM_|nri_gpu_(container|held)_`).MatchString(query) {
			return
		}
		parsed, err := metricsql.Parse(query)
		require.NoError(t, err, query)
		require.Subset(t, labelsOf(t, metrics, parsed), shown, query)
		for _, state := range captured(`(state="[^"]*")`, query) {
			require.Contains(t, textOf(m), state)
		}
	}
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets         []struct{ Expr, LegendFormat string }
			Transformations []struct {
				Options struct {
					RenameByName          map[string]string
					RowField, ColumnField string
				}
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(files.Read("dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		var columns []string
		for _, change := range panel.Transformations {
			columns = append(columns, strings.Fields(change.Options.RowField+" "+change.Options.ColumnField)...)
			columns = slices.AppendSeq(columns, maps.Keys(change.Options.RenameByName))
		}
		// A transformation can rename a column that the one before has made.
		columns = slices.DeleteFunc(columns, func(column string) bool { return column == `node\state` })
		for _, target := range panel.Targets {
			check(target.Expr, append(captured(`{{(\w+)}}`, target.LegendFormat), columns...))
		}
	}
	nodes := dashboard.Templating.List[1].Query
	check(captured(`^label_values\((\w+)`, nodes)[0], captured(`, (\w+)\)$`, nodes))

	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(files.Read("alerts.yaml")), &alerts))
	for _, rule := range alerts.Groups[0].Rules {
		check(rule.Expr, captured(`\$labels\.(\w+)`, rule.Annotations.Summary))
	}
}
