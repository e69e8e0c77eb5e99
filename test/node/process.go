package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// Process is a program that runs on the node.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

func (n *Node) start(mounts *os.File, cmd *exec.Cmd) *Process {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		p.log = n.Dir.Path(fmt.Sprintf("logs/%04d-%s", n.next(), filepath.Base(cmd.Path)))
		log := tools.Must(os.Create(p.log))
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	}
	cmd.Env = append([]string{"PATH=/bin:/usr/bin:/sbin:/usr/sbin", "HOME=" + string(n.Dir)}, cmd.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	tools.Check(n.space.inside(mounts, cmd.Start))
	n.space.cgroups.enter(cmd.Process.Pid, "init")
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	return p
}

// Spawn starts a program beside the host. Its output goes to its log.
func (n *Node) Spawn(cmd *exec.Cmd) *Process { return n.start(n.space.beside, cmd) }

// Result is what a program printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Err is nil if the program succeeded.
func (r Result) Err() error {
	if r.Status == 0 {
		return nil
	}
	return fmt.Errorf("exit status %d: %s%s", r.Status, r.Stdout, r.Stderr)
}

// Exec runs a program beside the host, to its end.
func (n *Node) Exec(cmd *exec.Cmd) Result {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	status := n.Spawn(cmd).Wait()
	return Result{stdout.String(), stderr.String(), status}
}

// Pid returns the process's ID on the machine.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log returns all that the process has printed.
func (p *Process) Log() string { return string(tools.Must(os.ReadFile(p.log))) }

// Wait returns the exit status.
func (p *Process) Wait() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Stop sends a signal, and returns the exit status.
func (p *Process) Stop(signal syscall.Signal) int {
	p.Signal(signal)
	return p.Wait()
}

// Signal signals a process by its ID on the node, which no process outside the node has.
func (n *Node) Signal(pid int, signal syscall.Signal) {
	n.Exec(exec.Command("/bin/sh", "-c", fmt.Sprintf("kill -%d %d", signal, pid)))
}

// Trusted is the namespace that the node's plugins trust.
const Trusted = "gpu-system"

// Command returns an nri-gpu command for this node.
func (n *Node) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(n.Program, args...)
	cmd.Env = []string{"NRI_GPU_HOST_ROOT=" + n.Root, "NRI_GPU_TRUSTED_NAMESPACES=" + Trusted}
	return cmd
}

// Plugin is a running `nri-gpu run`.
type Plugin struct {
	*Process
	client  *http.Client
	address string
}

// SpawnPlugin starts `nri-gpu run`, and does not wait for it.
func (n *Node) SpawnPlugin(flags ...string) *Plugin { return n.SpawnPluginTo(nil, flags...) }

// SpawnPluginTo is SpawnPlugin with the output in a file of the caller's.
func (n *Node) SpawnPluginTo(output *os.File, flags ...string) *Plugin {
	address := "127.0.0.1:" + strconv.Itoa(10000+n.next())
	space := n.space
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = space.inside(space.beside, func() error {
			conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	cmd := n.Command(append([]string{"run", "--listen", address}, flags...)...)
	if output != nil {
		cmd.Stdout, cmd.Stderr = output, output
	}
	return &Plugin{
		n.Spawn(cmd),
		&http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: 5 * time.Second}, address,
	}
}

// StartPlugin starts `nri-gpu run`, and waits until it is ready.
func (n *Node) StartPlugin(flags ...string) *Plugin {
	p := n.SpawnPlugin(flags...)
	tools.Check(Await(time.Minute, p.Ready))
	return p
}

// Get asks the plugin's HTTP server. Any status but 200 is an error.
func (p *Plugin) Get(path string) (string, error) {
	response, err := p.client.Get("http://" + p.address + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// Ready asks /readyz.
func (p *Plugin) Ready() error {
	_, err := p.Get("/readyz")
	return err
}

// Metric returns one series, named with its labels, or -1 if there is none.
func (p *Plugin) Metric(series string) float64 {
	body, _ := p.Get("/metrics")
	for line := range strings.Lines(body) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), series+" "); ok {
			return tools.Must(strconv.ParseFloat(value, 64))
		}
	}
	return -1
}
