package agent

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/nri-gpu/nri-gpu/internal/atomicfile"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/inspect"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

// settingsChecker reports the settings that have no effect. Only an instance sees all of them, so status and doctor take its findings.
type settingsChecker struct {
	config *config.Config
	// served is what the built-in device plugin has read at the start, and ignored is the rest of that file.
	served   deviceplugin.Config
	ignored  diagnose.Findings
	snapshot latest.Reader[*snapshot.Snapshot]
	report   reportFunc
}

func (k settingsChecker) run(ctx context.Context, beat func()) error {
	atStart := slices.Concat(k.ignored, deviceplugin.CheckNVIDIAsConfig(k.config.NVIDIAPluginConfig))
	configFile := &servedFile{path: k.config.DevicePluginConfig, isAsServed: k.hasServedConfig}
	rulesFile := &servedFile{path: k.config.GPURulesFile, isAsServed: k.hasServedRules}
	for ctx.Err() == nil {
		beat()
		s, changed := k.snapshot.Watch()
		ofConfig := atStart
		if s != nil {
			ofConfig = deviceplugin.FillInUUIDs(atStart, s.GPUs)
		}
		k.report(slices.Concat(ofConfig, configFile.check(), rulesFile.check(), inspect.IgnoredSettings(k.config, s))...)
		sleep(ctx, beatEvery, changed)
	}
	return nil
}

func (k settingsChecker) hasServedConfig(path string) bool {
	now, _, err := deviceplugin.LoadConfig(path)
	return err == nil && reflect.DeepEqual(now, k.served)
}

func (k settingsChecker) hasServedRules(path string) bool {
	data, readErr := yamlfile.Read(path)
	now, err := rules.Parse(data)
	served := slices.DeleteFunc(slices.Clone(k.config.Rules.Rules), func(rule rules.Rule) bool { return !rule.IsFromFile() })
	isSame := func(a, b rules.Rule) bool { return reflect.DeepEqual(a, b) }
	return readErr == nil && err == nil && slices.EqualFunc(now.Rules, served, isSame)
}

// servedFile is a file of settings that was read once, at the start.
type servedFile struct {
	path string
	// isAsServed reads the file again, and reports whether it still means the same.
	isAsServed func(path string) bool

	// isEdited was found out while the file had this stamp.
	stamp    string
	isEdited bool
}

// check finds an edit, such as one of a mounted ConfigMap. A pipe cannot be read a second time.
func (f *servedFile) check() diagnose.Findings {
	if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	// The kubelet leaves a mounted file's link alone, and replaces the folder that it points into.
	target, _ := filepath.EvalSymlinks(f.path)
	if stamp := atomicfile.Stamp(target); stamp != f.stamp {
		f.stamp = stamp
		f.isEdited = !f.isAsServed(f.path)
	}
	if !f.isEdited {
		return nil
	}
	return diagnose.Findings{diagnose.ConfigChanged.With(f.path)}
}
