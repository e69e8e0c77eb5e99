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
	appsv1 "k8s.io/api/apps/v1"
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

func TestNamedConfigsAreRefusedAtAnInstallButNotAtAnUpgrade(t *testing.T) {
	const shared = "{sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}"
	for _, config := range []string{
		"{default: whole, map: {whole: 'version: v1', shared: '" + shared + "'}}",
		"{create: true, name: slicing, data: {any: '" + shared + "'}}",
		"{name: my-config-map}",
		"{a100: " + shared + "}",
	} {
		for _, provider := range []string{"builtin", "nvidia"} {
			values := "devicePlugin: {provider: " + provider + ", config: " + config + "}"
			rendered, err := renderValues(t, values)
			require.Error(t, err, values)
			require.Contains(t, rendered, "Put that config's own keys under devicePlugin.config")
			rendered, err = renderValues(t, values, "--is-upgrade")
			require.NoError(t, err, rendered)
			require.Contains(t, rendered, "nri-gpu.io/device-plugin-config:", "nri-gpu gets the config, and reports it")
		}
	}
}

// agentOf returns the pod of nri-gpu's own DaemonSet, and the variables of its main container.
func agentOf(t *testing.T, values string) (corev1.PodTemplateSpec, map[string]string) {
	t.Helper()
	rendered, err := renderValues(t, values, "--show-only", "templates/daemonset.yaml")
	require.NoError(t, err, rendered)
	var set appsv1.DaemonSet
	require.NoError(t, yaml.Unmarshal([]byte(rendered), &set))
	variables := map[string]string{}
	for _, variable := range set.Spec.Template.Spec.Containers[0].Env {
		variables[variable.Name] = variable.Value
	}
	return set.Spec.Template, variables
}

func TestValuesWithNoEffectReachTheAgent(t *testing.T) {
	for _, test := range []struct{ values, want string }{
		{values: "{}"},
		{values: "devicePlugin: {enabled: false}"},
		{values: "devicePlugin: {provider: builtin, config: {flags: {migStrategy: mixed}}}"},
		{values: "devicePlugin: {config: {flags: {gdsEnabled: true}}, env: [{name: MIG_STRATEGY, value: single}]}"},
		{values: "env: [{name: NRI_GPU_LOG_LEVEL, value: debug}, {name: GOMAXPROCS, value: '2'}]"},
		{values: "prometheus: {podMonitor: {enabled: true, interval: 1m}}"},
		{values: "updateStrategy: {type: OnDelete}"},
		{
			values: "devicePlugin: {enabled: false, config: {flags: {migStrategy: mixed}}}",
			want:   "devicePlugin.config has no effect: devicePlugin.enabled is false, and another chart's plugin takes that chart's values",
		},
		{
			values: "devicePlugin: {provider: builtin, resources: {limits: {memory: 1Gi}}}",
			want:   "devicePlugin.resources has no effect: it is for NVIDIA's plugin, and devicePlugin.provider is builtin",
		},
		{
			values: "devicePlugin: {config: {flags: {migStrategy: mixed}}, env: [{name: MIG_STRATEGY, value: single}]}",
			want:   "devicePlugin.config.flags.migStrategy has no effect: MIG_STRATEGY in devicePlugin.env wins over it",
		},
		{
			values: "devicePlugin: {config: {flags: {nvidiaDriverRoot: /opt, plugin: {deviceListStrategy: cdi-cri}}}}",
			want:   "devicePlugin.config.flags.nvidiaDriverRoot has no effect: the chart sets it for the CDI strategies",
		},
		{
			values: "devicePlugin: {env: [{name: NRI_GPU_LOG_LEVEL, value: debug}]}",
			want:   "NRI_GPU_LOG_LEVEL in devicePlugin.env has no effect: nri-gpu takes its variables from env",
		},
		{
			values: "env: [{name: MIG_STRATEGY, value: mixed}]",
			want:   "MIG_STRATEGY in env has no effect: only NVIDIA's plugin reads it; set devicePlugin.config.flags.migStrategy",
		},
		{
			values: "{excludeGPUs: ['3b:00.0'], env: [{name: NRI_GPU_EXCLUDE_GPUS, value: none}]}",
			want:   "excludeGPUs has no effect: NRI_GPU_EXCLUDE_GPUS in env wins over it",
		},
		{
			values: "prometheus: {rules: {labels: {release: a}}, podMonitor: {interval: 1m}}",
			want:   "prometheus.podMonitor has no effect: prometheus.podMonitor.enabled is false\nprometheus.rules has no effect: prometheus.rules.enabled is false",
		},
		{
			values: "updateStrategy: {type: OnDelete, rollingUpdate: {maxSurge: 2}}",
			want:   "updateStrategy.rollingUpdate has no effect: updateStrategy.type is OnDelete",
		},
		{
			values: "podLabels: {app.kubernetes.io/name: other}",
			want:   "app.kubernetes.io/name in podLabels has no effect: the chart selects its pods by that label",
		},
	} {
		_, variables := agentOf(t, test.values)
		require.Equal(t, test.want, variables["NRI_GPU_IGNORED_VALUES"], test.values)
	}
}

func TestTheAgentChecksTheConfigOfNVIDIAsPlugin(t *testing.T) {
	pod, variables := agentOf(t, "devicePlugin: {config: {sharing: {time-slicing: {}}}, env: [{name: MIG_STRATEGY, value: mixed}]}")
	require.Equal(t, "/config/config.yaml", variables["NRI_GPU_NVIDIA_PLUGIN_CONFIG"])
	require.NotContains(t, variables, "NRI_GPU_DEVICE_PLUGIN_CONFIG", "an older image would refuse it")
	require.YAMLEq(t, "{version: v1, flags: {migStrategy: mixed}, sharing: {time-slicing: {}}}", pod.Annotations["nri-gpu.io/device-plugin-config"])
	require.Contains(t, pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "config", MountPath: "/config", ReadOnly: true})
	require.NotNil(t, pod.Spec.Volumes[len(pod.Spec.Volumes)-1].DownwardAPI)
}

func TestTheErrorOfEachContainerReachesItsTerminationMessage(t *testing.T) {
	for _, template := range []string{"daemonset.yaml", "device-plugin.yaml"} {
		documents := strings.Split(tools.Must(render(t, "nri-gpu", "--show-only", "templates/"+template)), "---\n")
		var set appsv1.DaemonSet
		require.NoError(t, yaml.Unmarshal([]byte(documents[len(documents)-1]), &set))
		pod := set.Spec.Template.Spec
		for _, container := range []corev1.Container{pod.InitContainers[0], pod.Containers[0]} {
			require.Equal(t, corev1.TerminationMessageFallbackToLogsOnError, container.TerminationMessagePolicy, container.Name)
		}
	}
}

func TestOurValuesForNVIDIAsChartsRender(t *testing.T) {
	files := tools.Must(filepath.Glob(tools.Repo("deploy/values/*/nri-gpu.yaml")))
	require.Len(t, files, 7)
	for _, file := range files {
		rendered, err := render(t, "nri-gpu", "--values", file)
		require.NoError(t, err, rendered)
		require.NotContains(t, rendered, "k8s-device-plugin", "two programs would give out each GPU")
		require.NotContains(t, rendered, "NRI_GPU_IGNORED_VALUES")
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

func renderValues(t *testing.T, values string, flags ...string) (string, error) {
	t.Helper()
	dir := tools.Tree(t.TempDir())
	dir.Write("values.yaml", values)
	return render(t, "nri-gpu", append(flags, "--values", dir.Path("values.yaml"))...)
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
