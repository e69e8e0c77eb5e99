// Package layers tests which package may import which.
package layers

import (
	"os"
	"os/exec"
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

func TestTheLowestPackagesImportNothingAboveThem(t *testing.T) {
	for name, may := range map[string][]string{"config": nil, "elffile": nil, "atomicfile": nil, "rundir": {"config", "atomicfile"}, "hook/contract": nil, "report": nil, "fleet": {"report"}} {
		for imported := range strings.FieldsSeq(goTool(t, "1", "list", "-deps", "./internal/"+name)) {
			if own, ok := strings.CutPrefix(imported, module); ok {
				require.Contains(t, append(may, name), strings.TrimPrefix(own, "internal/"), name)
			}
		}
	}
}

func TestTheDaemonImportsOnlyTheHooksContract(t *testing.T) {
	imports := strings.ReplaceAll(goTool(t, "1", "list", "-deps", "./cmd/nri-gpu"), module+"internal/hook/contract\n", "")
	require.NotContains(t, imports, module+"internal/hook")
}

func TestOnlyTheKubectlPluginImportsClientGo(t *testing.T) {
	for line := range strings.Lines(goTool(t, "1", "list", "-f", "{{.ImportPath}} {{.Deps}}", "./cmd/...", "./internal/...", "./plugin", "./discovery", "./cdi")) {
		name, deps, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		require.Equal(t, name == "internal/fleet" || name == "cmd/kubectl-nri_gpu", strings.Contains(deps, "k8s.io/client-go"), name)
	}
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
