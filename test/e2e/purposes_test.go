package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
)

func TestTheCommandsShowTheRulesOfTheRunningInstance(t *testing.T) {
	t.Parallel()
	n := node.New(t, node.Options{Machine: new(simgpu.NewMachine(4))})
	gpus := n.Machine.GPUs
	flags := []string{"--exclude-gpus", gpus[3].BusID() + ",0000:ff:00.0"}
	// printed puts a bar between the columns of a table.
	printed := func(args ...string) string {
		return regexp.MustCompile(` {2,}`).ReplaceAllString(n.Exec(n.Command(args...)).Stdout, " | ")
	}
	awaitStatus := func(text string) {
		t.Helper()
		eventually(t, "status says "+text, func() bool { return strings.Contains(printed("status"), text) })
	}

	plugin := n.StartPlugin(flags...)
	pod := trustedPod(n, "0")
	start(t, pod, node.ContainerSpec{Name: "main"})
	explain := []string{"explain", node.Trusted + "/" + pod.Name}
	require.NotContains(t, strings.ToLower(printed("status")+printed("doctor")+printed(explain...)), "rules")
	var status report.Status
	require.NoError(t, json.Unmarshal([]byte(n.Exec(n.Command("status", "--output", "json")).Stdout), &status))
	require.Equal(t, []string{"0000:ff:00.0"}, status.UnmatchedExclusions)
	plugin.Stop(syscall.SIGTERM)

	t.Log("a change waits for the pod, one GPU is withheld, and one refuses its power limit")
	n.Dir.Write("gpus.yaml", `gpus:
- {match: {pci: "`+gpus[0].BusID()+`"}, mig: [3g.40gb, 3g.40gb]}
- {match: {uuid: `+gpus[1].UUID+`}, offer: none}
- {match: {uuid: `+gpus[2].UUID+`}, powerLimitWatts: 9000}
`)
	plugin = n.StartPlugin(append(flags, "--gpu-rules", n.Dir.Path("gpus.yaml"))...)
	waits := "a change waits for " + node.Trusted + "/" + pod.Name
	awaitStatus(waits)
	for _, command := range []string{"status", "doctor"} {
		text := printed(command)
		for _, want := range []string{"rule 1: mig [3g.40gb, 3g.40gb]\n", "1 | - | rule 2: offer none\n", "rule 3: powerLimitWatts 9000 (failed)\n", waits} {
			require.Contains(t, text, want, command)
		}
	}
	examined := examine(t, n)
	require.True(t, examined.Ready)
	require.True(t, examined.Findings.Has("rule-pending") && examined.Findings.Has("rule-failed"), examined.Findings)
	require.Equal(t, "rule 2 has offer: none", examined.GPUs[1].Fault)
	require.Contains(t, printed(explain...), "(rule 1: mig [3g.40gb, 3g.40gb])\n | "+waits)

	t.Log("the MIG devices come once the pod is gone, and again after a reset")
	pod.Remove()
	awaitStatus("MIG 3g.40gb")
	scriptQuery(n, "Disabled", "None")
	require.Contains(t, printed("reset", "--dry-run", "0"), "nri-gpu then sets MIG up again, as rule 1 says")
	require.Contains(t, printed("reset", "--yes", "0"), "nri-gpu now sets MIG up, as rule 1 says")
	awaitStatus("MIG 3g.40gb")

	t.Log("no rule is in service while no instance runs")
	plugin.Stop(syscall.SIGTERM)
	require.Empty(t, examine(t, n).Purposes)
}
