package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func addRules(t *testing.T, c *config.Config, text string) error {
	dir := tools.Tree(t.TempDir())
	dir.Write("gpus.yaml", text)
	c.GPURulesFile = dir.Path("gpus.yaml")
	return addRulesOfFile(c)
}

func TestARuleNeedsItsAllocator(t *testing.T) {
	for _, row := range []struct {
		rule              string
		devicePlugin, dra bool
		wantErr           string
	}{
		{rule: "mig: [], offer: none, powerLimitWatts: 70"},
		{rule: "shares: 2", wantErr: "rule 1: shares needs the built-in device plugin; add --device-plugin"},
		{rule: "shares: 2", dra: true},
		{rule: "shares: 2, resource: a, offer: limit", devicePlugin: true},
		{rule: "resource: a", dra: true, wantErr: "resource needs the built-in device plugin"},
		{rule: "offer: limit", dra: true, wantErr: "offer: limit needs the built-in device plugin"},
		{rule: "offer: claim", devicePlugin: true, wantErr: "add --dra"},
		{rule: "offer: claim", dra: true},
	} {
		err := addRules(t, &config.Config{DevicePlugin: row.devicePlugin, DRA: row.dra}, "gpus: [{"+row.rule+"}]")
		if row.wantErr == "" {
			require.NoError(t, err, row.rule)
		} else {
			require.ErrorContains(t, err, row.wantErr, row.rule)
		}
	}
}

func TestAFileOfHelmValuesGivesItsRulesAfterTheExclusions(t *testing.T) {
	c := &config.Config{Rules: rules.Set{Rules: rules.Exclusions([]string{"0000:3b:00.0"})}}
	require.NoError(t, addRules(t, c, "logLevel: debug\nexcludeGPUs: []\ngpus: [{powerLimitWatts: 70}]"))
	require.Equal(t, []rules.Rule{{Source: "rule 1", Settings: rules.Settings{PowerLimitWatts: 70}}}, c.Rules.Rules[1:])
	require.Equal(t, []string{`only gpus has an effect in the file of --gpu-rules, which also has "logLevel, excludeGPUs"`}, c.IgnoredValues)
}

func TestAFileWithNoEndIsRefused(t *testing.T) {
	require.ErrorContains(t, addRulesOfFile(&config.Config{GPURulesFile: "/dev/zero"}), "it has over 1 MiB")
}
