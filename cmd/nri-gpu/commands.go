package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/agent"
	"github.com/nri-gpu/nri-gpu/internal/atomicfile"
	"github.com/nri-gpu/nri-gpu/internal/command/cleanup"
	"github.com/nri-gpu/nri-gpu/internal/command/doctor"
	"github.com/nri-gpu/nri-gpu/internal/command/explain"
	"github.com/nri-gpu/nri-gpu/internal/command/initialize"
	"github.com/nri-gpu/nri-gpu/internal/command/status"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// commands returns the commands in the order of the help.
func commands() []command {
	return []command{
		{name: "init", usage: "load the modules, make device nodes, stage the driver, and exit", addFlags: addInitFlags, run: runInit},
		{name: "run", usage: "do all that init does, keep it so, and serve containerd", addFlags: addRunFlags, run: runAgent},
		{name: "status", usage: "list the GPUs, with their health and who holds them", addFlags: addStatusFlags, run: runStatus},
		{name: "top", usage: "measure each GPU's use, memory, power and temperature, and each container's part", run: runTop},
		{name: "doctor", usage: "check the node, and name each fault with its fix", run: runDoctor},
		{name: "explain", usage: "say what a pod's containers asked for, what they were given, and why", args: "NAMESPACE/POD", run: runExplain},
		{name: "smi", usage: "run the host's nvidia-smi on all of the node's GPUs", args: "-- ARGS", addFlags: addSMIFlags, run: runSMI},
		{name: "reset", usage: "withdraw a GPU that no container holds, reset it, and offer it again", args: "GPU", addFlags: addResetFlags, run: runReset},
		{name: "wait", usage: "wait until nri-gpu can inject on this node", addFlags: addWaitFlags, run: runWait},
		{name: "cleanup", usage: "remove nri-gpu's files from the node", run: runCleanup},
		{name: "version", usage: "print the version", run: runVersion},
	}
}

func runInit(ctx context.Context, cmd *invocation, c *config.Config) error {
	err := initNode(ctx, cmd, c)
	if err != nil && cmd.Bool("best-effort") {
		c.Log.WithError(err).Warn("going on all the same: `nri-gpu run` will refuse GPU containers, with the reason, until this is fixed")
		return nil
	}
	return err
}

func initNode(ctx context.Context, cmd *invocation, c *config.Config) error {
	ready, err := initialize.Run(ctx, c, cmd.Duration("wait"), func(findings diagnose.Findings) {
		// The log has the patch too, but not in a form that can be pasted.
		blocker := findings.Blocker()
		hasPatch := blocker != nil && strings.Contains(blocker.Fix, "\n")
		if hasPatch && !wantsJSON(cmd) {
			doctor.WriteFindings(os.Stdout, findings)
		}
	})
	if err == nil && !ready {
		return errReported
	}
	return err
}

func runAgent(ctx context.Context, _ *invocation, c *config.Config) error {
	settings, warnings, err := deviceplugin.LoadConfig(c.DevicePluginConfig)
	if err == nil && settings.IndexIDs && len(c.ExcludedGPUs) > 0 {
		err = errors.New("deviceIDStrategy: index cannot go with --exclude-gpus, which would shift the indices; use uuid")
	}
	if err != nil {
		return mistake{fmt.Errorf("--device-plugin-config %s: %w", c.DevicePluginConfig, err)}
	}
	c.Rules = settings.AddTo(c.Rules)
	return agent.Run(ctx, c, settings, warnings)
}

func runStatus(ctx context.Context, cmd *invocation, c *config.Config) error {
	if cmd.Bool("with-specs") && !wantsJSON(cmd) {
		return mistake{errors.New("--with-specs needs --output json")}
	}
	s, err := status.Read(ctx, c)
	if err != nil {
		return err
	}
	if cmd.Bool("with-specs") {
		s.Settings, s.Specs = c.Flags, status.Specs(c)
	}
	return output(cmd, s, s.WriteText)
}

func runDoctor(ctx context.Context, cmd *invocation, c *config.Config) error {
	r, err := doctor.Examine(ctx, c)
	if err == nil {
		err = output(cmd, r, r.WriteText)
	}
	if err == nil && !r.Ready {
		return errReported
	}
	return err
}

func runExplain(ctx context.Context, cmd *invocation, c *config.Config) error {
	// "NAMESPACE POD" and kubectl's "NAMESPACE/pod/POD" are clear too.
	parts := strings.Fields(strings.ReplaceAll(strings.ToLower(strings.Join(cmd.Args, " ")), "/", " "))
	if len(parts) == 3 && parts[1] == "pod" {
		parts = []string{parts[0], parts[2]}
	}
	if len(parts) != 2 {
		return mistake{errors.New("explain takes one pod as NAMESPACE/POD, such as default/trainer")}
	}
	r, err := explain.Pod(ctx, c, parts[0], parts[1])
	if err != nil {
		if wantsJSON(cmd) {
			report.WriteFailure(os.Stdout, err)
		}
		return err
	}
	return output(cmd, r, r.WriteText)
}

func runWait(ctx context.Context, cmd *invocation, c *config.Config) error {
	if dir := cmd.String("copy-hook-to"); dir != "" {
		program, err := os.ReadFile(c.HookBinary)
		if err == nil {
			err = atomicfile.Write(filepath.Join(dir, "nri-gpu-hook"), program, 0o755)
		}
		if err != nil {
			return err
		}
	}
	dir := rundir.At(c.HostRoot)
	// In a rollout, an instance with another list would show a device plugin the wrong GPUs.
	listsAgree := func() bool { return !cmd.IsSet("exclude-gpus") || dir.AllExclude(c.ExcludedGPUs) }
	for tries := 0; !dir.Any(rundir.Serving) || !listsAgree(); tries++ {
		if dir.Deleted() {
			return fmt.Errorf("the host's %s was deleted after this container mounted it; ending, so that the next container gets the new one", rundir.Path)
		}
		if tries%300 == 0 {
			c.Log.Info("waiting until nri-gpu can inject on this node; `nri-gpu doctor`, in its pod, says why it cannot")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
	return nil
}

func runCleanup(ctx context.Context, cmd *invocation, c *config.Config) error {
	result, err := cleanup.Run(ctx, c)
	if wantsJSON(cmd) {
		err = errors.Join(err, result.WriteJSON(os.Stdout))
	}
	return err
}

func runVersion(_ context.Context, cmd *invocation, c *config.Config) error {
	return output(cmd, map[string]string{"version": c.Version}, func(w io.Writer) { fmt.Fprintln(w, "nri-gpu", c.Version) })
}

func output(cmd *invocation, value any, text func(io.Writer)) error {
	return report.Write(os.Stdout, wantsJSON(cmd), value, text)
}
