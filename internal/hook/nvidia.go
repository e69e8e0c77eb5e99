package hook

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

const confDir = "/etc/ld.so.conf.d"

// flags holds the values of a command line by name, without the dashes.
type flags map[string][]string

func (f flags) last(name string) string {
	if len(f[name]) == 0 {
		return ""
	}
	return f[name][len(f[name])-1]
}

// nvidiasHooks holds the commands of nvidia-cdi-hook. They keep to the rules of our own, which NVIDIA's code does not:
// it writes into volumes. Its packages would also add to the start of every container.
var nvidiasHooks = map[string]func(c *container, f flags, warn func(error)) error{
	"create-symlinks":                  (*container).createSymlinks,
	"update-ldcache":                   (*container).updateLDCache,
	"enable-cuda-compat":               (*container).enableCompat,
	"chmod":                            (*container).chmod,
	"disable-device-node-modification": func(c *container, _ flags, _ func(error)) error { return c.freezeDeviceNodes() },
	"update-application-profile": func(c *container, _ flags, _ func(error)) error {
		return restrictGraphics(c.root, gpuMinors(c.root))
	},
}

const memoryLimitsHook = "apply-cuda-memory-limits"

// NVIDIAsCommands returns the names that RunNVIDIAs knows.
func NVIDIAsCommands() []string {
	return append(slices.Sorted(maps.Keys(nvidiasHooks)), memoryLimitsHook)
}

// RunNVIDIAs answers the arguments that one of NVIDIA's specs gives to nvidia-cdi-hook, or to nvidia-ctk.
func RunNVIDIAs(args []string, state io.Reader, warn func(error)) error {
	name, values := parseNVIDIAs(args)
	if name == memoryLimitsHook {
		// It runs on the host's side. Applying a limit takes NVML, which a static program cannot load.
		c, err := readConfig(state)
		if err != nil {
			return err
		}
		return c.refuseMemoryLimits()
	}
	run := nvidiasHooks[name]
	if run == nil {
		warn(fmt.Errorf("the hook %q is not known, and was skipped; upgrade nri-gpu if the container lacks something", name))
		// crun before 1.17 fails a hook that has not read its input.
		_, _ = io.Copy(io.Discard, state)
		return nil
	}
	c, err := openContainer(state)
	if err != nil {
		return err
	}
	if err = run(c, values, warn); errors.Is(err, errVolume) {
		warn(err)
		return nil
	}
	return err
}

// parseNVIDIAs takes any flag, with "=" or a space before its value, so that a new one fails no container.
func parseNVIDIAs(args []string) (command string, values flags) {
	values = flags{}
	var flag string
	for _, arg := range args {
		switch name, isFlag := strings.CutPrefix(arg, "-"); {
		case isFlag:
			var value string
			var whole bool
			if flag, value, whole = strings.Cut(strings.TrimPrefix(name, "-"), "="); whole {
				values[flag] = append(values[flag], value)
			}
		case command != "":
			values[flag] = append(values[flag], arg)
		case arg != "hook":
			command = arg
		}
	}
	return command, values
}

func (c *container) createSymlinks(f flags, warn func(error)) error {
	for _, pair := range f["link"] {
		target, link, ok := strings.Cut(pair, "::")
		if !ok {
			return fmt.Errorf("--link %q is not TARGET::LINK", pair)
		}
		if err := c.link(target, path.Join("/", link)); errors.Is(err, errVolume) {
			warn(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// enableCompat leaves the folder's name for update-ldcache.
func (c *container) enableCompat(f flags, _ func(error)) error {
	dir, version := path.Join("/", cmp.Or(f.last("cuda-compat-container-root"), compatDir)), f.last("host-driver-version")
	if version == "" || !compatSuits(c.root, dir, version) {
		return nil
	}
	return c.root.write(confDir+"/00-compat-nri-gpu.conf", []byte(dir+"\n"))
}

// chmod opens up the folders of device nodes, which old versions of crun made closed.
func (c *container) chmod(f flags, _ func(error)) error {
	mode, err := strconv.ParseUint(f.last("mode"), 8, 9)
	if err != nil {
		return fmt.Errorf("--mode: %w", err)
	}
	for _, name := range f["path"] {
		own, name, err := c.within(path.Join("/", name))
		if err == nil {
			err = own.chmod(name, uint32(mode))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// updateLDCache makes the libraries that a spec has mounted in some folders loadable, without ldconfig.
func (c *container) updateLDCache(f flags, warn func(error)) error {
	root := c.root
	search := searchPath{libraries: map[string]string{}}
	for _, folder := range slices.Backward(f["folder"]) {
		search.prepend(root, path.Join("/", folder), true)
	}
	// enable-cuda-compat has run before us, and names its folder in such a file.
	for _, name := range root.list(confDir, maxCompatNames) {
		if ok, _ := path.Match("00-compat-*.conf", name); ok {
			conf, _ := root.read(path.Join(confDir, name), 4096)
			if dir, _, _ := strings.Cut(string(conf), "\n"); dir != "" {
				search.prepend(root, path.Join("/", dir), false)
				break
			}
		}
	}
	// ldconfig makes these links, and musl needs them.
	var errs []error
	for name, target := range search.libraries {
		if link := path.Join(path.Dir(target), name); link != target {
			errs = append(errs, root.symlink(path.Base(target), link))
		}
	}
	if err := search.updateCache(root); err != nil {
		dir := imageLibraryDir(root)
		for name, target := range search.libraries {
			if !root.same(dir+"/"+name, target) {
				errs = append(errs, root.symlink(target, dir+"/"+name))
			}
		}
		if libcuda := search.libraries["libcuda.so.1"]; libcuda != "" && !root.same(dir+"/libcuda.so.1", libcuda) {
			return unfindable(dir, err)
		}
		errs = append(errs, err)
	}
	if err := errors.Join(append(errs, search.configure(root))...); err != nil {
		warn(err)
	}
	return nil
}
