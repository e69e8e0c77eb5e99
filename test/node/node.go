// Package node is a test node on which everything but the GPU is real.
//
// It runs in mount, PID, network, UTS, IPC and cgroup namespaces of its own,
// so ending its first process ends it all. containerd runs in a tree shaped
// like Talos: read-only, no shell, no glibc, /run noexec, /var/lib 0700. Other
// programs run beside that tree and see it under another root, as a pod would.
//
// Set-up that fails panics, with the cause.
package node

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

//go:embed c/helper.c
var helperSource string

// Options describes a node. The zero value has two GPUs on Talos 1.11 with the newest containerd.
type Options struct {
	// Containerd is "containerd" or "containerd-2.0".
	Containerd string
	// Layout names one of simgpu.Layouts.
	Layout  string
	Machine *simgpu.Machine
	Driver  *simgpu.Driver
	NoNRI   bool
	// Crun is OldCrun or NewCrun, for pods that name no handler. Otherwise they run under runc.
	Crun string
	// CDIConfig replaces the usual line of containerd's config that sets cdi_spec_dirs.
	CDIConfig string
	// ContainerdConfig is more lines for containerd's config.
	ContainerdConfig string
	// Kubelet prepares the node for a kubelet, which takes a runc with seccomp.
	Kubelet bool
	// RealGPU gives the node this machine's own GPUs and driver files, in place of Machine and Driver.
	RealGPU bool
}

// Node is a running test node.
type Node struct {
	Options
	// Dir holds all of the node's files.
	Dir tools.Tree
	// Host is the host's tree as the test sees it, writable. It changes with Reboot.
	Host tools.Tree
	// Root is that tree as the node's programs see it.
	Root string
	// Program is the nri-gpu that Command runs.
	Program string
	CRI     runtimeapi.RuntimeServiceClient

	space      *space
	containerd *Process
	conn       *grpc.ClientConn
	mu         sync.Mutex
	serial     int
}

// Check says why this machine cannot run a node.
func Check(opts Options) error {
	if os.Geteuid() != 0 {
		return errors.New("the test node needs root")
	}
	if err := checkGPU(); opts.RealGPU && err != nil {
		return err
	}
	for _, path := range []string{tools.Path(cmp.Or(opts.Containerd, "containerd"), "containerd"), tools.Path(opts.runc()), tools.Path(opts.Crun), tools.Repo("bin/nri-gpu")} {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%w; the make target for this test builds it", err)
		}
	}
	return nil
}

func (o Options) runc() string {
	if o.Kubelet {
		return "runc-seccomp/runc"
	}
	return "runc/runc"
}

// New starts a node for one test.
func New(t testing.TB, opts Options) *Node {
	t.Helper()
	if err := Check(opts); err != nil {
		tools.Skip(t, "%v", err)
	}
	n := Start(opts)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.LogTails())
		}
		n.Close()
	})
	return n
}

// Start starts a node. The caller must close it.
func Start(opts Options) *Node {
	opts.Containerd, opts.Layout = cmp.Or(opts.Containerd, "containerd"), cmp.Or(opts.Layout, "talos-1.11")
	if opts.RealGPU {
		opts.Machine, opts.Driver = &simgpu.Machine{}, machineDriver()
	}
	opts.Machine = cmp.Or(opts.Machine, new(simgpu.NewMachine(2)))
	if opts.Driver == nil {
		opts.Driver = simgpu.Simulated(cmp.Or(opts.Machine.Version, simgpu.Version))
	}
	// A socket's path may not be long.
	n := &Node{Options: opts, Dir: tools.Tree(tools.Must(os.MkdirTemp("/tmp", "nri-gpu-")))}
	n.Root, n.Program = n.Dir.Path("root"), tools.Repo("bin/nri-gpu")
	started := false
	defer func() {
		if !started {
			fmt.Fprintln(os.Stderr, n.LogTails())
			n.Close()
		}
	}()
	n.buildHost()
	n.boot()
	n.Import("pause", Image{Entrypoint: []string{"/pause"}, Fill: func(t tools.Tree) { t.Copy("/pause", helper()) }})
	n.Import(DefaultImage, Debian())
	started = true
	return n
}

func helper() string { return tools.Must(tools.Compile(helperSource, "-static")) }

func (n *Node) buildHost() {
	host := tools.Tree(n.Root)
	n.Dir.Dir("proc", "logs")
	host.Dir("run", "tmp", "dev", "proc", "sys", ".proc", ".sys", "usr/lib", "var/lib", "var/log/pods", "etc/cdi", "etc/kubernetes")
	tools.Check(os.Chmod(host.Path("var/lib"), 0o700))
	host.Link("var/run", "/run")
	host.Write("etc/hosts", "127.0.0.1 localhost\n")
	host.Write("etc/resolv.conf", "")
	host.Write("etc/extensions.yaml", "layers:\n  - metadata:\n      name: nvidia-container-toolkit-production\n")
	host.Copy("bin/helper", helper())
	for _, name := range []string{"containerd", "containerd-shim-runc-v2"} {
		host.Copy("bin/"+name, tools.Path(n.Containerd, name))
	}
	n.configureContainerd(host)
}

func (n *Node) boot() {
	n.Machine.Write(n.kernel())
	n.space = newSpace(n)
	n.Host = tools.Tree(fmt.Sprintf("/proc/%d/root%s", n.space.holder.Process.Pid, n.Root))
	n.Machine.WriteDev(n.Host)
	if runc := tools.Path(n.runc()); n.space.cgroups.lacksCPU() {
		n.Host.Copy("bin/runc.real", runc)
		n.Host.Copy("bin/runc", helper())
	} else {
		n.Host.Copy("bin/runc", runc)
	}
	if layout := simgpu.Layouts[n.Layout]; !n.Host.Has(layout.For(n.Driver.Version).Libraries) {
		layout.Install(n.Host, n.Driver)
	}
	n.StartContainerd()
	if n.Crun != "" {
		n.installCrun()
	}
}

// kernel holds the simulated parts of proc and sys.
func (n *Node) kernel() tools.Tree { return tools.Tree(n.Dir.Path("kernel")) }

// SetMachine changes the kernel's side of the driver.
func (n *Node) SetMachine(m simgpu.Machine) {
	n.Machine = &m
	m.Write(n.kernel())
	m.WriteDev(n.Host)
}

// LogKernel writes to the simulated kernel's log, once something reads it.
func (n *Node) LogKernel(lines string) {
	var log *os.File
	tools.Check(Await(time.Minute, func() (err error) {
		log, err = os.OpenFile(n.Host.Path(simgpu.KernelLog), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err
	}))
	defer log.Close()
	tools.Must(log.WriteString(lines))
}

// SetDriver replaces the driver's files and then the loaded module, as an upgrade does.
func (n *Node) SetDriver(d *simgpu.Driver) {
	m := *n.Machine
	m.Version = ""
	n.SetMachine(m)
	simgpu.Layouts[n.Layout].Uninstall(n.Host, n.Driver)
	simgpu.Layouts[n.Layout].Install(n.Host, d)
	n.Driver, m.Version = d, d.Version
	n.SetMachine(m)
}

// GPUState returns what programs have made of a simulated GPU.
func (n *Node) GPUState(gpu simgpu.GPU) simgpu.State { return gpu.State(n.kernel()) }

// LosePowerLimit puts a simulated GPU's power limit back to its default.
func (n *Node) LosePowerLimit(gpu simgpu.GPU) { gpu.LosePowerLimit(n.kernel()) }

// Reboot ends every process, empties /run and /dev, changes the boot ID, and starts containerd again.
// The GPUs lose the MIG devices and the power limits that programs gave them.
func (n *Node) Reboot() {
	n.halt()
	n.Machine.PowerCycle(n.kernel())
	n.boot()
}

func (n *Node) halt() {
	if n.conn != nil {
		_ = n.conn.Close()
	}
	if n.space != nil {
		n.space.close()
	}
	n.space, n.conn = nil, nil
}

// Close ends the node and removes its files. Its mounts have ended with its namespaces.
func (n *Node) Close() {
	n.halt()
	tools.Check(os.RemoveAll(string(n.Dir)))
}

// LogTails returns the end of each program's log.
func (n *Node) LogTails() string {
	var tails strings.Builder
	logs, _ := filepath.Glob(n.Dir.Path("logs/*"))
	for _, log := range logs[max(0, len(logs)-10):] {
		data, _ := os.ReadFile(log)
		fmt.Fprintf(&tails, "--- %s\n%s", filepath.Base(log), data[max(0, len(data)-2500):])
	}
	return tails.String()
}

func (n *Node) next() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.serial++
	return n.serial
}

// Await calls check until it succeeds, and returns its last error if that takes too long.
func Await(timeout time.Duration, check func() error) error {
	return await(timeout, time.Millisecond, 200*time.Millisecond, check)
}

// AwaitCostly is Await for a check that starts a program such as kubectl. Repeated at once, that would take the processor from what it waits for.
func AwaitCostly(timeout time.Duration, check func() error) error {
	return await(timeout, 200*time.Millisecond, time.Second, check)
}

func await(timeout, firstPause, longestPause time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("still after %s: %w", timeout, err)
		}
		time.Sleep(pause)
	}
}
