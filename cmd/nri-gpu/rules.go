package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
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
	if c.GPURulesFile == "" {
		return nil
	}
	if err := addRulesOfFile(c); err != nil {
		return fmt.Errorf("--gpu-rules %s: %w", c.GPURulesFile, err)
	}
	return nil
}

func addRulesOfFile(c *config.Config) error {
	data, err := yamlfile.Read(c.GPURulesFile)
	if err != nil {
		return err
	}
	file, err := rules.Parse(data)
	if err != nil {
		return err
	}
	for _, rule := range file.Rules {
		if err := checkAllocator(rule.Settings, c); err != nil {
			return fmt.Errorf("%s: %w", rule.Source, err)
		}
	}
	c.Rules.Rules = append(c.Rules.Rules, file.Rules...)
	if others := file.OtherKeys; len(others) > 0 {
		const problem = "only gpus has an effect in the file of --gpu-rules, which also has %.200q"
		c.IgnoredValues = append(c.IgnoredValues, fmt.Sprintf(problem, strings.Join(others, ", ")))
	}
	return nil
}

// checkAllocator refuses settings that no program on the node would serve.
func checkAllocator(s rules.Settings, c *config.Config) error {
	const needsPlugin = "%s needs the built-in device plugin; add --device-plugin and stop any other, or remove it from the rule"
	switch {
	case s.Offer == rules.Claim && !c.DRA:
		return errors.New("offer: claim needs the built-in DRA driver; run nri-gpu-kube and add --dra, or remove it from the rule")
	case s.Offer == rules.Limit && !c.DevicePlugin:
		return fmt.Errorf(needsPlugin, "offer: limit")
	case s.Resource != "" && !c.DevicePlugin:
		return fmt.Errorf(needsPlugin, "resource")
	case s.Shares != 0 && !c.DevicePlugin && !c.DRA:
		return fmt.Errorf(needsPlugin, "shares")
	}
	return nil
}
