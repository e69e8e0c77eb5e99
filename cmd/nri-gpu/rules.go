package main

import (
	"cmp"
	"os"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// readRules follows readExcludedGPUs, because the exclusions come first.
func readRules(cmd *invocation, c *config.Config) error {
	hostName, _ := os.Hostname()
	c.NodeName = cmp.Or(cmd.String("node-name"), hostName)
	c.GPURulesFile = cmd.String("gpu-rules")
	c.Rules.Node = c.NodeName
	switch {
	case c.DevicePlugin:
		c.Rules.Default = rules.Limit
	case c.DRA:
		c.Rules.Default = rules.Claim
	}
	return nil
}
