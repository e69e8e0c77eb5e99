// Package config holds the settings that all commands share.
package config

import (
	"maps"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// Config is the checked settings. Paths are host paths, except for HostRoot, HookBinary and the two config files.
type Config struct {
	Version string
	Log     *logrus.Logger

	HostRoot              string
	StateDir, KubeletDir  string
	NRISocket, CRISocket  string
	HookBinary            string
	LibraryDirs, ToolDirs []string

	TrustedNamespaces, RuntimeHandlers []string
	// TrustedSince and ServedSince say when an entry joined those lists, if that was after the first start since boot.
	// The time is Pending until an instance that has the entry connects, because one that lacks it may answer until then.
	TrustedSince, ServedSince map[string]time.Time
	Modules                   []Module
	ValidatorFiles            bool
	NVMLTimeout, NVMLInterval time.Duration

	// ExcludedGPUs holds UUIDs in lower case, and PCI addresses as sysfs writes them, sorted.
	ExcludedGPUs []string
	// DevicePlugin turns the built-in one on. ExpectDevicePlugin says that some other one should offer the GPUs.
	DevicePlugin, ExpectDevicePlugin bool
	// DevicePluginConfig is for the built-in one. NVIDIAPluginConfig is the file of NVIDIA's, which is only checked.
	DevicePluginConfig, NVIDIAPluginConfig string

	// NodeName is the node's name in Kubernetes, or else its host name.
	NodeName string
	// Rules says what each GPU is for. Only run has more of them than the exclusions.
	Rules rules.Set
	// GPURulesFile is the local path that run has read them from, or empty.
	GPURulesFile string
	// DRA says that the built-in DRA driver runs beside us.
	DRA bool
	// GPUMetrics adds the use of each GPU to the metrics.
	GPUMetrics bool

	// These have no effect, and are kept to be reported. IgnoredValues holds the chart's sentences about its own values.
	IgnoredValues, UnknownVariables []string
	ParametersWithoutModules        bool

	Listen        string
	RestartMissed bool

	// Flags holds, as text by flag name, the settings that one-off commands take from the node.
	Flags map[string]string
}

// Pending is later than any container's creation.
var Pending = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// Since returns the entries of TrustedSince and ServedSince.
func (c *Config) Since(namespace, handler string) (trusted, served time.Time) {
	return c.TrustedSince[namespace], c.ServedSince[handler]
}

// ConnectedAt returns a copy in which that time replaces Pending.
func (c *Config) ConnectedAt(connected time.Time) *Config {
	updated := *c
	updated.TrustedSince = maps.Clone(c.TrustedSince)
	updated.ServedSince = maps.Clone(c.ServedSince)
	for _, times := range []map[string]time.Time{updated.TrustedSince, updated.ServedSince} {
		for entry, since := range times {
			if since.Equal(Pending) {
				times[entry] = connected
			}
		}
	}
	return &updated
}

// DefaultModules is the default of --modules.
var DefaultModules = []string{"nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset"}

// Module is a kernel module and the parameters to load it with.
type Module struct {
	Name       string
	Parameters []string
}

// Required reports whether no GPU works without the module.
func (m Module) Required() bool { return m.Name == "nvidia" || m.Name == "nvidia_uvm" }
