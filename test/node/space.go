package node

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// space is a node's namespaces.
type space struct {
	holder  *exec.Cmd
	input   io.Closer
	cgroups *cgroups
	// beside and host are the two mount namespaces: the machine's files with the host's tree among them, and that tree alone.
	beside, host *os.File
	others       []*os.File
}

func newSpace(n *Node) *space {
	s := &space{holder: exec.Command(helper(), "hold", "/proc", n.Dir.Path("proc")), cgroups: newCgroups(filepath.Base(string(n.Dir)))}
	n.space = s
	s.holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC, Setsid: true,
	}
	s.holder.Stderr = os.Stderr
	input, output := tools.Must(s.holder.StdinPipe()), tools.Must(s.holder.StdoutPipe())
	s.input = input
	tools.Check(s.holder.Start())
	pid := s.holder.Process.Pid
	s.cgroups.enter(pid, "")
	tools.Must(input.Write([]byte{0}))
	tools.Must(output.Read([]byte{0}))
	s.cgroups.settle(pid)
	for _, name := range []string{"pid", "net", "uts", "ipc", "cgroup"} {
		s.others = append(s.others, tools.Must(os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, name))))
	}
	s.beside = tools.Must(os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid)))
	machineProc := tools.Must(os.Open("/proc"))
	defer machineProc.Close()
	tools.Check(s.inside(s.beside, func() error {
		s.mountHost(n)
		tools.Check(unix.Unshare(unix.CLONE_NEWNS))
		s.host = os.NewFile(uintptr(tools.Must(unix.Openat(int(machineProc.Fd()), "thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0))), "mnt")
		pivot(n.Root)
		return nil
	}))
	return s
}

// inside runs a function on a thread that has joined the node, and that ends with the function.
func (s *space) inside(mounts *os.File, do func() error) error {
	done := make(chan error)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("%v", cause)
			}
		}()
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end, and would keep the namespaces. Hold it, and use another.
			defer runtime.UnlockOSThread()
			done <- s.inside(mounts, do)
			return
		}
		tools.Check(unix.Unshare(unix.CLONE_FS))
		for _, namespace := range append([]*os.File{mounts}, s.others...) {
			tools.Check(unix.Setns(int(namespace.Fd()), 0))
		}
		done <- do()
	}()
	return <-done
}

func mount(source, target, kind string, flags uintptr, data string) {
	if err := unix.Mount(source, target, kind, flags, data); err != nil {
		panic(fmt.Errorf("mount %s on %s: %w", source, target, err))
	}
}

func bind(source, target string) { mount(source, target, "", unix.MS_BIND|unix.MS_REC, "") }

func (s *space) mountHost(n *Node) {
	host := tools.Tree(n.Root)
	// A mount of its own keeps it writable under shieldMachine.
	bind("/tmp", "/tmp")
	bind(n.Root, n.Root)
	bind(host.Path("var"), host.Path("var"))
	mount("", host.Path("var"), "", unix.MS_BIND|unix.MS_REMOUNT, "")
	bind(host.Path("etc/kubernetes"), host.Path("etc/kubernetes"))
	mount("tmpfs", host.Path("run"), "tmpfs", unix.MS_NOEXEC|unix.MS_NOSUID, "mode=755")
	mount("tmpfs", host.Path("tmp"), "tmpfs", unix.MS_NOEXEC|unix.MS_NOSUID, "")
	mount("tmpfs", host.Path("dev"), "tmpfs", 0, "mode=755")
	host.Dir("dev/pts", "dev/shm")
	mount("devpts", host.Path("dev/pts"), "devpts", 0, "ptmxmode=666")
	mount("tmpfs", host.Path("dev/shm"), "tmpfs", 0, "")
	for name, minor := range map[string]int{"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9} {
		simgpu.Mknod(host, "dev/"+name, 1, minor)
	}
	simgpu.Mknod(host, "dev/tty", 5, 0)

	tools.Check(unix.Unmount("/sys", unix.MNT_DETACH))
	mount("sysfs", "/sys", "sysfs", 0, "")
	// A user namespace may mount proc and sysfs only if there is a mount of each that nothing covers.
	bind("/sys", host.Path(".sys"))
	bind(n.Dir.Path("proc"), host.Path(".proc"))
	s.cgroups.mount("/sys/fs/cgroup")
	bind("/sys", host.Path("sys"))
	bind(n.Dir.Path("proc"), host.Path("proc"))
	for _, name := range []string{"proc/driver", "proc/devices", "sys/bus", "sys/module"} {
		if !n.RealGPU {
			bind(n.kernel().Path(name), host.Path(name))
		}
	}
	if n.Machine.Product != "" {
		bind(n.kernel().Path("sys/class"), host.Path("sys/class"))
	}
	n.Dir.Write("boot_id", rand.Text()+"\n")
	bind(n.Dir.Path("boot_id"), host.Path(bootID))
	for _, name := range []string{"run", "var", "dev"} {
		mount("", host.Path(name), "", unix.MS_SHARED, "")
	}
	if n.Kubelet {
		shieldMachine(n)
		// Like Talos's kubelet, ours shares only these with the host.
		for _, name := range []string{"/run", "/var/lib", "/var/log", "/etc/kubernetes"} {
			tools.Tree("/").Dir(name)
			bind(host.Path(name), name)
		}
		bind(n.Dir.Path("boot_id"), bootID)
		// It would set these for the whole machine.
		for name, value := range map[string]string{
			"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
			"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
		} {
			n.Dir.Write("sysctl/"+name, value+"\n")
			bind(n.Dir.Path("sysctl/"+name), "/proc/sys/"+name)
		}
	}
}

const bootID = "/proc/sys/kernel/random/boot_id"

// shieldMachine keeps the kubelet, which makes any folder that a pod names, from writing to the real machine.
func shieldMachine(n *Node) {
	scratch := tools.Tree(n.Dir.Path("scratch"))
	scratch.Dir("")
	mount("tmpfs", string(scratch), "tmpfs", 0, "")
	for _, dir := range []string{"/etc", "/opt", "/usr"} {
		scratch.Dir(dir+"/upper", dir+"/work")
		mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%[2]s/upper,workdir=%[2]s/work", dir, scratch.Path(dir)))
	}
	mount("tmpfs", "/var", "tmpfs", 0, "mode=755")
	tools.Tree("/var").Link("run", "/run")
	mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func pivot(root string) {
	old := tools.Must(unix.Open("/", unix.O_DIRECTORY|unix.O_CLOEXEC, 0))
	defer unix.Close(old)
	tools.Check(unix.Chdir(root))
	tools.Check(unix.PivotRoot(".", "."))
	tools.Check(unix.Fchdir(old))
	mount("", ".", "", unix.MS_SLAVE|unix.MS_REC, "")
	tools.Check(unix.Unmount(".", unix.MNT_DETACH))
	tools.Check(unix.Chdir("/"))
	mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	mount("", "/", "", unix.MS_SHARED|unix.MS_REC, "")
}

// Mount mounts a tmpfs in the host, for tests of a state folder that is small, read-only or noexec.
func (n *Node) Mount(hostPath string, flags uintptr, options string) {
	n.Host.Dir(hostPath)
	tools.Check(n.space.inside(n.space.beside, func() error { return unix.Mount("tmpfs", n.Root+hostPath, "tmpfs", flags, "mode=755,"+options) }))
}

// Unmount undoes Mount.
func (n *Node) Unmount(hostPath string) {
	tools.Check(n.space.inside(n.space.beside, func() error { return unix.Unmount(n.Root+hostPath, 0) }))
}

// Resize changes the size of a tmpfs of the host.
func (n *Node) Resize(hostPath, size string) {
	tools.Check(n.space.inside(n.space.beside, func() error { return unix.Mount("", n.Root+hostPath, "", unix.MS_REMOUNT|unix.MS_NOEXEC, "size="+size) }))
}

func (s *space) close() {
	if s.holder.Process != nil {
		_ = s.input.Close()
		_ = s.holder.Wait()
	}
	for _, namespace := range append(s.others, s.beside, s.host) {
		_ = namespace.Close()
	}
	s.cgroups.remove()
}
