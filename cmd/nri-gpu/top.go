package main

import (
	"context"

	"github.com/nri-gpu/nri-gpu/internal/command/top"
	"github.com/nri-gpu/nri-gpu/internal/config"
)

func runTop(ctx context.Context, cmd *invocation, c *config.Config) error {
	result, err := top.Read(ctx, c)
	if err != nil {
		return err
	}
	return output(cmd, result, result.WriteText)
}
