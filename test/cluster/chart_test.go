//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

var (
	repo  = tools.Tree(tools.Repo())
	chart = repo.Path("deploy/helm/nri-gpu")
)

func render(t *testing.T, namespace string, flags ...string) (string, error) {
	t.Helper()
	out, err := exec.Command(tools.NeedProgram(t, "helm"), append([]string{"template", "nri-gpu", chart, "--namespace", namespace}, flags...)...).CombinedOutput()
	return string(out), err
}

func TestThePlainManifestIsTheChart(t *testing.T) {
	rendered, err := render(t, "nri-gpu", "--skip-tests")
	require.NoError(t, err, rendered)
	deploy := tools.Tree(tools.Repo("deploy"))
	_, manifest, _ := strings.Cut(deploy.Read("nri-gpu.yaml"), "\n")
	want := deploy.Read("namespace.yaml") + regexp.MustCompile(`.*managed-by: Helm\n`).ReplaceAllString(rendered, "")
	require.Equal(t, strings.Fields(want), strings.Fields(manifest), "run `make manifest`")
	require.Equal(t, 2, strings.Count(manifest, "automountServiceAccountToken: false"))
}

func TestOnlyTheChartsOwnNamespaceIsTrusted(t *testing.T) {
	trusted := regexp.MustCompile(`NRI_GPU_TRUSTED_NAMESPACES\s+value: "(.*)"|\z`)
	for _, c := range []struct{ namespace, set, want string }{
		{"gpu", "logFormat=json", "gpu"},
		{"gpu", "trustedNamespaces={gpu-operator,kube-system}", "gpu,gpu-operator,kube-system"},
		{"kube-system", "devicePlugin.enabled=false", ""},
		{"kube-system", "devicePlugin.provider=builtin", ""},
		{"default", "trustedNamespaces={default}", "default"},
	} {
		rendered, err := render(t, c.namespace, "--set", c.set)
		require.NoError(t, err, rendered)
		require.Equal(t, c.want, trusted.FindStringSubmatch(rendered)[1], c)
	}
}

func TestWrongValuesAreRefused(t *testing.T) {
	for set, want := range map[string]string{
		"trustedNamespace={a}":                        "trustedNamespace",
		"image.repository=r.example:5000/a:1":         "repository",
		"logLevel=loud":                               "logLevel",
		"validatorFiles=maybe":                        "validatorFiles",
		"missedContainers=evict":                      "missedContainers",
		"stateDir=/var/a b":                           "stateDir",
		"devicePlugin.config.sharing.mps.resources=1": "MPS control daemon",
		"devicePlugin.provider=ours":                  "provider",
		"excludeGPUs={GPU-1}":                         "excludeGPUs",
		"excludeGPUs={3B:00.0},devicePlugin.config.flags.plugin.deviceIDStrategy=index": "shift the indices",
		"devicePlugin.provider=both,devicePlugin.env[0].name=MIG_STRATEGY":              "move those settings",
	} {
		rendered, err := render(t, "gpu", "--set", set)
		require.Error(t, err)
		require.Contains(t, rendered, want)
	}
	rendered, err := render(t, "default")
	require.Error(t, err)
	require.Contains(t, rendered, "--namespace nri-gpu")
}

func TestOurValuesForNVIDIAsChartsRender(t *testing.T) {
	files := tools.Must(filepath.Glob(tools.Repo("deploy/values/*/nri-gpu.yaml")))
	require.Len(t, files, 6)
	for _, file := range files {
		rendered, err := render(t, "nri-gpu", "--values", file)
		require.NoError(t, err, rendered)
		require.NotContains(t, rendered, "k8s-device-plugin", "two programs would give out each GPU")
	}
}

func TestTheAlertsFire(t *testing.T) {
	rendered, err := render(t, "nri-gpu", "--set", "prometheus.rules.enabled=true,prometheus.podMonitor.enabled=true")
	require.NoError(t, err, rendered)
	require.Contains(t, rendered, "kind: PodMonitor")
	require.Contains(t, rendered, "\n  groups:\n    - name: nri-gpu\n")
	promtool := tools.NeedProgram(t, "promtool")
	require.Contains(t, output(exec.Command(promtool, "check", "rules", chart+"/files/alerts.yaml")), "SUCCESS")
	require.Contains(t, output(exec.Command(promtool, "test", "rules", "testdata/alerts.yaml")), "SUCCESS")
}

// A test in internal/agent checks the queries' metrics and labels.
func TestPrometheusParsesTheDashboardsQueries(t *testing.T) {
	rendered, err := render(t, "nri-gpu", "--set", "prometheus.dashboard.enabled=true,prometheus.dashboard.namespace=grafana", "--show-only", "templates/monitoring.yaml")
	require.NoError(t, err, rendered)
	var configMap corev1.ConfigMap
	require.NoError(t, yaml.Unmarshal([]byte(rendered), &configMap))
	require.Equal(t, []string{"1", "grafana"}, []string{configMap.Labels["grafana_dashboard"], configMap.Namespace})
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(configMap.Data["nri-gpu.json"]), &dashboard))
	rules, count := "groups:\n- name: queries\n  rules:\n", 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			count++
			rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", count, target.Expr)
		}
	}
	dir := tools.Tree(t.TempDir())
	dir.Write("rules.yaml", rules)
	require.Regexp(t, `SUCCESS: \d\d rules`, output(exec.Command(tools.NeedProgram(t, "promtool"), "check", "rules", dir.Path("rules.yaml"))))
}

func renderValues(t *testing.T, values string) (string, error) {
	t.Helper()
	dir := tools.Tree(t.TempDir())
	dir.Write("values.yaml", values)
	return render(t, "nri-gpu", "--values", dir.Path("values.yaml"))
}

func TestABlankValueIsItsDefault(t *testing.T) {
	var defaults, copied map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(tools.Tree(chart).Read("values.yaml")), &defaults))
	require.NoError(t, yaml.Unmarshal([]byte(tools.Tree(chart).Read("files/defaults.yaml")), &copied))
	require.Equal(t, defaults, copied, "run `make manifest`")
	blanks := []string{"{}", "image: {tag: , repository: '', pullPolicy: }", "devicePlugin: {enabled: , provider: , image: {tag: }}", "stateDir: ''"}
	for key := range defaults {
		if key != "affinity" {
			blanks = append(blanks, key+":")
		}
	}
	want := tools.Must(render(t, "nri-gpu"))
	for _, values := range blanks {
		got, _ := renderValues(t, values)
		require.Equal(t, want, got, values)
	}
	tools.Must(renderValues(t, "devicePlugin: {config: {sharing: }}"))
	for _, values := range []string{"image: {tag: 1.0}", "image: {tag: 1234e56}", "devicePlugin: {image: {tag: 0.20}}"} {
		got, err := renderValues(t, values)
		require.Error(t, err)
		require.Contains(t, got, "put it in quotes")
	}
}

func TestTheUsualValues(t *testing.T) {
	rendered, err := renderValues(t, `{fullnameOverride: gpus, logLevel: debug, commonLabels: {team: ml, app.kubernetes.io/name: other},
		runtimeClassAlias: {enabled: true}, prometheus: {rules: {enabled: true}, podMonitor: {enabled: true}},
		env: [{name: NRI_GPU_EXCLUDE_GPUS, valueFrom: {configMapKeyRef: {name: kept-back, key: list}}}]}`)
	require.NoError(t, err, rendered)
	for _, document := range strings.Split(rendered, "---\n")[1:] {
		require.Regexp(t, `(?m)^  name: (gpus|nvidia$)`, document)
		require.Contains(t, document, "\n    team: ml\n")
		require.NotContains(t, document, "name: other")
	}
	require.Regexp(t, `NRI_GPU_LOG_LEVEL\s+value: "debug"`, rendered)
	require.Equal(t, 3, strings.Count(rendered, "kept-back"), "init, run and wait must agree")
	require.Contains(t, tools.Must(renderValues(t, "nameOverride: x")), "\n  name: nri-gpu-x\n")
}

func TestItIsASubchart(t *testing.T) {
	parent := tools.Tree(t.TempDir())
	parent.Write("Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: nri-gpu, version: '*', condition: nri-gpu.enabled}]}")
	require.NoError(t, os.CopyFS(parent.Path("charts/nri-gpu"), os.DirFS(chart)))
	for enabled, daemonSets := range map[string]int{"true": 2, "false": 0} {
		parent.Write("values.yaml", "{global: {region: a}, nri-gpu: {validatorFiles: , enabled: "+enabled+"}}")
		rendered := output(exec.Command(tools.NeedProgram(t, "helm"), "template", "platform", string(parent), "--namespace", "platform"))
		require.Equal(t, daemonSets, strings.Count(rendered, "kind: DaemonSet"))
		require.NotContains(t, rendered, "<nil>")
	}
}
