package probe

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

// EnterHost gives the calling goroutine, and the programs that it starts, the host's view of the driver.
// The goroutine keeps its thread for good, so it should do nothing else.
func EnterHost(host hostfs.Root) error {
	if host == "/" {
		return nil
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace, which takes root in a privileged container: %w", err)
	}
	if err := FollowMounts(); err != nil {
		return err
	}
	return adoptHostWithDaemons(host)
}

// adoptHostWithDaemons is for a process that may change a GPU.
func adoptHostWithDaemons(host hostfs.Root) error {
	if err := adoptHost(host, false); err != nil {
		return err
	}
	// NVML looks for the sockets of nvidia-persistenced and the fabric manager there.
	run, err := host.Local("/run")
	if err == nil {
		err = unix.Mount(run, "/var/run", "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("mount the host's /run: %w", err)
	}
	return nil
}

// FollowMounts keeps what a new mount namespace mounts from the host, and lets it lose what the host unmounts.
// A private copy would keep each volume of the node busy for as long as its process runs.
func FollowMounts() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("keep our mounts from the host: %w", err)
	}
	return nil
}
