package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const savedSettings = rundir.Path + "/" + rundir.SettingsFile

type values = map[string]string

func TestWhereAFlagGetsItsValue(t *testing.T) {
	for name, test := range map[string]struct {
		args             []string
		env, saved, want values
	}{
		"one dash": {
			args: []string{"-state-dir", "/a", "doctor", "-output=json", "-device-plugin"},
			want: values{"state-dir": "/a", "output": "json", "device-plugin": "true"},
		},
		"a value that looks like a flag or a command": {
			args: []string{"--hook-binary", "-output", "--runtime-handlers", "run", "doctor", "--runtime-handlers", "--"},
			want: values{"hook-binary": "-output", "runtime-handlers": "run,--"},
		},
		"-- before the command": {
			args: []string{"--", "doctor", "--output", "json"},
			want: values{"output": "json"},
		},
		"the last of a repeated flag": {
			args: []string{"--state-dir", "/a", "doctor", "--state-dir", "/b"},
			want: values{"state-dir": "/b"},
		},
		"a list replaces its default, and grows": {
			args: []string{"--modules", "a,b", "doctor", "--modules=c"},
			want: values{"modules": "a,b,c"},
		},
		"an empty list": {
			args: []string{"doctor", "--runtime-handlers="},
			want: values{"runtime-handlers": ""},
		},
		"only a string loses its space": {
			args: []string{"doctor", " --state-dir", " /a ", "--modules", " a , b "},
			env:  values{"NRI_GPU_OUTPUT": " json\n"},
			want: values{"state-dir": "/a", "modules": " a , b ", "output": "json"},
		},
		"booleans": {
			args: []string{"doctor", "--validator-files=0", "--device-plugin="},
			env:  values{"NRI_GPU_EXPECT_DEVICE_PLUGIN": "TRUE"},
			want: values{"validator-files": "false", "device-plugin": "true", "dra": "false", "expect-device-plugin": "true"},
		},
		"an empty variable is an empty string, or false": {
			args:  []string{"doctor"},
			env:   values{"NRI_GPU_HOOK_BINARY": "", "NRI_GPU_VALIDATOR_FILES": ""},
			saved: values{"validator-files": "true"},
			want:  values{"hook-binary": "", "validator-files": "false"},
		},
		"an empty variable is no list and no duration": {
			args:  []string{"doctor"},
			env:   values{"NRI_GPU_RUNTIME_HANDLERS": "", "NRI_GPU_MODULES": "", "NRI_GPU_NVML_TIMEOUT": ""},
			saved: values{"modules": "saved"},
			want:  values{"runtime-handlers": "runc,crun", "modules": "saved", "nvml-timeout": "30s"},
		},
		"flag, then variable, then saved setting": {
			args:  []string{"--modules", "flag", "doctor", "--tool-dirs", "/flag"},
			env:   values{"NRI_GPU_MODULES": "variable", "NRI_GPU_TOOL_DIRS": "/variable", "NRI_GPU_LIBRARY_DIRS": "/a,/b"},
			saved: values{"modules": "saved", "tool-dirs": "/saved", "library-dirs": "/saved", "state-dir": "/saved", "runtime-handlers": ""},
			want:  values{"modules": "flag", "tool-dirs": "/flag", "library-dirs": "/a,/b", "state-dir": "/saved", "runtime-handlers": ""},
		},
		"init takes no saved setting": {
			args:  []string{"init"},
			saved: values{"state-dir": "/saved"},
			want:  values{"state-dir": "/var/nri-gpu"},
		},
		"run takes no saved setting": {
			args:  []string{"run"},
			saved: values{"state-dir": "/saved"},
			want:  values{"state-dir": "/var/nri-gpu"},
		},
		"a command reads the variables of its own flags": {
			args: []string{"init"},
			env:  values{"NRI_GPU_WAIT": "90s", "NRI_GPU_BEST_EFFORT": "1"},
			want: values{"wait": "1m30s", "best-effort": "true"},
		},
		"a command ignores the variables of other commands": {
			args: []string{"doctor"},
			env:  values{"NRI_GPU_LISTEN": "wrong", "NRI_GPU_WAIT": "wrong", "NRI_GPU_COPY_HOOK_TO": "/a", "NRI_GPU_DEVICE_PLUGIN_CONFIG": "/a"},
			want: values{"listen": "", "wait": "", "copy-hook-to": "", "device-plugin-config": ""},
		},
		"--help and --version have no variable": {
			args: []string{"doctor"},
			env:  values{"NRI_GPU_HELP": "wrong", "NRI_GPU_VERSION": "0.2.0"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			newHost(t).Write(savedSettings, string(tools.Must(json.Marshal(test.saved))))
			useBuiltHook(t)
			setVariables(t, test.env)
			got := dryRun(t, test.args...)
			require.NoError(t, got.err)
			for flag, want := range test.want {
				require.Equal(t, want, got.cmd.String(flag), flag)
			}
		})
	}
}

func TestFlagsAndArgumentsTakeTurns(t *testing.T) {
	newHost(t)
	got := dryRun(t, "explain", "help", "-output", "json", "-", "--", "-h")
	require.NoError(t, got.err)
	require.Equal(t, []string{"help", "-", "-h"}, got.cmd.Args)
	require.True(t, wantsJSON(got.cmd))
}

func TestWaitKnowsWhetherItHasAListOfItsOwn(t *testing.T) {
	for name, test := range map[string]struct {
		args    []string
		env     values
		wantOwn bool
	}{
		"only the node's":   {args: []string{"wait"}},
		"an empty variable": {args: []string{"wait"}, env: values{"NRI_GPU_EXCLUDE_GPUS": ""}},
		"a variable":        {args: []string{"wait"}, env: values{"NRI_GPU_EXCLUDE_GPUS": "none"}, wantOwn: true},
		"an empty flag":     {args: []string{"wait", "--exclude-gpus="}, wantOwn: true},
		"a flag before it":  {args: []string{"--exclude-gpus", "none", "wait"}, wantOwn: true},
	} {
		t.Run(name, func(t *testing.T) {
			newHost(t).Write(savedSettings, `{"exclude-gpus": "0000:3b:00.0"}`)
			setVariables(t, test.env)
			got := dryRun(t, test.args...)
			require.NoError(t, got.err)
			require.Equal(t, test.wantOwn, got.cmd.IsSet("exclude-gpus"))
			require.Empty(t, got.config.ExcludedGPUs)
		})
	}
}

// Other releases read this file during an upgrade.
func TestTheTextOfTheSavedSettings(t *testing.T) {
	host := newHost(t)
	useBuiltHook(t)
	t.Setenv("NRI_GPU_TRUSTED_NAMESPACES", " A, b c,")
	got := dryRun(t, "init", "--state-dir", " /opt//gpu/ ", "--device-plugin=1", "--cri-socket", "unix:///run/k3s.sock",
		"--module-parameters", `NVreg_RegistryDwords="A=1;B=2"`, "--module-parameters", "NVreg_ExcludedGpus=GPU-a,GPU-b")
	require.NoError(t, got.err)
	require.NoError(t, rundir.At(string(host)).SaveSettings(got.config))
	require.JSONEq(t, `{
		"cri-socket": "unix:///run/k3s.sock",
		"device-plugin": "true", "dra": "false",
		"exclude-gpus": "",
		"expect-device-plugin": "false",
		"kubelet-dir": "/var/lib/kubelet",
		"library-dirs": "",
		"module-parameters": "NVreg_RegistryDwords=\"A=1;B=2\",NVreg_ExcludedGpus=GPU-a,GPU-b",
		"modules": "nvidia,nvidia_uvm,nvidia_drm,nvidia_modeset",
		"nri-socket": "/var/run/nri/nri.sock",
		"runtime-handlers": "runc,crun",
		"state-dir": "/opt//gpu/",
		"tool-dirs": "",
		"trusted-namespaces": " A, b c,",
		"validator-files": "true"
	}`, host.Read(savedSettings))

	want := config.Module{Name: "nvidia", Parameters: []string{`NVreg_RegistryDwords="A=1;B=2"`, "NVreg_ExcludedGpus=GPU-a,GPU-b"}}
	require.Equal(t, want, got.config.Modules[0])
	require.Equal(t, want, dryRun(t, "doctor").config.Modules[0], "as read from the node")
}

func TestAWrongSavedSettingNamesItsFile(t *testing.T) {
	newHost(t).Write(savedSettings, `{"device-plugin": "perhaps"}`)
	require.ErrorContains(t, dryRun(t, "doctor").err, "device-plugin in /run/nri-gpu/settings.json")
}

func TestSettingsAsPeopleTypeThem(t *testing.T) {
	newHost(t)
	useBuiltHook(t)
	t.Setenv("NRI_GPU_TRUSTED_NAMESPACES", " GPU-Operator, hami monitoring,")
	t.Setenv("NRI_GPU_STATE_DIR", "/opt//gpu/ ")
	got := dryRun(t, "--output=JSON", "run", "--listen", "9834", "--modules", "None", "--missed-containers", "Restart",
		"--cri-socket", "unix:///run/k3s.sock", "--exclude-gpus", "GPU-5E1F0000-0000-4000-8000-00000000ABCD, 00000000:3B:00.0 3b:00.0")
	require.NoError(t, got.err)
	require.Equal(t, []string{"gpu-operator", "hami", "monitoring"}, got.config.TrustedNamespaces)
	require.Equal(t, "/opt/gpu", got.config.StateDir)
	require.Equal(t, ":9834", got.config.Listen)
	require.Equal(t, "/run/k3s.sock", got.config.CRISocket)
	require.Equal(t, []string{"0000:3b:00.0", "gpu-5e1f0000-0000-4000-8000-00000000abcd"}, got.config.ExcludedGPUs)
	require.True(t, got.config.RestartMissed)
	require.Empty(t, got.config.Modules)
}
