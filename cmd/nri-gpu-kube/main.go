// Command nri-gpu-kube tells Kubernetes what nri-gpu knows of a node. It runs beside that, with the pod's only token and no privileges.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/go-logr/logr/funcr"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// version is set by the Makefile.
var version string

// memoryLimit makes Go give memory back early. It is not a hard limit, and GOMEMLIMIT replaces it.
const memoryLimit = 24 << 20

// features holds all that the program can do. Each adds its flags, and returns what makes its services once those are parsed.
var features = []func(*pflag.FlagSet) func(inputs) ([]service, error){nodeFeature, draFeature}

// inputs is what every service may have.
type inputs struct {
	log      *logrus.Logger
	nodeName string
	// api has the pod's token.
	api   *rest.Config
	dir   rundir.Dir
	files *published.Files
}

// options holds the flags that belong to no feature.
type options struct {
	nodeName, runDir, listen, logLevel, logFormat string
}

func main() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nri-gpu-kube:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:           "nri-gpu-kube",
		Short:         "Tell Kubernetes what nri-gpu knows of this node. The chart runs it in nri-gpu's pod.",
		Version:       config.Version(version),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	var o options
	flags := cmd.Flags()
	flags.StringVar(&o.nodeName, "node-name", "", "the node's name in Kubernetes")
	flags.StringVar(&o.runDir, "run-dir", rundir.Path, "where the host's "+rundir.Path+" is mounted")
	flags.StringVar(&o.listen, "listen", "", "the address for /readyz, such as :9835")
	flags.StringVar(&o.logLevel, "log-level", "info", "how much to log: debug, info, warning or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "the format of the log: text or json")
	var makers []func(inputs) ([]service, error)
	for _, addFlags := range features {
		makers = append(makers, addFlags(flags))
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		in, err := o.inputs()
		if err != nil {
			return err
		}
		var services []service
		for _, makeServices := range makers {
			made, err := makeServices(in)
			if err != nil {
				return err
			}
			services = append(services, made...)
		}
		return serve(cmd.Context(), in, o.listen, services)
	}
	return cmd
}

func (o options) inputs() (inputs, error) {
	log, err := newLog(o.logLevel, o.logFormat)
	if err != nil {
		return inputs{}, err
	}
	if o.nodeName == "" {
		return inputs{}, errors.New("--node-name is missing; give it the pod's spec.nodeName")
	}
	api, err := rest.InClusterConfig()
	if err != nil {
		return inputs{}, fmt.Errorf("this program works only in a pod that has a token, as the chart makes it: %w", err)
	}
	api.UserAgent = "nri-gpu-kube/" + config.Version(version)
	return inputs{log: log, nodeName: o.nodeName, api: api, dir: rundir.Dir(o.runDir), files: &published.Files{}}, nil
}

// newLog returns the log, which also gets what Kubernetes's libraries say.
func newLog(level, format string) (*logrus.Logger, error) {
	log := logrus.New()
	parsed, err := logrus.ParseLevel(level)
	if err != nil {
		return nil, fmt.Errorf("--log-level is %q; use debug, info, warning or error", level)
	}
	log.SetLevel(parsed)
	switch format {
	case "text":
	case "json":
		log.SetFormatter(&logrus.JSONFormatter{})
	default:
		return nil, fmt.Errorf("--log-format is %q; use text or json", format)
	}
	klog.SetLogger(funcr.New(func(_, entry string) { log.Info(entry) }, funcr.Options{}))
	return log, nil
}
