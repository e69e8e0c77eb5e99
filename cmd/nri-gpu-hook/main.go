// The hook is too short-lived to gain from a look at its cgroup's CPU limit.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command nri-gpu-hook is the OCI hook of nri-gpu's CDI spec. It also answers
// the command lines that NVIDIA's specs give to nvidia-cdi-hook. It is static,
// because the host may have no glibc.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/hook"
	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

func main() {
	if err := run(os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "nri-gpu-hook:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 1 && args[1] == turnCommand {
		return takeTurn(args[2:])
	}
	os.Clearenv()
	if len(args) < 2 || slices.Contains([]string{"help", "-h", "--help"}, args[1]) {
		fmt.Println("nri-gpu-hook is the OCI hook of nri-gpu, and a stand-in for nvidia-cdi-hook. Only a container runtime runs it.")
		fmt.Println("Of NVIDIA's commands it knows:", strings.Join(hook.NVIDIAsCommands(), ", "))
		return nil
	}
	if args[1] != contract.Command {
		return hook.RunNVIDIAs(args[1:], os.Stdin, warn)
	}
	inject, err := contract.Parse(args[2:])
	if err != nil {
		return err
	}
	return hook.Inject(inject, os.Stdin, warn)
}

func warn(err error) { fmt.Fprintln(os.Stderr, "nri-gpu-hook: warning:", err) }
