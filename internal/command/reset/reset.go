// Package reset resets one GPU that no container holds, while the running instance keeps it from pods.
package reset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	rebootNode     = "drain and reboot the node"
	restartMachine = "drain the node, then stop and start the machine at its provider"
)

// Run withdraws the GPU, resets it, and has it checked. It writes a line for each step.
// However it ends, the GPU's state afterwards is what the driver says.
func (p *Plan) Run(ctx context.Context, out io.Writer) error {
	// The plan may have waited long for its answer.
	if _, err := readNode(p.dir); err != nil {
		return err
	}
	lock, err := p.dir.BeginReset(p.BusID)
	if err != nil {
		return refuse(codeNotNow, "%v", err)
	}
	err = p.resetWithdrawn(ctx, lock, out)
	if err := errors.Join(err, lock.File.Close()); err != nil {
		return err
	}

	fmt.Fprintln(out, "Checking it...")
	node, err := p.await(ctx, func(s *snapshot.Snapshot) bool { return s.Resetting == "" })
	if err != nil {
		return refuse(codeFailed, "%s has been reset, but not checked (%v); `nri-gpu status` shows its state", p.gpu, err)
	}
	return p.judge(node, out)
}

func (p *Plan) resetWithdrawn(ctx context.Context, lock *rundir.ResetLock, out io.Writer) error {
	fmt.Fprintf(out, "Withdrawing %s...\n", p.gpu)
	if _, err := p.await(ctx, func(s *snapshot.Snapshot) bool { return s.Resetting == p.BusID }); err != nil {
		return refuse(codeNotNow, "nothing was reset, because nri-gpu has not withdrawn the GPU (%v); if a rollout is under way, wait for its end", err)
	}
	// A pod may have got the GPU since the plan was made. From here on, none can start with it.
	managers, err := p.checkHolders(ctx)
	if err != nil {
		return err
	}

	samplers, err := p.excludeSamplers(ctx)
	if err != nil {
		return err
	}
	defer samplers.Close()

	fmt.Fprintln(out, "Resetting it...")
	// From here an interrupt changes nothing: a GPU must not be left half reset, or without its persistence mode.
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), reconcile.ResetWithin, errHung)
	defer cancel()
	run := func(args ...string) (string, error) {
		return p.smi.Output(ctx, []*os.File{lock.File, samplers}, slices.Concat(args, []string{"-i", p.BusID})...)
	}
	// The driver takes persistence mode for a user of the GPU.
	if p.modes.persistent {
		defer func() {
			if output, err := run("-pm", "1"); err != nil {
				fmt.Fprintf(out, "Warning: persistence mode stays off (%v: %s). To turn it on: nri-gpu smi -- -pm 1 -i %s\n", err, output, p.BusID)
			}
		}()
		// If this fails, so will the reset, with the better message.
		_, _ = run("-pm", "0")
	}
	if output, err := run("--gpu-reset"); err != nil {
		return p.explainFailure(output, err, managers)
	}
	return lock.MarkDone()
}

// excludeSamplers waits until the metrics and top have closed the GPUs, as the snapshot has told them to.
func (p *Plan) excludeSamplers(ctx context.Context) (*os.File, error) {
	// A call of top that began before the withdrawal runs to its end.
	waiting, cancel := context.WithTimeout(ctx, p.config.NVMLTimeout+5*time.Second)
	defer cancel()
	lock, err := p.dir.ExcludeSamplers(waiting)
	if err != nil {
		return nil, refuse(codeNotNow, "nothing was reset, because %v. If that lasts, the driver hangs; %s", err, rebootNode)
	}
	return lock, nil
}

// await returns the first published snapshot that meets a condition.
func (p *Plan) await(ctx context.Context, holds func(*snapshot.Snapshot) bool) (*snapshot.Snapshot, error) {
	// The instance may need two passes, each of which can wait for NVML twice.
	within := 4*p.config.NVMLTimeout + 15*time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, within, fmt.Errorf("it took more than %s", within))
	defer cancel()
	for {
		if node := snapshot.Load(p.dir); node != nil && holds(node) {
			return node, nil
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// judge tells what the first pass after the reset has found.
func (p *Plan) judge(node *snapshot.Snapshot, out io.Writer) error {
	i := slices.IndexFunc(node.GPUs, func(gpu discovery.GPU) bool { return gpu.BusID == p.BusID })
	if i < 0 {
		return refuse(codeFailed, "%s has been reset, and the driver no longer lists it; %s", p.gpu, rebootNode)
	}
	gpu := node.GPUs[i]
	migRule := ruleThatCuts(node, gpu)
	switch {
	// An exclusion hides the GPU's fault, but not what the driver asks for.
	case gpu.State() == discovery.Withheld && gpu.NeedsAction():
		return refuse(codeFailed, "%s has been reset, and the driver still asks for this action: %s; %s", gpu, gpu.Action, rebootNode)
	case gpu.State() == discovery.Failed:
		return refuse(codeFailed, "%s has been reset, and still cannot be used: %s; %s", gpu, gpu.Fault, rebootNode)
	case gpu.State() == discovery.Joining:
		fmt.Fprintf(out, "%s has been reset. It will be offered once it has joined its NVLink fabric.\n", gpu)
	case migRule != "" && node.AssignmentOf(gpu.UUID).ChangesMIG:
		fmt.Fprintf(out, "%s has been reset. nri-gpu now sets MIG up, as %s says; `nri-gpu status` shows when that is done.\n", gpu, migRule)
	case gpu.State() == discovery.Withheld:
		fmt.Fprintf(out, "%s has been reset. It stays excluded, so its health is not checked in full.\n", gpu)
	case gpu.MIGMode && len(gpu.MIG) == 0:
		fmt.Fprintf(out, "%s has been reset, and is healthy. It is in MIG mode, and will be offered once it has MIG devices.\n", gpu)
	case !p.config.DevicePlugin && !p.config.DRA:
		fmt.Fprintf(out, "%s has been reset, and is healthy. If a device plugin or a DRA driver had withdrawn it, restart that one's pod on this node.\n", gpu)
	default:
		fmt.Fprintf(out, "%s has been reset, is healthy, and is offered again.\n", gpu)
	}
	return nil
}
