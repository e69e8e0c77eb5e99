package usage

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// Command is the hidden command under which this program is the sampler.
const Command = "sample"

// answersFD is the descriptor on which the sampler answers. The library may print on standard output.
const answersFD = 3

// maxAnswer has room for tens of thousands of processes.
const maxAnswer = 8 << 20

// answer is one line of the sampler's.
type answer struct {
	Sample Sample
	Error  string `json:",omitempty"`
}

// Follow runs a sampler until ctx ends, and passes each sample on. It always returns an error.
// It returns only when the process has really ended, which one that is stuck in the driver may never do.
func Follow(ctx context.Context, sampler rundir.Sampler, request Request, got func(Sample)) error {
	lock, err := rundir.At(request.HostRoot).BeginSampling(ctx, sampler)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The snapshot can be older than a reset or a reload of the module.
	if discovery.AwaitsPersistenced(request.HostRoot) {
		return errors.New("nvidia-persistenced has not opened the GPUs of this confidential machine yet")
	}
	answers, childsEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answers.Close()

	ctx, kill := context.WithCancel(ctx)
	defer kill()
	child, err := start(ctx, request, lock, childsEnd)
	_ = childsEnd.Close()
	if err != nil {
		return fmt.Errorf("start a process in a mount namespace of its own, which takes root in a privileged container: %w", err)
	}
	failure := readAnswers(answers, got)
	if failure != nil {
		kill()
	}
	_ = child.Wait()
	if failure != nil {
		return failure
	}
	return fmt.Errorf("the process that asks NVML ended with %s", child.ProcessState)
}

func start(ctx context.Context, request Request, lock, answers *os.File) (*exec.Cmd, error) {
	input, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Args[0] = "nri-gpu"
	child.Stdin = bytes.NewReader(input)
	// The child holds the lock too, because one that is stuck outlives us.
	child.ExtraFiles = []*os.File{answers, lock}
	// The pod's environment must not steer NVML. These two keep the process small.
	child.Env = []string{"GOMAXPROCS=1", "GOGC=25"}
	// With Unshareflags, Go would make the mounts private.
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Cloneflags: syscall.CLONE_NEWNS}
	return child, child.Start()
}

// readAnswers returns nil when the sampler has ended without a word.
func readAnswers(answers io.Reader, got func(Sample)) error {
	lines := bufio.NewScanner(answers)
	lines.Buffer(nil, maxAnswer)
	for lines.Scan() {
		var a answer
		if err := json.Unmarshal(lines.Bytes(), &a); err != nil {
			return fmt.Errorf("read a sample: %w", err)
		}
		if a.Error != "" {
			return errors.New(a.Error)
		}
		got(a.Sample)
	}
	return lines.Err()
}
