package main

import (
	"context"
	"fmt"
	"os"

	"github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook/chmod"
	symlinks "github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook/create-symlinks"
	"github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook/cudacompat"
	devicenodes "github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook/disable-device-node-modification"
	profile "github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook/update-application-profile"
	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v3"

	"github.com/nri-gpu/nri-gpu/internal/hook"
)

// runNVIDIA answers a command line from one of NVIDIA's specs.
func runNVIDIA(args []string) error {
	// Specs written for nvidia-ctk put "hook" first.
	if len(args) > 1 && args[1] == "hook" {
		args = args[1:]
	}
	log := logrus.New()
	root := &cli.Command{
		Name:  "nri-gpu-hook",
		Usage: "the OCI hook of nri-gpu, and a stand-in for nvidia-cdi-hook; only a container runtime runs it",
		Commands: []*cli.Command{
			symlinks.NewCommand(log),
			cudacompat.NewCommand(log),
			devicenodes.NewCommand(log),
			profile.NewCommand(log),
			chmod.NewCommand(log),
			{
				Name:  "update-ldcache",
				Usage: "Merge the mounted libraries into the container's linker cache.",
				Flags: []cli.Flag{&cli.StringSliceFlag{Name: "folder"}, &cli.StringFlag{Name: "ldconfig-path", Usage: "ignored"}},
				Action: func(_ context.Context, cmd *cli.Command) error {
					return hook.UpdateLDCache(cmd.StringSlice("folder"), os.Stdin, warn)
				},
			},
			{
				Name:            "apply-cuda-memory-limits",
				Usage:           "Fail if the container asks for a GPU memory limit.",
				SkipFlagParsing: true,
				Action:          func(context.Context, *cli.Command) error { return hook.RefuseMemoryLimits(os.Stdin) },
			},
		},
		Action: func(_ context.Context, cmd *cli.Command) error {
			return fmt.Errorf("unknown hook %q: upgrade nri-gpu, or turn this hook off in the program that wrote the CDI spec", cmd.Args().First())
		},
	}
	return root.Run(context.Background(), args)
}
