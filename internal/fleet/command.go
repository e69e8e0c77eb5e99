// Package fleet is the kubectl plugin. It finds nri-gpu's pods, runs the node's own commands in them, and sums the answers up.
// Only this package imports client-go.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

// options holds the flags that all commands have.
type options struct {
	genericiooptions.IOStreams
	kubectl *genericclioptions.ConfigFlags
	version string
	format  string
	// selector picks nodes, and timeout is the deadline of each.
	selector string
	timeout  time.Duration
	parallel int
}

// errReported ends the program with status 1 when the reason has been printed.
var errReported = errors.New("reported")

// failure is the error of a command that was called correctly. Any other ends the program with status 2.
type failure struct{ error }

// mistake is the error of a command that finds that it was called wrongly.
type mistake struct{ error }

// The library would log a server's text as it comes.
func init() { klog.SetLogger(logr.Discard()) }

// Main runs the plugin, and returns its exit status.
func Main(ctx context.Context, version string, args []string, streams genericiooptions.IOStreams) int {
	o := &options{IOStreams: streams, version: version, kubectl: genericclioptions.NewConfigFlags(true)}
	root := o.rootCommand() //nolint:contextcheck // The commands get it from ExecuteContext.
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	failed, ran := errors.AsType[failure](err)
	if !ran {
		o.say("error: %v\nRun `kubectl nri-gpu --help` for usage.", strings.TrimSpace(err.Error()))
		return 2
	}
	if !errors.Is(failed.error, errReported) {
		o.say("error: %v", err)
	}
	return 1
}

func (o *options) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "kubectl-nri_gpu", Short: "See and check the NVIDIA GPUs of a cluster that runs nri-gpu",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl nri-gpu"},
		Version:     o.version, SilenceErrors: true, SilenceUsage: true, CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetOut(o.Out)
	root.SetErr(o.ErrOut)
	o.kubectl.AddFlags(root.PersistentFlags())
	root.PersistentFlags().StringVarP(&o.format, "output", "o", "text", "The format of the result: text, wide or json")

	var removal cleanupOptions
	cleanup := o.command("cleanup [NODE...]", "Remove nri-gpu's files from the nodes, after an uninstall", 2*time.Minute,
		func(ctx context.Context, c *cluster, nodes []string) error { return c.cleanup(ctx, nodes, removal) })
	cleanup.Flags().StringVar(&removal.image, "image", "", "The image of nri-gpu to run on each node. It is needed unless the nodes have exactly one")
	cleanup.Flags().StringVar(&removal.pullSecret, "image-pull-secret", "", "A Secret for the registry, in the namespace that --namespace names")
	cleanup.Flags().StringVar(&removal.stateDir, "state-dir", "", "The chart's stateDir, if you changed it and the nodes have rebooted since the uninstall")
	cleanup.Flags().BoolVarP(&removal.yes, "yes", "y", false, "Do not ask first. It needs --image")

	root.AddCommand(
		o.command("status [NODE...]", "List each node's driver, GPUs and holders", 15*time.Second,
			func(ctx context.Context, c *cluster, nodes []string) error { return c.status(ctx, nodes) }),
		o.command("doctor [NODE...]", "Check the nodes, and name each fault with its fix", 45*time.Second,
			func(ctx context.Context, c *cluster, nodes []string) error { return c.doctor(ctx, nodes) }),
		o.command("explain POD", "Say what a pod's containers asked for, what they got, and why", 15*time.Second,
			func(ctx context.Context, c *cluster, args []string) error { return c.explain(ctx, args) }),
		o.command("bundle [FILE.tar.gz] [NODE...]", "Collect findings, logs and settings for a bug report", 90*time.Second,
			func(ctx context.Context, c *cluster, args []string) error { return c.bundle(ctx, args) }),
		cleanup,
		&cobra.Command{Use: "version", Short: "Print the plugin's version", Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
			return o.print(map[string]string{"version": o.version}, func(w io.Writer) { fmt.Fprintln(w, "kubectl nri-gpu", o.version) })
		}},
	)
	return root
}

// command returns one that talks to the cluster.
func (o *options) command(use, short string, timeout time.Duration, run func(context.Context, *cluster, []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short}
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "Only the nodes with these labels")
	cmd.Flags().DurationVar(&timeout, "timeout", timeout, "How long each node may take to answer")
	cmd.Flags().IntVar(&o.parallel, "parallel", 64, "How many nodes to ask at a time")
	// The habit is harmless where no pod is named: nri-gpu is looked for in all namespaces.
	if cmd.Name() != "explain" {
		cmd.Flags().BoolP("all-namespaces", "A", false, "")
		_ = cmd.Flags().MarkHidden("all-namespaces")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"text", "wide", "json"}, strings.ToLower(o.format)) {
			return fmt.Errorf("--output must be text, wide or json, not %q; bundle takes its file as an argument", o.format)
		}
		if o.timeout = timeout; timeout <= 0 || o.parallel <= 0 {
			return errors.New("--timeout and --parallel must be above zero")
		}
		c, err := connect(o)
		if err == nil {
			err = run(cmd.Context(), c, args)
		}
		if err == nil || errors.As(err, &mistake{}) {
			return err
		}
		if cmd.Context().Err() != nil {
			err = errors.New("interrupted")
		}
		return failure{err}
	}
	return cmd
}

func (o *options) print(value any, text func(io.Writer)) error {
	return report.Write(o.Out, strings.EqualFold(o.format, "json"), value, text)
}

// say prints a line beside the result.
func (o *options) say(format string, args ...any) {
	fmt.Fprintln(o.ErrOut, report.Escape(fmt.Sprintf(format, args...)))
}
