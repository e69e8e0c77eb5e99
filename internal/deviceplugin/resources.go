package deviceplugin

import (
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

// Resources returns what the config says of resources. If NVIDIA's plugin serves a file in its place, that counts.
// A fault in that file is for CheckNVIDIAsConfig to report.
func (c Config) Resources(nvidiasFile string) *rules.PluginConfig {
	if nvidiasFile != "" {
		data, _ := yamlfile.Read(nvidiasFile)
		c, _, _ = parseConfig(data, true)
	}
	return &rules.PluginConfig{MIGStrategy: c.MIGStrategy, Replicas: c.Replicas, Rename: c.Rename}
}
