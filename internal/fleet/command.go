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
	// selector picks nodes by their labels.
	selector string
	// timeout is the deadline of each node.
	timeout  time.Duration
	parallel int
}

// errReported ends the program with status 1 when the reason has been printed.
var errReported = errors.New("reported")

// runError is the error of a command that was called correctly. Any other error, such as cobra's own, is a wrong call.
type runError struct{ error }

// usageError is the error of a command that finds that it was called wrongly.
type usageError struct{ error }

// The log of client-go is dropped, because it would print a server's text unescaped.
func init() { klog.SetLogger(logr.Discard()) }

// Main runs the plugin, and returns its exit status.
func Main(ctx context.Context, version string, args []string, streams genericiooptions.IOStreams) int {
	o := &options{IOStreams: streams, version: version, kubectl: genericclioptions.NewConfigFlags(true)}
	root := o.rootCommand() //nolint:contextcheck // The commands get the context from ExecuteContext.
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if status, isOwn := errors.AsType[exitStatus](err); isOwn {
		return int(status)
	}
	failed, ran := errors.AsType[runError](err)
	if !ran {
		o.say("error: %v\nRun `kubectl nri-gpu --help` for usage.", strings.TrimSpace(err.Error()))
		return exitWrongCall
	}
	if !errors.Is(failed.error, errReported) {
		o.say("error: %v", err)
	}
	return exitFailure
}

func (o *options) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "kubectl-nri_gpu",
		Short:             "See and check the NVIDIA GPUs of a cluster that runs nri-gpu",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl nri-gpu"},
		Version:           o.version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetOut(o.Out)
	root.SetErr(o.ErrOut)
	o.kubectl.AddFlags(root.PersistentFlags())
	root.PersistentFlags().StringVarP(&o.format, "output", "o", "text", "The format of the result: text, wide or json")
	root.AddCommand(
		o.clusterCommand("status [NODE...]", "List each node's driver, GPUs and holders", 15*time.Second, (*cluster).status),
		o.clusterCommand("doctor [NODE...]", "Check the nodes, and name each fault with its fix", 45*time.Second, (*cluster).doctor),
		o.clusterCommand("explain POD", "Say what a pod's containers asked for, what they got, and why", 15*time.Second, (*cluster).explain),
		o.clusterCommand("bundle [FILE.tar.gz] [NODE...]", "Collect findings, logs and settings for a bug report", 90*time.Second, (*cluster).bundle),
		o.topCommand(),
		o.smiCommand(),
		o.resetCommand(),
		o.cleanupCommand(),
		o.versionCommand(),
	)
	return root
}

func (o *options) cleanupCommand() *cobra.Command {
	var flags cleanupOptions
	run := func(c *cluster, ctx context.Context, nodes []string) error { return c.cleanup(ctx, nodes, flags) }
	cmd := o.clusterCommand("cleanup [NODE...]", "Remove nri-gpu's files from the nodes, after an uninstall", 2*time.Minute, run)
	cmd.Flags().StringVar(&flags.image, "image", "", "The image of nri-gpu to run on each node. It is needed unless the nodes have exactly one")
	cmd.Flags().StringVar(&flags.pullSecret, "image-pull-secret", "", "A Secret for the registry, in the namespace that --namespace names")
	cmd.Flags().StringVar(&flags.stateDir, "state-dir", "", "The chart's stateDir, if you changed it and the nodes have rebooted since the uninstall")
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "Do not ask first. It needs --image")
	cmd.Flags().BoolVar(&flags.onlyLabels, "only-labels", false, "Remove only nri-gpu's labels and its condition, once nodeLabels and events are off")
	return cmd
}

func (o *options) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the plugin's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			writeText := func(w io.Writer) { fmt.Fprintln(w, "kubectl nri-gpu", o.version) }
			return o.print(map[string]string{"version": o.version}, writeText)
		},
	}
}

// action is a method of cluster that carries out a command.
type action func(c *cluster, ctx context.Context, args []string) error

// clusterCommand returns a command that talks to the cluster, with the flags that all such commands have.
func (o *options) clusterCommand(use, short string, defaultTimeout time.Duration, run action) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short}
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "Only the nodes with these labels")
	cmd.Flags().IntVar(&o.parallel, "parallel", 64, "How many nodes to ask at a time")
	// Each command has a default of its own, so they cannot share o.timeout as the flag's variable.
	timeout := cmd.Flags().Duration("timeout", defaultTimeout, "How long each node may take to answer")
	// Users add -A by habit. It is harmless where no pod is named, since nri-gpu is looked for in all namespaces.
	if cmd.Name() != "explain" {
		cmd.Flags().BoolP("all-namespaces", "A", false, "")
		_ = cmd.Flags().MarkHidden("all-namespaces")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.timeout = *timeout
		if err := o.validate(); err != nil {
			return err
		}
		return o.connectAndRun(cmd.Context(), run, args)
	}
	return cmd
}

func (o *options) validate() error {
	if !slices.Contains([]string{"text", "wide", "json"}, strings.ToLower(o.format)) {
		return fmt.Errorf("--output must be text, wide or json, not %q; bundle takes its file as an argument", o.format)
	}
	if o.timeout <= 0 || o.parallel <= 0 {
		return errors.New("--timeout and --parallel must be above zero")
	}
	return nil
}

// connectAndRun returns nil, a usageError, an exitStatus or a runError.
func (o *options) connectAndRun(ctx context.Context, run action, args []string) error {
	c, err := connect(o)
	if err != nil {
		return runError{err}
	}
	err = run(c, ctx, args)
	switch {
	case err == nil, errors.As(err, &usageError{}), errors.As(err, new(exitStatus)):
		return err
	case ctx.Err() != nil:
		return runError{errors.New("interrupted")}
	default:
		return runError{err}
	}
}

// print writes a command's result in the format that --output names.
func (o *options) print(value any, text func(io.Writer)) error {
	return report.Write(o.Out, strings.EqualFold(o.format, "json"), value, text)
}

// say prints a line on standard error, where it does not disturb the result.
func (o *options) say(format string, args ...any) {
	fmt.Fprintln(o.ErrOut, report.Escape(fmt.Sprintf(format, args...)))
}
