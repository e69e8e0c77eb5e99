package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

const variablePrefix = "NRI_GPU_"

// addSharedFlags adds the flags that doctor and explain need in order to judge as run does.
func addSharedFlags(flags *pflag.FlagSet) {
	flags.Var(text("/"), "host-root", "the folder under which the host is seen")
	flags.Var(text("/var/nri-gpu"), "state-dir", "the host folder for the staged driver and the hook")
	flags.Var(list(), "trusted-namespaces", "namespaces whose pods may name GPUs that they do not hold")
	flags.Var(list("runc", "crun"), "runtime-handlers", "runtime handlers to serve besides the default one")
	flags.Var(list(), "library-dirs", "host folders with the driver's libraries, if they are not found")
	flags.Var(list(), "tool-dirs", "host folders with nvidia-smi and the other tools, if they are not found")
	flags.Var(list(config.DefaultModules...), "modules", "kernel modules to load, or none")
	flags.Var(list(), "module-parameters", "NAME=VALUE for the nvidia module, or MODULE.NAME=VALUE")
	flags.Bool("validator-files", true, "write the files that the GPU Operator's pods wait for")
	flags.Var(list(), "exclude-gpus", "UUIDs or PCI addresses of GPUs to keep from pods")
	flags.Bool("device-plugin", false, "offer the GPUs to the kubelet, in place of NVIDIA's device plugin")
	flags.Bool("expect-device-plugin", false, "make it a finding if no device plugin offers the GPUs")
	flags.Bool("dra", false, "the built-in DRA driver, in nri-gpu-kube, runs on this node")
	flags.Var(text("/var/run/nri/nri.sock"), "nri-socket", "the host path of containerd's NRI socket")
	flags.Var(text(cri.DefaultSocket), "cri-socket", "the host path of containerd's own socket")
	flags.Var(text(kubelet.DefaultDir), "kubelet-dir", "the kubelet's root folder on the host")
	flags.Var(text(""), "hook-binary", "the nri-gpu-hook to install, if it is not beside this program")
	flags.Duration("nvml-timeout", 30*time.Second, "how long the driver may take to answer")
	flags.Duration("nvml-interval", 5*time.Minute, "how often to ask NVML while the host shows no change")
	flags.Var(text("text"), "output", "the format of logs and results: text or json")
	flags.Var(text("info"), "log-level", "debug, info, warning or error")
}

func addInitFlags(flags *pflag.FlagSet) {
	flags.Duration("wait", 0, "how long to wait for the node to become ready")
	flags.Bool("best-effort", false, "exit with 0 even if the node is not ready")
}

func addStatusFlags(flags *pflag.FlagSet) {
	flags.Bool("with-specs", false, "add the settings and the CDI specs to the JSON, for a bug report")
}

func addRunFlags(flags *pflag.FlagSet) {
	flags.Var(text(""), "listen", "the address for /healthz, /readyz and /metrics, such as :9834")
	flags.Var(text(""), "device-plugin-config", "a config file of NVIDIA's device plugin, for --device-plugin")
	flags.Var(text(""), "gpu-rules", "a local file that says what each GPU is for: shares, names, MIG and power limits")
	flags.Var(text(""), "node-name", "the node's name in Kubernetes, for the rules and the metrics, if it is not the host name")
	flags.Bool("gpu-metrics", false, "add the use of each GPU and container to /metrics")
	flags.Var(text("report"), "missed-containers", "what to do with a container that was created while we were away: report or restart")
	flags.Var(text(""), "nvidia-plugin-config", "the config file that NVIDIA's device plugin serves, to report what has no effect there")
	flags.Var(text(""), "ignored-values", "for the chart: a line for each Helm value that has no effect, to report as a finding")
}

func addWaitFlags(flags *pflag.FlagSet) {
	flags.Var(text(""), "copy-hook-to", "a folder to copy nri-gpu-hook to, for its take-turn command")
}

// textValue is a string flag that drops the space around its value.
type textValue string

func text(value string) *textValue { return (*textValue)(&value) }

func (v *textValue) Type() string   { return "string" }
func (v *textValue) String() string { return string(*v) }

func (v *textValue) Set(value string) error {
	*v = textValue(strings.TrimSpace(value))
	return nil
}

// listValue is a flag that may be repeated, and whose entries commas part.
// pflag's own list is CSV, which would refuse or remove the quotes in a module's parameter.
type listValue struct {
	entries   []string
	isDefault bool
}

func list(defaults ...string) *listValue { return &listValue{entries: defaults, isDefault: true} }

func (v *listValue) Type() string   { return "list" }
func (v *listValue) String() string { return strings.Join(v.entries, ",") }

func (v *listValue) Set(value string) error {
	if v.isDefault {
		*v = listValue{}
	}
	v.entries = append(v.entries, strings.Split(value, ",")...)
	return nil
}

// settingFlags returns the flags of a set in their order, without --help and --version. Each has a variable.
func settingFlags(flags *pflag.FlagSet) []*pflag.Flag {
	var settings []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != helpFlag && flag.Name != versionFlag {
			settings = append(settings, flag)
		}
	})
	return settings
}

func variableOf(flag *pflag.Flag) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// adoptVariables gives its variable's value to each flag that the caller has left out.
func adoptVariables(flags *pflag.FlagSet) error {
	for _, flag := range settingFlags(flags) {
		value, found := lookupVariable(flag)
		if flag.Changed || !found {
			continue
		}
		if err := flags.Set(flag.Name, value); err != nil {
			return fmt.Errorf("%s: %w", variableOf(flag), explainValue(err))
		}
	}
	return nil
}

// explainValue says what a flag takes, where pflag would name the Go function that has failed.
func explainValue(err error) error {
	var invalid *pflag.InvalidValueError
	if !errors.As(err, &invalid) || invalid.GetFlag().Value.Type() != "bool" {
		return err
	}
	return fmt.Errorf(`invalid argument %q for "--%s": use true or false`, invalid.GetValue(), invalid.GetFlag().Name)
}

// lookupVariable takes an empty variable as an empty string, as false, or as no list or duration at all.
func lookupVariable(flag *pflag.Flag) (value string, found bool) {
	value, found = os.LookupEnv(variableOf(flag))
	if !found || value != "" {
		return value, found
	}
	switch flag.Value.Type() {
	case "string":
		return "", true
	case "bool":
		return "false", true
	default:
		return "", false
	}
}
