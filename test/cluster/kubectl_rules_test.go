//go:build cluster

package cluster

import "github.com/stretchr/testify/require"

// requirePluginShowsRecipes is a step of TestRules, while the manual's recipes are in service and pods hold the GPUs.
func (c *cluster) requirePluginShowsRecipes() {
	c.t.Helper()
	const table = `GPU OFFERED AS RULES\n0 nvidia.com/gpu.shared, 4 shares rule 1: .*\n1 nvidia.com/l40s rule 2: .*powerLimitWatts 250\n2 its MIG devices rule 3: mig `
	require.NotContains(c.t, c.awaitPlugin(table, "status", "-o", "wide").Stdout, "matches no GPU")
	c.awaitPlugin(table, "doctor")
	c.awaitPlugin(`asked: limit nvidia.com/l40s: 1(.*\n)+ rules: GPU 1 is offered as nvidia.com/l40s \(rule 2: `, "explain", "model")
}

// requirePluginShowsChanges is a step of TestRules, while a rule that renames the first GPU waits, and the fifth has a typo.
func (c *cluster) requirePluginShowsChanges() {
	c.t.Helper()
	text := c.awaitPlugin(`GPU 0: a change waits for default/first, default/second\.(.*\n)+.*rule 5 of gpus matches no GPU`, "status", "-o", "wide").Stdout
	require.NotRegexp(c.t, `rule [1-4] of gpus`, text)
	c.apply(pod("early", "", []string{c.container("main", limit("example.com/video", 1))}))
	c.awaitPlugin(`No node offers example.com/video yet`, "explain", "early")
	c.kubectl("delete", "pod", "early", "--now")
}
