// Package probe runs NVML and nvcdi in a child process.
//
// NVML can hang, can end its process, and cannot be swapped for another version
// once loaded. It also ignores any host root, so the child gets a mount
// namespace in which the host's dev, proc and sys are its own.
package probe

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// Command is the hidden command under which this program is the child.
const Command = "probe"

// ErrUnresponsive means that the driver did not answer in time.
var ErrUnresponsive = errors.New("the driver did not answer")

// Request is the child's input.
type Request struct {
	HostRoot string
	// Library is the local path of libnvidia-ml.
	Library string
	Cards   []discovery.Card
	// FabricOnDemand makes it no fault that a GPU has not joined its fabric.
	FabricOnDemand bool
	// Links asks how the GPUs are connected.
	Links bool
	// Spec asks for a CDI spec too. Without it or a Change, the child cannot write to the host's /dev.
	Spec *cdi.Options
	// Rules, unless it is nil, asks what each GPU says to its rules. That changes nothing.
	Rules *rules.Set
	// Change, unless it is nil, is made in place of all those questions.
	Change *Change
}

// Links holds, for two GPUs' UUIDs, the kinds of link between them, as go-gpuallocator numbers them. A higher one is faster.
type Links map[string]map[string][]uint

// Result is the child's output.
type Result struct {
	GPUs  []discovery.GPU
	Spec  *specs.Spec
	Links Links
	// Checks is by UUID. PowerChanges holds the changes that would give the GPUs their rules' power limits.
	Checks       map[string]rules.Check
	PowerChanges []Change
	// MIGFailure says why a Change of MIG devices has failed.
	MIGFailure *rules.Failure
	Error      string
}

// Runner asks the driver one question at a time. It is not for concurrent use.
type Runner struct {
	Timeout time.Duration
	// pending is closed when the last question has ended.
	pending chan struct{}
}

// Within runs a function that may block in the driver, and gives up on it
// after the timeout. A process that is stuck there cannot be killed, so no
// other is started until it has ended.
func Within[T any](ctx context.Context, r *Runner, ask func(context.Context) T) (T, error) {
	return within(ctx, r, r.Timeout, ask)
}

func within[T any](ctx context.Context, r *Runner, timeout time.Duration, ask func(context.Context) T) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w within %s", ErrUnresponsive, timeout))
	defer cancel()
	var none, answer T
	if r.pending != nil {
		select {
		case <-r.pending:
		case <-ctx.Done():
			return none, context.Cause(ctx)
		}
	}
	done := make(chan struct{})
	r.pending = done
	go func() {
		defer close(done)
		answer = ask(ctx)
	}()
	select {
	case <-done:
		return answer, context.Cause(ctx)
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Run answers a request in a child process, within the timeout.
func (r *Runner) Run(ctx context.Context, req Request) (Result, error) {
	timeout := r.Timeout
	if req.Change != nil && req.Change.MIG != nil {
		timeout += changeMIGWithin
	}
	result, err := within(ctx, r, timeout, func(ctx context.Context) Result { return spawn(ctx, req) })
	if err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	return result, err
}

func spawn(ctx context.Context, req Request) Result {
	input, err := json.Marshal(req)
	if err != nil {
		return Result{Error: err.Error()}
	}
	var stdout, stderr bytes.Buffer
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Args[0] = "nri-gpu"
	child.Stdin = bytes.NewReader(input)
	child.Stdout = &stdout
	child.Stderr = &stderr
	// The pod's environment must not steer NVML or nvcdi.
	child.Env = []string{}
	child.WaitDelay = time.Second
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if req.HostRoot != "/" {
		child.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	err = child.Run()
	if errors.Is(err, syscall.EPERM) {
		return Result{Error: "a mount namespace could not be made for it: nri-gpu must run as root, in a privileged container"}
	}
	if err != nil {
		reason, _, _ := strings.Cut(stderr.String(), "\n")
		return Result{Error: fmt.Sprintf("the process that loaded it ended with %v: %.300s", err, reason)}
	}
	var result Result
	// The answer is the last line, because the library may print before the child does.
	lines := bytes.Split(bytes.TrimSpace(stdout.Bytes()), []byte("\n"))
	if err := json.Unmarshal(lines[len(lines)-1], &result); err != nil {
		return Result{Error: "read the answer: " + err.Error()}
	}
	return result
}
