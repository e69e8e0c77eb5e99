package main

import (
	"fmt"
	"path/filepath"

	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// nodeSettings are the flags that init and run leave on the node.
var nodeSettings = []string{
	"state-dir", "trusted-namespaces", "runtime-handlers", "library-dirs", "tool-dirs", "modules", "module-parameters",
	"validator-files", "nri-socket", "cri-socket", "kubelet-dir", "exclude-gpus", "device-plugin", "expect-device-plugin", "dra",
}

func preparesNode(cmd *invocation) bool { return cmd.Name == "init" || cmd.Name == "run" }

// followsNode reports whether a command takes the node's saved settings. wait does not, because it compares its own with them.
func followsNode(cmd *invocation) bool { return !preparesNode(cmd) && cmd.Name != "wait" }

func nodeFlags(cmd *invocation) map[string]string {
	flags := map[string]string{}
	for _, name := range nodeSettings {
		flags[name] = cmd.String(name)
	}
	return flags
}

func loadSettings(cmd *invocation) rundir.Settings {
	root, _ := filepath.Abs(cmd.String("host-root"))
	return rundir.At(root).LoadSettings()
}

// adoptSettings gives the saved value to each setting that the caller has left out.
func adoptSettings(cmd *invocation, saved rundir.Settings) error {
	for _, name := range nodeSettings {
		value, isSaved := saved[name]
		if !isSaved || cmd.IsSet(name) {
			continue
		}
		if err := cmd.flags.Set(name, value); err != nil {
			return fmt.Errorf("%s in %s/%s: %w", name, rundir.Path, rundir.SettingsFile, err)
		}
	}
	return nil
}
