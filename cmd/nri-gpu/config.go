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

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

var (
	namespacePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	uuidPattern      = regexp.MustCompile(`^gpu-[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
	// The state folder's path goes into a file that shells source, and into hook arguments.
	plainPath = regexp.MustCompile(`^(/[\w.+-]+)+$`)
)

// readConfig checks the flags, and reports all that is wrong with them at once.
func readConfig(cmd *invocation) (*config.Config, error) {
	c := &config.Config{
		Version:            config.Version(version),
		Flags:              nodeFlags(cmd),
		RuntimeHandlers:    cmd.Words("runtime-handlers"),
		ValidatorFiles:     cmd.Bool("validator-files"),
		DevicePlugin:       cmd.Bool("device-plugin"),
		ExpectDevicePlugin: cmd.Bool("expect-device-plugin"),
		DRA:                cmd.Bool("dra"),
	}
	steps := []func(*invocation, *config.Config) error{
		readHostRoot, readStateDir, readHostPaths, readTrustedNamespaces, readExcludedGPUs, checkExcludedFunctions, readModules, readNVMLTimes, readLog,
	}
	if cmd.Name == "run" {
		steps = append(steps, readDevicePluginConfig, readRules, readGPUMetrics, readMissedContainers, readListen, readIgnoredSettings)
	}
	if preparesNode(cmd) || cmd.String("copy-hook-to") != "" {
		steps = append(steps, readHookBinary)
	}
	var errs []error
	for _, step := range steps {
		errs = append(errs, step(cmd, c))
	}
	return c, errors.Join(errs...)
}

func readHostRoot(cmd *invocation, c *config.Config) error {
	given := cmd.String("host-root")
	c.HostRoot, _ = filepath.Abs(given)
	info, err := os.Stat(c.HostRoot)
	isFolder := err == nil && info.IsDir()
	if given == "" || !isFolder {
		return fmt.Errorf("--host-root %q is not a folder", given)
	}
	return nil
}

func readStateDir(cmd *invocation, c *config.Config) error {
	given := cmd.String("state-dir")
	c.StateDir = path.Clean(given)
	if !plainPath.MatchString(c.StateDir) {
		return fmt.Errorf("--state-dir %q must be an absolute path below /, of letters, digits and . _ + -", given)
	}
	return nil
}

// readHostPaths follows readHostRoot, because it looks for the kubelet's folder on the host.
func readHostPaths(cmd *invocation, c *config.Config) error {
	c.LibraryDirs = cmd.Words("library-dirs")
	c.ToolDirs = cmd.Words("tool-dirs")
	c.NRISocket = strings.TrimPrefix(cmd.String("nri-socket"), "unix://")
	c.CRISocket = strings.TrimPrefix(cmd.String("cri-socket"), "unix://")
	c.KubeletDir = cmd.String("kubelet-dir")
	if c.KubeletDir == kubelet.DefaultDir {
		c.KubeletDir = kubelet.FindDir(hostfs.Root(c.HostRoot))
	}
	var errs []error
	for _, hostPath := range slices.Concat(c.LibraryDirs, c.ToolDirs, []string{c.KubeletDir, c.NRISocket, c.CRISocket}) {
		if !path.IsAbs(hostPath) {
			errs = append(errs, fmt.Errorf("the host path %q must be absolute", hostPath))
		}
	}
	return errors.Join(errs...)
}

func readTrustedNamespaces(cmd *invocation, c *config.Config) error {
	var errs []error
	for _, given := range cmd.Words("trusted-namespaces") {
		namespace := strings.ToLower(given)
		if !namespacePattern.MatchString(namespace) {
			errs = append(errs, fmt.Errorf("--trusted-namespaces: %q is not a namespace's name; list each one, with commas between", given))
		}
		c.TrustedNamespaces = append(c.TrustedNamespaces, namespace)
	}
	return errors.Join(errs...)
}

func readExcludedGPUs(cmd *invocation, c *config.Config) error {
	var errs []error
	for _, name := range slices.DeleteFunc(cmd.Words("exclude-gpus"), isNone) {
		id := cmp.Or(names.BusID(name), uuidPattern.FindString(strings.ToLower(name)))
		if id == "" {
			errs = append(errs, fmt.Errorf("--exclude-gpus: %q is not a GPU's whole UUID or a PCI address such as 0000:3b:00.0; `nri-gpu doctor` lists both. An index will not do, because it can change", name))
		}
		c.ExcludedGPUs = append(c.ExcludedGPUs, id)
	}
	slices.Sort(c.ExcludedGPUs)
	c.ExcludedGPUs = slices.Compact(c.ExcludedGPUs)
	c.Rules.Rules = rules.Exclusions(c.ExcludedGPUs)
	return errors.Join(errs...)
}

func isNone(word string) bool { return strings.EqualFold(word, "none") }

func readModules(cmd *invocation, c *config.Config) error {
	wanted := slices.DeleteFunc(cmd.Words("modules"), isNone)
	parameters := kernel.JoinLists(cmd.List("module-parameters"))
	modules, err := kernel.Parse(wanted, parameters)
	if err != nil {
		return fmt.Errorf("--modules and --module-parameters: %w", err)
	}
	c.Modules = modules
	c.ParametersWithoutModules = len(wanted) == 0 && len(parameters) > 0
	return nil
}

func readNVMLTimes(cmd *invocation, c *config.Config) error {
	c.NVMLTimeout = cmd.Duration("nvml-timeout")
	c.NVMLInterval = cmd.Duration("nvml-interval")
	if c.NVMLTimeout <= 0 || c.NVMLInterval <= 0 {
		return errors.New("--nvml-timeout and --nvml-interval must be above zero")
	}
	return nil
}

func readLog(cmd *invocation, c *config.Config) error {
	var errs []error
	c.Log = logrus.New()
	switch format := cmd.String("output"); strings.ToLower(format) {
	case "text":
		c.Log.Formatter = &logrus.TextFormatter{DisableColors: true}
	case "json":
		c.Log.Formatter = &logrus.JSONFormatter{}
	default:
		errs = append(errs, fmt.Errorf("--output must be text or json, not %q", format))
	}
	level, err := logrus.ParseLevel(cmd.String("log-level"))
	if err != nil {
		errs = append(errs, fmt.Errorf("--log-level must be debug, info, warning or error, not %q", cmd.String("log-level")))
	}
	c.Log.Level = level
	return errors.Join(errs...)
}

func wantsJSON(cmd *invocation) bool { return strings.EqualFold(cmd.String("output"), "json") }

func readDevicePluginConfig(cmd *invocation, c *config.Config) error {
	c.DevicePluginConfig = cmd.String("device-plugin-config")
	if c.DevicePluginConfig != "" && !c.DevicePlugin {
		return errors.New("--device-plugin-config needs --device-plugin")
	}
	return nil
}

func readMissedContainers(cmd *invocation, c *config.Config) error {
	given := cmd.String("missed-containers")
	c.RestartMissed = strings.EqualFold(given, "restart")
	if !c.RestartMissed && !strings.EqualFold(given, "report") {
		return fmt.Errorf("--missed-containers must be report or restart, not %q", given)
	}
	return nil
}

func readListen(cmd *invocation, c *config.Config) error {
	c.Listen = cmd.String("listen")
	if c.Listen == "" {
		return nil
	}
	isOnlyAPort := strings.Trim(c.Listen, "0123456789") == ""
	if isOnlyAPort {
		c.Listen = ":" + c.Listen
	}
	_, port, _ := net.SplitHostPort(c.Listen)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("--listen must be [HOST]:PORT, not %q", c.Listen)
	}
	return nil
}

func readGPUMetrics(cmd *invocation, c *config.Config) error {
	c.GPUMetrics = cmd.Bool("gpu-metrics")
	if c.GPUMetrics && cmd.String("listen") == "" {
		return errors.New("--gpu-metrics needs --listen, such as --listen :9834")
	}
	return nil
}

func readHookBinary(cmd *invocation, c *config.Config) error {
	hook, err := findHook(cmd.String("hook-binary"))
	if err != nil {
		return fmt.Errorf("keep nri-gpu-hook beside nri-gpu, or name it with --hook-binary: %w", err)
	}
	c.HookBinary = hook
	return nil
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
