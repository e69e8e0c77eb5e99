package inspect

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// IgnoredSettings names the flags, variables and Helm values that have no effect. The snapshot may be nil.
func IgnoredSettings(c *config.Config, s *snapshot.Snapshot) (findings diagnose.Findings) {
	for _, problem := range c.IgnoredValues {
		findings = append(findings, diagnose.HelmValueIgnored.With(problem))
	}
	for _, name := range c.UnknownVariables {
		findings = append(findings, diagnose.UnknownVariable.With(name))
	}
	if c.ParametersWithoutModules {
		findings = append(findings, diagnose.ParametersWithoutModules.With())
	}
	// A node without a usable driver has a finding that explains the rest, and an inherited snapshot does not know the system.
	if !s.Proven() {
		return findings
	}
	host := hostfs.Root(c.HostRoot)
	return slices.Concat(findings, checkModules(host, c.Modules, s.System), checkToolDirs(host, c.ToolDirs), checkExcluded(host, c, s))
}

func checkModules(host hostfs.Root, modules []config.Module, system diagnose.System) (findings diagnose.Findings) {
	for _, module := range modules {
		// Many hosts lack the two display modules of the default list, and a pass checks the other two.
		isAskedFor := !slices.Contains(config.DefaultModules, module.Name) || len(module.Parameters) > 0
		if isAskedFor && !module.Required() && !kernel.IsLoaded(host, module.Name) {
			findings = append(findings, diagnose.ModuleNotLoaded.On(system, module.Name))
		}
		for _, parameter := range module.Parameters {
			name, wanted, _ := strings.Cut(parameter, "=")
			actual := loadedValue(host, module.Name, name)
			if actual != "" && plainValue(actual) != plainValue(wanted) {
				findings = append(findings, diagnose.ParameterNotApplied.On(system, parameter, module.Name, actual))
			}
		}
	}
	return findings
}

// loadedValue returns "" for a parameter that the module does not show. The nvidia module shows its own in proc, without their prefix.
func loadedValue(host hostfs.Root, module, name string) string {
	inSys := host.Text(path.Join("/sys/module", module, "parameters", name))
	short, hasPrefix := strings.CutPrefix(name, "NVreg_")
	if module != "nvidia" || !hasPrefix {
		return inSys
	}
	return cmp.Or(inSys, host.Fields("/proc/driver/nvidia/params", ":")[short])
}

// plainValue gives one spelling to the values that the kernel takes for the same.
func plainValue(value string) string {
	value = strings.Trim(value, `"`)
	switch strings.ToLower(value) {
	case "y", "yes", "on", "true":
		return "1"
	case "n", "no", "off", "false":
		return "0"
	}
	if number, err := strconv.ParseInt(value, 0, 64); err == nil {
		// The nvidia module prints each number as 32 bits without a sign.
		return strconv.FormatUint(uint64(uint32(number)), 10)
	}
	return value
}

// checkToolDirs asks for only one folder with tools, because one list serves hosts of several kinds.
func checkToolDirs(host hostfs.Root, dirs []string) diagnose.Findings {
	hasTools := func(dir string) bool { return len(host.Glob(path.Join(dir, "nvidia-*"))) > 0 }
	if len(dirs) == 0 || slices.ContainsFunc(dirs, hasTools) {
		return nil
	}
	return diagnose.Findings{diagnose.ToolDirsEmpty.With(dirs)}
}

func checkExcluded(host hostfs.Root, c *config.Config, s *snapshot.Snapshot) diagnose.Findings {
	var excluded []string
	for _, gpu := range s.GPUs {
		if c.Rules.Excludes(gpu.UUID, gpu.BusID) {
			excluded = append(excluded, gpu.String())
		}
	}
	if len(excluded) == 0 || !kubelet.HasDRADriver(host, c.KubeletDir) {
		return nil
	}
	return diagnose.Findings{diagnose.ExcludedButDRA.With(excluded)}
}
