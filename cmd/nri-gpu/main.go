// Command nri-gpu makes NVIDIA GPUs work in Kubernetes on hosts whose driver is not where NVIDIA's tools look.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/usage"
)

// version is set by the Makefile.
var version string

// errReported ends the program with status 1 when the reason has been printed.
var errReported = errors.New("not ready")

// failure is the error of a command that was called correctly. Any other ends the program with status 2.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// mistake is the error of a command that finds that it was called wrongly.
type mistake struct{ error }

func main() { os.Exit(exitStatus(run())) }

func run() error {
	if len(os.Args) == 2 && os.Args[1] == probe.Command {
		return probe.Serve(os.Stdin, os.Stdout)
	}
	if len(os.Args) == 2 && os.Args[1] == usage.Command {
		return usage.Serve(os.Stdin)
	}
	// A hook in a user namespace, and any container's user, must be able to read what we stage.
	syscall.Umask(0o022)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return execute(ctx, newApp(commands()), os.Args[1:])
}

func exitStatus(err error) int {
	if err == nil {
		return 0
	}
	if _, ran := errors.AsType[failure](err); !ran {
		fmt.Fprintf(os.Stderr, "nri-gpu: %v\nRun `nri-gpu --help` for usage.\n", err)
		return 2
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "nri-gpu:", err)
	}
	return 1
}
