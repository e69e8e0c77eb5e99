package main

import (
	"cmp"
	"debug/buildinfo"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v3"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

func env(flag string) cli.ValueSourceChain {
	return cli.EnvVars("NRI_GPU_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

func text(name, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Sources: env(name), Config: cli.StringConfig{TrimSpace: true}}
}

func list(name, usage string, values ...string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Value: values, Usage: usage, Sources: env(name)}
}

func duration(name string, value time.Duration, usage string) cli.Flag {
	return &cli.DurationFlag{Name: name, Value: value, Usage: usage, Sources: env(name)}
}

func toggle(name string, value bool, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Value: value, DefaultText: fmt.Sprint(value), Usage: usage, Sources: env(name)}
}

// sharedFlags holds those that doctor and explain need in order to judge as run does.
func sharedFlags() []cli.Flag {
	return []cli.Flag{
		text("host-root", "/", "the folder under which the host is seen"),
		text("state-dir", "/var/nri-gpu", "the host folder for the staged driver and the hook"),
		list("trusted-namespaces", "namespaces whose pods may name GPUs that they do not hold"),
		list("runtime-handlers", "runtime handlers to serve besides the default one", "runc", "crun"),
		list("library-dirs", "host folders with the driver's libraries, if they are not found"),
		list("tool-dirs", "host folders with nvidia-smi and the other tools, if they are not found"),
		list("modules", "kernel modules to load, or none", "nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset"),
		list("module-parameters", "NAME=VALUE for the nvidia module, or MODULE.NAME=VALUE"),
		toggle("validator-files", true, "write the files that the GPU Operator's pods wait for"),
		list("exclude-gpus", "UUIDs or PCI addresses of GPUs to keep from pods"),
		toggle("device-plugin", false, "offer the GPUs to the kubelet, in place of NVIDIA's device plugin"),
		toggle("expect-device-plugin", false, "make it a finding if no device plugin offers the GPUs"),
		text("nri-socket", "/var/run/nri/nri.sock", "the host path of containerd's NRI socket"),
		text("cri-socket", cri.DefaultSocket, "the host path of containerd's own socket"),
		text("kubelet-dir", kubelet.DefaultDir, "the kubelet's root folder on the host"),
		text("hook-binary", "", "the nri-gpu-hook to install, if it is not beside this program"),
		duration("nvml-timeout", 30*time.Second, "how long the driver may take to answer"),
		duration("nvml-interval", 5*time.Minute, "how often to ask NVML while the host shows no change"),
		text("output", "text", "the format of logs and results: text or json"),
		text("log-level", "info", "debug, info, warning or error"),
	}
}

func initFlags() []cli.Flag {
	return []cli.Flag{
		duration("wait", 0, "how long to wait for the node to become ready"),
		toggle("best-effort", false, "exit with 0 even if the node is not ready"),
	}
}

func statusFlags() []cli.Flag {
	return []cli.Flag{toggle("with-specs", false, "add the settings and the CDI specs to the JSON, for a bug report")}
}

func runFlags() []cli.Flag {
	return []cli.Flag{
		text("listen", "", "the address for /healthz, /readyz and /metrics, such as :9834"),
		text("device-plugin-config", "", "a config file of NVIDIA's device plugin, for --device-plugin"),
		text("missed-containers", "report", "what to do with a container that was created while we were away: report or restart"),
	}
}

func waitFlags() []cli.Flag {
	return []cli.Flag{text("copy-hook-to", "", "a folder to copy nri-gpu-hook to, for its take-turn command")}
}

func wantsJSON(cmd *cli.Command) bool { return strings.EqualFold(cmd.String("output"), "json") }

// words returns a list flag's entries, whether commas or spaces part them.
func words(cmd *cli.Command, name string) []string {
	return strings.Fields(strings.Join(cmd.StringSlice(name), " "))
}

var (
	namespacePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	uuidPattern      = regexp.MustCompile(`^gpu-[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
	// The state folder's path goes into a file that shells source, and into hook arguments.
	plainPath = regexp.MustCompile(`^(/[\w.+-]+)+$`)
)

func readConfig(cmd *cli.Command) (*config.Config, error) {
	c := &config.Config{
		Version: config.Version(version), Log: logrus.New(),
		StateDir: path.Clean(cmd.String("state-dir")), KubeletDir: cmd.String("kubelet-dir"),
		NRISocket:   strings.TrimPrefix(cmd.String("nri-socket"), "unix://"),
		CRISocket:   strings.TrimPrefix(cmd.String("cri-socket"), "unix://"),
		LibraryDirs: words(cmd, "library-dirs"), ToolDirs: words(cmd, "tool-dirs"), Flags: nodeFlags(cmd),
		RuntimeHandlers: words(cmd, "runtime-handlers"), ValidatorFiles: cmd.Bool("validator-files"),
		NVMLTimeout: cmd.Duration("nvml-timeout"), NVMLInterval: cmd.Duration("nvml-interval"),
		DevicePlugin: cmd.Bool("device-plugin"), ExpectDevicePlugin: cmd.Bool("expect-device-plugin"), DevicePluginConfig: cmd.String("device-plugin-config"),
		Listen: cmd.String("listen"), RestartMissed: strings.EqualFold(cmd.String("missed-containers"), "restart"),
	}
	var errs []error
	need := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	root, _ := filepath.Abs(cmd.String("host-root"))
	info, err := os.Stat(root)
	need(cmd.String("host-root") != "" && err == nil && info.IsDir(), "--host-root %q is not a folder", cmd.String("host-root"))
	if c.HostRoot = root; c.KubeletDir == kubelet.DefaultDir {
		c.KubeletDir = kubelet.FindDir(hostfs.Root(root))
	}
	need(plainPath.MatchString(c.StateDir), "--state-dir %q must be an absolute path below /, of letters, digits and . _ + -", cmd.String("state-dir"))
	for _, dir := range slices.Concat(c.LibraryDirs, c.ToolDirs, []string{c.KubeletDir, c.NRISocket, c.CRISocket}) {
		need(path.IsAbs(dir), "the host path %q must be absolute", dir)
	}
	for _, namespace := range words(cmd, "trusted-namespaces") {
		c.TrustedNamespaces = append(c.TrustedNamespaces, strings.ToLower(namespace))
		need(namespacePattern.MatchString(strings.ToLower(namespace)), "--trusted-namespaces: %q is not a namespace's name; list each one, with commas between", namespace)
	}
	for _, name := range words(cmd, "exclude-gpus") {
		if strings.EqualFold(name, "none") {
			continue
		}
		id := cmp.Or(kernel.BusID(name), uuidPattern.FindString(strings.ToLower(name)))
		need(id != "", "--exclude-gpus: %q is not a GPU's whole UUID or a PCI address such as 0000:3b:00.0; `nri-gpu doctor` lists both. An index will not do, because it can change", name)
		c.ExcludedGPUs = append(c.ExcludedGPUs, id)
	}
	c.ExcludedGPUs = slices.Compact(slices.Sorted(slices.Values(c.ExcludedGPUs)))
	modules := slices.DeleteFunc(words(cmd, "modules"), func(name string) bool { return strings.EqualFold(name, "none") })
	c.Modules, err = kernel.Parse(modules, kernel.JoinLists(cmd.StringSlice("module-parameters")))
	need(err == nil, "--modules and --module-parameters: %w", err)
	need(c.NVMLTimeout > 0 && c.NVMLInterval > 0, "--nvml-timeout and --nvml-interval must be above zero")
	need(wantsJSON(cmd) || strings.EqualFold(cmd.String("output"), "text"), "--output must be text or json, not %q", cmd.String("output"))
	c.Log.Level, err = logrus.ParseLevel(cmd.String("log-level"))
	need(err == nil, "--log-level must be debug, info, warning or error, not %q", cmd.String("log-level"))
	c.Log.Formatter = &logrus.TextFormatter{DisableColors: true}
	if wantsJSON(cmd) {
		c.Log.Formatter = &logrus.JSONFormatter{}
	}
	if cmd.Name == "run" {
		need(c.DevicePlugin || c.DevicePluginConfig == "", "--device-plugin-config needs --device-plugin")
		missed := cmd.String("missed-containers")
		need(c.RestartMissed || strings.EqualFold(missed, "report"), "--missed-containers must be report or restart, not %q", missed)
		if c.Listen != "" && strings.Trim(c.Listen, "0123456789") == "" {
			c.Listen = ":" + c.Listen
		}
		_, port, _ := net.SplitHostPort(c.Listen)
		_, err := strconv.ParseUint(port, 10, 16)
		need(c.Listen == "" || err == nil, "--listen must be [HOST]:PORT, not %q", c.Listen)
	}
	if preparesNode(cmd) || cmd.String("copy-hook-to") != "" {
		c.HookBinary, err = findHook(cmd.String("hook-binary"))
		need(err == nil, "keep nri-gpu-hook beside nri-gpu, or name it with --hook-binary: %w", err)
	}
	return c, errors.Join(errs...)
}

func findHook(given string) (string, error) {
	if given == "" {
		self, err := os.Executable()
		if err != nil {
			return "", err
		}
		given = filepath.Join(filepath.Dir(self), "nri-gpu-hook")
	}
	if _, err := os.Stat(given); err != nil {
		return "", err
	}
	// Any other file would replace a working hook, and fail every GPU container.
	if info, err := buildinfo.ReadFile(given); err != nil || path.Base(info.Path) != "nri-gpu-hook" {
		return "", fmt.Errorf("%s is not that program", given)
	}
	file, err := os.Open(given)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if program, err := elffile.Read(file); err != nil || program.Interpreter.Value != "" {
		return "", fmt.Errorf("%s is not a static program for this machine, and hosts such as Talos could not run it; build it with CGO_ENABLED=0", given)
	}
	return given, nil
}
