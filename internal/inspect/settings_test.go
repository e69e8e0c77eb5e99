package inspect

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func moduleWith(name string, parameters ...string) config.Config {
	return config.Config{Modules: []config.Module{{Name: name, Parameters: parameters}}}
}

func TestSettingsThatHaveNoEffectOnThisNode(t *testing.T) {
	// A socket's path must be short, and a test's own folder has its name.
	host := tools.Tree(tools.Must(os.MkdirTemp("", "host"))) //nolint:usetesting // See above.
	defer os.RemoveAll(string(host))
	host.Write("/proc/driver/nvidia/params", "ResmanDebugLevel: 4294967295\nDeviceFileMode: 438\nRegistryDwords: \"A=1;B=2\"\n")
	host.Write("/sys/module/nvidia_drm/initstate", "live\n")
	host.Write("/sys/module/nvidia_drm/parameters/modeset", "N\n")
	host.Write("/opt/bin/nvidia-smi", "")
	draDriver := tools.Must(net.Listen("unix", host.Place("/dra/plugins_registry/gpu.nvidia.com-reg.sock")))
	defer draDriver.Close()
	node := &snapshot.Snapshot{GPUs: []discovery.GPU{{UUID: "GPU-a", BusID: "0000:10:00.0"}}}

	for name, test := range map[string]struct {
		config      config.Config
		wantMessage string
	}{
		"parameters that the module has": {
			config: moduleWith("nvidia", "NVreg_DeviceFileMode=0666", "NVreg_ResmanDebugLevel=-1", `NVreg_RegistryDwords="A=1;B=2"`),
		},
		"a parameter that it does not show": {config: moduleWith("nvidia", "NVreg_NvLinkDisable=1")},
		"a boolean that it has":             {config: moduleWith("nvidia_drm", "modeset=0")},
		"a parameter that came too late": {
			config:      moduleWith("nvidia", "NVreg_DeviceFileMode=0660"),
			wantMessage: "the module nvidia is already loaded, with the value 438",
		},
		"a boolean that came too late": {config: moduleWith("nvidia_drm", "modeset=1"), wantMessage: "with the value N"},
		"an absent default module":     {config: moduleWith("nvidia_modeset")},
		"a misspelt module":            {config: moduleWith("nvidia_peermen"), wantMessage: "nvidia_peermen is in --modules"},
		"parameters and no modules":    {config: config.Config{ParametersWithoutModules: true}, wantMessage: "names no module to load"},
		"one right tool folder":        {config: config.Config{ToolDirs: []string{"/other", "/opt/bin"}}},
		"no right tool folder":         {config: config.Config{ToolDirs: []string{"/opt"}}, wantMessage: "none of NVIDIA's tools is in /opt"},
		"an excluded GPU":              {config: config.Config{ExcludedGPUs: []string{"gpu-a"}}},
		"another node's, beside DRA":   {config: config.Config{ExcludedGPUs: []string{"gpu-b"}, KubeletDir: "/dra"}},
		"an excluded GPU beside DRA": {
			config:      config.Config{ExcludedGPUs: []string{"gpu-a"}, KubeletDir: "/dra"},
			wantMessage: "has no effect on NVIDIA's DRA driver, which can still give out GPU 0 (GPU-a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.config.HostRoot = string(host)
			test.config.Rules.Rules = rules.Exclusions(test.config.ExcludedGPUs)
			findings := IgnoredSettings(&test.config, node)
			if test.wantMessage == "" {
				require.Empty(t, findings)
				return
			}
			require.Len(t, findings, 1)
			require.Contains(t, findings[0].Message, test.wantMessage)
		})
	}
}
