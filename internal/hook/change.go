package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// dir returns a folder that may be written to, and makes it if need be.
func (r *rootFS) dir(name string) (*os.File, error) {
	if dir, known := r.dirs.Load(name); known {
		return dir.(*os.File), nil
	}
	dir, err := r.resolve(name + "/")
	if errors.Is(err, fs.ErrNotExist) && name != path.Dir(name) {
		var parent *os.File
		if parent, err = r.dir(path.Dir(name)); err != nil {
			return nil, err
		}
		if err := unix.Mkdirat(fd(parent), path.Base(name), 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
			return nil, fmt.Errorf("make %s: %w", name, err)
		}
		dir, err = r.resolve(name + "/")
	}
	if err != nil {
		return nil, err
	}
	if !r.owns(dir) {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, errVolume), dir.Close())
	}
	r.dirs.Store(name, dir)
	return dir, nil
}

// symlink makes a link, in place of any file of that name.
func (r *rootFS) symlink(target, name string) error {
	dir, err := r.dir(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	err = unix.Symlinkat(target, fd(dir), base)
	if errors.Is(err, unix.EEXIST) {
		if err = unix.Unlinkat(fd(dir), base, 0); err == nil {
			err = unix.Symlinkat(target, fd(dir), base)
		}
	}
	if err != nil {
		return fmt.Errorf("link %s: %w", name, err)
	}
	return nil
}

// linkAll is symlink for the names of each target. They share one inode, which costs twice as much as a further name for it.
// It returns one error of each folder.
func (r *rootFS) linkAll(names map[string][]string) error {
	failures := map[string]error{}
	for target, names := range names {
		var firstDir *os.File
		var first string
		for _, name := range names {
			dir, err := r.dir(path.Dir(name))
			if err == nil && (first == "" || unix.Linkat(fd(firstDir), first, fd(dir), path.Base(name), 0) != nil) {
				if err = r.symlink(target, name); err == nil {
					firstDir, first = dir, path.Base(name)
				}
			}
			if err != nil {
				failures[path.Dir(name)] = err
			}
		}
	}
	return errors.Join(slices.Collect(maps.Values(failures))...)
}

// rename gives a file another name in its folder.
func (r *rootFS) rename(name, base string) error {
	dir, err := r.dir(path.Dir(name))
	if err == nil {
		err = unix.Renameat2(fd(dir), path.Base(name), fd(dir), base, unix.RENAME_NOREPLACE)
	}
	if err != nil {
		return fmt.Errorf("rename %s: %w", name, err)
	}
	return nil
}

// write makes a new file, in place of any file or link of that name. It never writes through either.
func (r *rootFS) write(name string, data []byte) error {
	dir, err := r.dir(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	if err = create(dir, base, data); errors.Is(err, unix.EEXIST) {
		temp := ".nri-gpu-" + base
		_ = unix.Unlinkat(fd(dir), temp, 0)
		if err = create(dir, temp, data); err == nil {
			if err = unix.Renameat(fd(dir), temp, fd(dir), base); err != nil {
				_ = unix.Unlinkat(fd(dir), temp, 0)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// create makes a whole file or none.
func create(dir *os.File, base string, data []byte) error {
	handle, err := unix.Openat(fd(dir), base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(handle), base)
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = unix.Unlinkat(fd(dir), base, 0)
	}
	return err
}

// bind mounts a file over one of the container.
func (r *rootFS) bind(source, name string) error {
	target, err := r.live.resolve(name)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := unix.Mount(source, procPath(target), "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s: %w", name, err)
	}
	return nil
}

// makeReadOnly is for a mount that bind has made. In a user namespace, a remount must repeat the mount's other flags.
func (r *rootFS) makeReadOnly(name string) error {
	mounted, err := r.live.resolve(name)
	if err != nil {
		return err
	}
	defer mounted.Close()
	var system unix.Statfs_t
	if err = unix.Fstatfs(fd(mounted), &system); err == nil {
		kept := uintptr(system.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
		err = unix.Mount("", procPath(mounted), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|kept, "")
	}
	if err != nil {
		return fmt.Errorf("make %s read-only: %w", name, err)
	}
	return nil
}

// chmod changes the mode of a file or folder on the root's own mount.
func (r *rootFS) chmod(name string, mode uint32) error {
	handle, err := r.resolve(name)
	if err != nil {
		return err
	}
	defer handle.Close()
	if !r.owns(handle) {
		return fmt.Errorf("%s: %w", name, errVolume)
	}
	return unix.Chmod(procPath(handle), mode)
}
