package hook

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

const (
	profilePath    = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"
	paramsPath     = "/proc/driver/nvidia/params"
	paramsCopyPath = "/etc/nvidia/nri-gpu-params"
)

// gpuMinors returns the minors of the GPUs whose nodes the container has.
func gpuMinors(root *rootFS) []int {
	var minors []int
	for _, name := range root.list("/dev", maxFolderNames) {
		if number, ok := strings.CutPrefix(name, "nvidia"); ok {
			if minor, err := strconv.ParseUint(number, 10, 8); err == nil {
				minors = append(minors, int(minor))
			}
		}
	}
	return minors
}

// restrictGraphics tells EGL and Vulkan which GPUs to list. They would otherwise show those that cannot be opened too.
func restrictGraphics(root *rootFS, minors []int) error {
	var mask uint64
	for _, minor := range minors {
		mask |= 1 << minor
	}
	if mask == 0 {
		return nil
	}
	const profile = `{"profiles":[{"name":"_container_","settings":["EGLVisibleDGPUDevices",0x%x]}],"rules":[{"pattern":[],"profile":"_container_"}]}`
	return root.write(profilePath, fmt.Appendf(nil, profile, mask))
}

// freezeDeviceNodes shows the container a params file that tells the libraries not to make device nodes.
func (c *container) freezeDeviceNodes() error {
	if keep, _ := strconv.ParseBool(c.getenv(contract.KeepProcVariable)); keep {
		return nil
	}
	params, err := os.ReadFile(paramsPath)
	frozen := bytes.Replace(params, []byte("ModifyDeviceFiles: 1"), []byte("ModifyDeviceFiles: 0"), 1)
	if errors.Is(err, fs.ErrNotExist) || bytes.Equal(params, frozen) {
		return nil
	}
	if err := c.root.write(paramsCopyPath, frozen); err != nil {
		return err
	}
	source, err := c.root.live.resolve(paramsCopyPath)
	if err != nil {
		return err
	}
	defer source.Close()
	// The runtime lets neither a link nor a volume stand in for /proc, so this is the container's own.
	if err := c.root.bind(procPath(source), paramsPath); err != nil {
		return err
	}
	return c.root.makeReadOnly(paramsPath)
}

// openNodes gives the nodes of a user namespace the mode that the spec asks for. crun makes them under its umask, which shuts out all but root.
// It cannot change a node of the host's, whose owner that namespace does not have.
func (c *container) openNodes() {
	const open = 0o666
	for _, device := range c.Linux.Devices {
		if len(c.Linux.UIDMappings) == 0 || device.FileMode&0o777 != open {
			continue
		}
		// Each node is a mount of its own, so its folder tells whether it is in a volume.
		own, name, err := c.within(device.Path)
		if err == nil {
			_, err = own.dir(path.Dir(name))
		}
		if err != nil {
			continue
		}
		if node, err := c.root.live.resolve(device.Path); err == nil {
			var stat unix.Stat_t
			if unix.Fstat(fd(node), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Mode&open != open {
				_ = unix.Chmod(procPath(node), open)
			}
			_ = node.Close()
		}
	}
}

// linkDevices makes those TARGET::LINK links in /dev whose target the container has.
func (c *container) linkDevices(links []string) error {
	for _, pair := range links {
		target, link, _ := strings.Cut(pair, "::")
		node := target
		if !path.IsAbs(node) {
			node = path.Join(path.Dir(link), target)
		}
		if strings.HasPrefix(link, "/dev/") && c.root.exists(node) {
			if err := c.link(target, link); err != nil {
				return err
			}
		}
	}
	return nil
}

// mountSockets gives the container the daemon sockets that the host has now.
func (c *container) mountSockets() error {
	var errs []error
	for _, socket := range contract.Sockets {
		if _, err := os.Stat(socket); err != nil || c.root.exists(socket) {
			continue
		}
		own, name, err := c.within(socket)
		if err == nil {
			err = own.write(name, nil)
		}
		if err == nil {
			err = c.root.bind(socket, socket)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
