// Package hook prepares a container's root for the driver that is mounted in it.
//
// It runs as root on files that the image's author controls. It resolves every
// path inside the container's root, writes into no volume, runs nothing from
// the image, takes nothing from its environment, and bounds what it reads.
package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// config is the part of the OCI spec that the hook needs.
type config struct {
	Root struct {
		Path string `json:"path"`
	} `json:"root"`
	Mounts []struct {
		Source string `json:"source"`
	} `json:"mounts"`
	Process struct {
		Env []string `json:"env"`
	} `json:"process"`
	Linux struct {
		Devices []struct {
			Path     string `json:"path"`
			FileMode uint32 `json:"fileMode"`
		} `json:"devices"`
		UIDMappings []struct{} `json:"uidMappings"`
	} `json:"linux"`
}

// readConfig reads the runtime's state, and then the spec that it points to.
func readConfig(state io.Reader) (*config, error) {
	var s struct {
		Bundle string `json:"bundle"`
	}
	if err := json.NewDecoder(state).Decode(&s); err != nil || s.Bundle == "" {
		return nil, errors.Join(errors.New("standard input holds no container state: only a container runtime can run this hook"), err)
	}
	return readBundle(s.Bundle)
}

func readBundle(bundle string) (*config, error) {
	data, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err != nil {
		return nil, err
	}
	c := &config{}
	if err := json.Unmarshal(data, c); err != nil {
		return nil, fmt.Errorf("read the container's spec: %w", err)
	}
	if c.Root.Path == "" {
		return nil, errors.New("the container's spec has no root")
	}
	if !filepath.IsAbs(c.Root.Path) {
		c.Root.Path = filepath.Join(bundle, c.Root.Path)
	}
	return c, nil
}

// container is the one that the hook runs for.
type container struct {
	*config
	root *rootFS
	// tmpfs holds what within has found for /dev and /run.
	tmpfs map[string]*rootFS
}

// getenv returns a variable of the container, which is a pod's text.
func (c *config) getenv(name string) string {
	for _, variable := range slices.Backward(c.Process.Env) {
		if key, value, _ := strings.Cut(variable, "="); key == name {
			return value
		}
	}
	return ""
}

// paths returns the first absolute paths of a variable that is a list.
func (c *config) paths(variable string) (paths []string) {
	const most = 32
	for entry := range strings.SplitSeq(c.getenv(variable), ":") {
		if path.IsAbs(entry) && len(paths) < most && !slices.Contains(paths, path.Clean(entry)) {
			paths = append(paths, path.Clean(entry))
		}
	}
	return paths
}

func openContainer(state io.Reader) (*container, error) {
	c, err := readConfig(state)
	if err != nil {
		return nil, err
	}
	root, err := openRoot(c.Root.Path)
	if err == nil {
		root, err = root.writable()
	}
	return &container{c, root, map[string]*rootFS{}}, err
}

// openFromWorkingDir is openContainer without the state, which runc can take
// 10 ms to write. runc starts the hook in the container's root, but no standard
// promises that. The driver's mount is the proof, because it exists only in the
// mount namespace of its own container.
func openFromWorkingDir(args contract.Inject) *container {
	root, err := openRoot(".")
	if err != nil || !root.leadsTo(args.Mount, args.Root) {
		return nil
	}
	c, err := readBundle("..")
	if err != nil || !root.leadsTo("/", c.Root.Path) {
		return nil
	}
	if root, err = root.writable(); err != nil {
		return nil
	}
	return &container{c, root, map[string]*rootFS{}}
}

// within returns the file system that may be changed for a path, and the path in that.
// Besides the root, that is the container's own /dev or /run.
func (c *container) within(name string) (*rootFS, string, error) {
	for _, dir := range []string{"/dev", "/run"} {
		if rest, ok := strings.CutPrefix(name, dir+"/"); ok {
			if own := c.tmpfs[dir]; own != nil {
				return own, "/" + rest, nil
			}
			if _, err := c.root.dir(dir); errors.Is(err, errVolume) {
				c.tmpfs[dir], err = c.ownTmpfs(dir)
				return c.tmpfs[dir], "/" + rest, err
			}
		}
	}
	return c.root, name, nil
}

// link is symlink for a path that may be in /dev or /run.
func (c *container) link(target, name string) error {
	own, name, err := c.within(name)
	if err != nil {
		return err
	}
	return own.symlink(target, name)
}

// ownTmpfs returns a folder if it is a tmpfs that the runtime made for this
// container. Only then does no mount's source share its device number.
func (c *container) ownTmpfs(dir string) (*rootFS, error) {
	handle, err := c.root.resolve(dir + "/")
	if err != nil {
		return nil, err
	}
	var dev, source unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd(handle), &dev), unix.Fstatfs(fd(handle), &system)); err != nil {
		return nil, err
	}
	if system.Type != unix.TMPFS_MAGIC {
		return nil, fmt.Errorf("%s: %w", dir, errVolume)
	}
	for _, mount := range c.Mounts {
		if path.IsAbs(mount.Source) && unix.Stat(mount.Source, &source) == nil && source.Dev == dev.Dev {
			return nil, fmt.Errorf("%s: %w", dir, errVolume)
		}
	}
	return newRootFS(handle)
}

func openRoot(dir string) (*rootFS, error) {
	unix.Umask(0o022)
	handle, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the container's root %s: %w", dir, err)
	}
	return newRootFS(os.NewFile(uintptr(handle), "/"))
}
