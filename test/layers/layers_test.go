// Package layers tests which package may import which.
package layers

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

const module = "github.com/nri-gpu/nri-gpu/"

func goTool(t *testing.T, cgo string, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = tools.Repo(), append(os.Environ(), "CGO_ENABLED="+cgo)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(output)
}

// layers lists the product's packages from the bottom up. A package may import only those of lower layers.
var layers = [][]string{
	{"internal/idle", "internal/names", "internal/yamlfile"},
	{"internal/rules"},
	{"internal/atomicfile", "internal/config", "internal/diagnose", "internal/dirwatch", "internal/elffile", "internal/hook/contract", "internal/latest"},
	{"internal/host/hostfs", "internal/hook/ldcache", "internal/report", "internal/rundir"},
	{"internal/host/hostspec", "internal/host/kernel", "internal/host/kubelet", "internal/host/system", "internal/host/validator", "internal/hook", "internal/fleet"},
	{"internal/host/cri", "internal/host/inside"},
	{"discovery"},
	{"cdi", "internal/kube/published", "internal/kube/write", "internal/grant", "internal/prepare/stage", "internal/prepare/tune"},
	{"plugin", "internal/kube/labels", "internal/prepare/probe"},
	{"internal/snapshot", "internal/kube/node", "internal/kube/events", "internal/kube/dra", "internal/deviceplugin"},
	{"internal/reconcile", "internal/holders", "internal/inspect", "internal/publish", "internal/usage"},
	{"internal/prepare"},
	{"internal/agent", "internal/command/cleanup", "internal/command/doctor", "internal/command/initialize", "internal/command/smi"},
	{"internal/command/explain", "internal/command/status"},
	{"internal/command/reset", "internal/command/top"},
}

func TestNoImportPointsUp(t *testing.T) {
	layerOf := func(name string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, strings.TrimPrefix(name, module)) })
	}
	for line := range strings.Lines(goTool(t, "1", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...", "./plugin", "./discovery", "./cdi")) {
		name, imports, _ := strings.Cut(line, " ")
		require.NotEqual(t, -1, layerOf(name), "%s is in no layer", name)
		for imported := range strings.FieldsSeq(imports) {
			if strings.HasPrefix(imported, module) {
				require.Less(t, layerOf(imported), layerOf(name), "%s imports %s", name, imported)
			}
		}
	}
}

func TestTheKubectlPluginImportsNothingOfTheNode(t *testing.T) {
	for imported := range strings.FieldsSeq(goTool(t, "1", "list", "-deps", "./internal/fleet")) {
		if own, ok := strings.CutPrefix(imported, module+"internal/"); ok {
			require.Contains(t, []string{"fleet", "report", "diagnose", "names", "rules", "yamlfile"}, own)
		}
	}
}

func TestTheDaemonHasOneCommandLineLibraryAndNotNVIDIAsPlugin(t *testing.T) {
	imports := goTool(t, "1", "list", "-deps", "./cmd/nri-gpu")
	require.NotContains(t, imports, "github.com/urfave/cli")
	require.NotContains(t, imports, "github.com/NVIDIA/k8s-device-plugin")
	require.NotContains(t, imports, "k8s.io/apimachinery")
}

func TestTheDaemonImportsOnlyTheHooksContract(t *testing.T) {
	imports := strings.ReplaceAll(goTool(t, "1", "list", "-deps", "./cmd/nri-gpu"), module+"internal/hook/contract\n", "")
	require.NotContains(t, imports, module+"internal/hook")
}

func TestOnlyTheKubectlPluginAndTheKubeContainerImportClientGo(t *testing.T) {
	for line := range strings.Lines(goTool(t, "1", "list", "-f", "{{.ImportPath}} {{.Deps}}", "./cmd/...", "./internal/...", "./plugin", "./discovery", "./cdi")) {
		name, deps, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		if strings.Contains(deps, "k8s.io/client-go") {
			require.Regexp(t, `^(internal/fleet|cmd/kubectl-nri_gpu|internal/kube/.*|cmd/nri-gpu-kube)$`, name)
		}
	}
}

func TestTheKubeContainerHasNeitherNRINorNVML(t *testing.T) {
	imports := goTool(t, "0", "list", "-deps", "./cmd/nri-gpu-kube")
	require.NotContains(t, imports, "github.com/containerd/nri")
	require.NotContains(t, imports, "github.com/NVIDIA/")
}

func TestAProgramThatIsBuiltWithoutMakeHasAVersion(t *testing.T) {
	tools.Need(t, tools.Repo(".git"))
	dir := t.TempDir()
	goTool(t, "1", "build", "-buildvcs=true", "-o", dir, "./cmd/nri-gpu")
	require.Regexp(t, `^nri-gpu \d+\.\d+\.\d+`, string(tools.Must(exec.Command(dir+"/nri-gpu", "version").Output())))
}

func TestThePublicPackagesBuildWithoutCgo(t *testing.T) {
	goTool(t, "0", "build", "./plugin", "./discovery", "./cdi")
}
