package main

import (
	"context"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// newHost makes an empty folder the host of the test's commands.
func newHost(t *testing.T) tools.Tree {
	t.Helper()
	root := t.TempDir()
	t.Setenv("NRI_GPU_HOST_ROOT", root)
	return tools.Tree(root)
}

func useBuiltHook(t *testing.T) {
	t.Helper()
	hook := tools.Repo("bin/nri-gpu-hook")
	tools.Need(t, hook)
	t.Setenv("NRI_GPU_HOOK_BINARY", hook)
}

func setVariables(t *testing.T, variables map[string]string) {
	t.Helper()
	for name, value := range variables {
		t.Setenv(name, value)
	}
}

// dryRunResult is what a command line led to. Its cmd and config are nil if no command would have run.
type dryRunResult struct {
	cmd    *invocation
	config *config.Config
	output string
	err    error
}

// dryRun reads a command line as the program does, and runs no command.
func dryRun(t *testing.T, args ...string) dryRunResult {
	t.Helper()
	var result dryRunResult
	stubs := commands()
	for i := range stubs {
		stubs[i].run = func(_ context.Context, cmd *invocation, c *config.Config) error {
			result.cmd = cmd
			result.config = c
			return nil
		}
	}
	var output strings.Builder
	app := newApp(stubs)
	app.SetOut(&output)
	result.err = execute(t.Context(), app, args)
	result.output = output.String()
	return result
}

func TestAWrongCallExitsWith2AndSaysWhy(t *testing.T) {
	for _, test := range []struct {
		args    string
		env     map[string]string
		wantErr string
	}{
		{args: "", wantErr: "name a command: init, run, status, top, doctor, explain, smi, reset, wait, cleanup or version"},
		{args: "docter", wantErr: `"docter" is not a command; use init, run,`},
		{args: "docter --help", wantErr: `"docter" is not a command`},
		{args: "--help docter", wantErr: `"docter" is not a command`},
		{args: "help docter", wantErr: `"docter" is not a command`},
		{args: "completion bash", wantErr: `"completion" is not a command`},
		{args: "__complete d", wantErr: `"__complete" is not a command`},
		{args: "doctor --bogus", wantErr: "unknown flag: --bogus"},
		{args: "-bogus doctor", wantErr: "unknown flag: --bogus"},
		{args: "doctor -hv", wantErr: "unknown flag: --hv"},
		{args: "doctor -=x", wantErr: "bad flag syntax"},
		{args: "doctor --version", wantErr: "unknown flag: --version"},
		{args: "doctor --listen 9834", wantErr: "unknown flag: --listen"},
		{args: "--wait 1s init", wantErr: "unknown flag: --wait"},
		{args: "doctor --output", wantErr: "flag needs an argument: --output"},
		{args: "doctor now", wantErr: `doctor takes no arguments, and got "now"`},
		{args: "doctor -- --output=json", wantErr: `takes no arguments, and got "--output=json"`},
		{args: "doctor --device-plugin false", wantErr: `takes no arguments, and got "false"`},
		{args: "doctor --device-plugin=yes", wantErr: `invalid argument "yes" for "--device-plugin": use true or false`},
		{args: "status -o json", wantErr: "unknown shorthand flag: 'o' in -o"},
		{args: "doctor --output yaml", wantErr: "must be text or json"},
		{args: "doctor --log-level loud", wantErr: "must be debug, info, warning or error"},
		{args: "doctor --host-root /no/such", wantErr: "is not a folder"},
		{args: "doctor --tool-dirs bin", wantErr: `the host path "bin" must be absolute`},
		{args: "doctor --nvml-interval 0", wantErr: "must be above zero"},
		{args: "doctor --exclude-gpus 0", wantErr: "An index will not do"},
		{args: "doctor --state-dir / --output yaml", wantErr: "+ -\n--output must be"},
		{args: "cleanup --state-dir /var/$(reboot)", wantErr: "must be an absolute path"},
		{args: "cleanup --state-dir /", wantErr: "an absolute path below /"},
		{args: "run --trusted-namespaces *", wantErr: `"*" is not a namespace's name`},
		{args: "run --missed-containers evict", wantErr: "must be report or restart"},
		{args: "run --listen 99999", wantErr: "must be [HOST]:PORT"},
		{args: "run --listen localhost", wantErr: `[HOST]:PORT, not "localhost"`},
		{args: "run --device-plugin-config config.yaml", wantErr: "needs --device-plugin"},
		{args: "run --hook-binary .", wantErr: ". is not that program"},
		{args: "init --module-parameters modeset", wantErr: "is not NAME=VALUE"},
		{args: "init --hook-binary /no/such", wantErr: "keep nri-gpu-hook beside"},
		{args: "init --hook-binary main.go", wantErr: "main.go is not that program"},
		{args: "init --wait soon", wantErr: `invalid argument "soon" for "--wait"`},
		{args: "explain web", wantErr: "takes one pod as NAMESPACE/POD"},
		{args: "status --with-specs", wantErr: "--with-specs needs --output json"},
		{args: "doctor", env: map[string]string{"NRI_GPU_NVML_TIMEOUT": "30"}, wantErr: `NRI_GPU_NVML_TIMEOUT: invalid argument "30"`},
		{args: "doctor", env: map[string]string{"NRI_GPU_DEVICE_PLUGIN": "yes"}, wantErr: `NRI_GPU_DEVICE_PLUGIN: invalid argument "yes"`},
		{args: "doctor", env: map[string]string{"NRI_GPU_OUTPUT": ""}, wantErr: `--output must be text or json, not ""`},
		{args: "version", env: map[string]string{"NRI_GPU_HOST_ROOT": ""}, wantErr: `--host-root "" is not a folder`},
	} {
		t.Run(test.args, func(t *testing.T) {
			newHost(t)
			setVariables(t, test.env)
			err := execute(t.Context(), newApp(commands()), strings.Fields(test.args))
			require.ErrorContains(t, err, test.wantErr)
			require.Equal(t, 2, exitStatus(err))
		})
	}
}

func TestACommandThatFailsExitsWith1(t *testing.T) {
	newHost(t)
	for _, cause := range []error{errReported, io.ErrUnexpectedEOF} {
		fails := command{name: "doctor", run: func(context.Context, *invocation, *config.Config) error { return cause }}
		err := execute(t.Context(), newApp([]command{fails}), []string{"doctor"})
		require.ErrorIs(t, err, cause)
		require.Equal(t, 1, exitStatus(err))
	}
}

func TestHelpAndVersionAsPeopleAskForThem(t *testing.T) {
	const appHelp, initHelp = "\nCOMMANDS:\n", "\n   --best-effort  "
	versionLine := "nri-gpu version " + config.Version(version) + "\n"
	for args, want := range map[string]string{
		"help":                    appHelp,
		"h":                       appHelp,
		"-h":                      appHelp,
		"--h":                     appHelp,
		"-help":                   appHelp,
		"--help":                  appHelp,
		"--help --bogus":          appHelp,
		"help init":               initHelp,
		"init -h":                 initHelp,
		"--help init":             initHelp,
		"init --help --wait soon": initHelp,
		"-v":                      versionLine,
		"-version":                versionLine,
		"--version":               versionLine,
		"--version cleanup":       versionLine,
	} {
		t.Run(args, func(t *testing.T) {
			newHost(t)
			got := dryRun(t, strings.Fields(args)...)
			require.NoError(t, got.err)
			require.Contains(t, got.output, want)
			require.Nil(t, got.cmd, "no command runs")
		})
	}
}

func TestAHookThatNeedsALoaderIsRefused(t *testing.T) {
	module := tools.Tree(t.TempDir())
	module.Write("go.mod", "module nri-gpu-hook\n")
	module.Write("main.go", "package main\nfunc main() {}\n")
	require.NoError(t, exec.Command("go", "-C", string(module), "build", "-buildmode=pie").Run())
	_, err := findHook(module.Path("nri-gpu-hook"))
	require.ErrorContains(t, err, "CGO_ENABLED=0")
}
