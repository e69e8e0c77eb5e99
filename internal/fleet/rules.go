package fleet

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// The chart gives a pod its rules in this annotation, and names the file that holds it in this variable.
const rulesAnnotation = "nri-gpu.io/gpu-rules"

var rulesVariable = corev1.EnvVar{Name: "NRI_GPU_GPU_RULES", Value: "/rules/gpus.yaml"}

// rulesText returns the rules that a pod of ours goes by, if they are the chart's.
func rulesText(pod *corev1.Pod) string {
	readsThem := func(c corev1.Container) bool { return slices.Contains(c.Env, rulesVariable) }
	if pod == nil || !slices.ContainsFunc(pod.Spec.Containers, readsThem) {
		return ""
	}
	return pod.Annotations[rulesAnnotation]
}

// parseRules returns none for the rules of a later release, which may have keys that we do not know.
func parseRules(text string) []rules.Rule {
	file, _ := rules.Parse([]byte(text))
	return file.Rules
}

// resourcesOfRules returns the names that the rules of some of our pods give to GPUs.
func resourcesOfRules(pods []*corev1.Pod) (resources []string) {
	texts := map[string]bool{}
	for _, pod := range pods {
		texts[rulesText(pod)] = true
	}
	for text := range maps.Keys(texts) {
		for _, rule := range parseRules(text) {
			resources = append(resources, rule.Resource)
		}
	}
	return resources
}

// resourcesInService returns the names under which devices are offered. While a change waits, no rule may have such a name.
func resourcesInService(purposes report.Purposes) (resources []string) {
	for _, p := range purposes {
		resources = append(resources, p.Resource)
	}
	return resources
}

// resourcesOfRulesFor asks for the rules only if the pod has a limit that one of them could explain.
// It returns none to a user who may not list our pods.
func (c *cluster) resourcesOfRulesFor(ctx context.Context, pod *corev1.Pod) []string {
	known := limitsOf(pod)
	for name := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}) {
		isExtended := strings.Contains(string(name), "/")
		if isExtended && known[string(name)] == 0 {
			ours, _ := c.ourPods(ctx)
			return resourcesOfRules(ours)
		}
	}
	return nil
}

// findUnmatched takes every node of the cluster. It names the rules and the exclusions that match no GPU, if it is sure of that.
func findUnmatched(nodes []nodeStatus) []diagnose.Finding {
	isUnsure := func(n nodeStatus) bool {
		isStuck := diagnose.Findings(n.podFindings).Has(diagnose.RolloutStuck.Code)
		// A user who may not list nodes does not see those where nri-gpu has no pod.
		return !n.Answered || n.Offered == nil || n.RollingOut || isStuck
	}
	if slices.ContainsFunc(nodes, isUnsure) {
		return nil
	}
	return slices.Concat(unmatchedRules(nodes), unmatchedExclusions(nodes))
}

func unmatchedRules(nodes []nodeStatus) (findings []diagnose.Finding) {
	hasOtherRules := func(n nodeStatus) bool { return n.rulesText != nodes[0].rulesText }
	if slices.ContainsFunc(nodes, hasOtherRules) {
		return nil
	}
	for _, rule := range parseRules(nodes[0].rulesText) {
		if !slices.ContainsFunc(nodes, func(n nodeStatus) bool { return n.mayMatch(rule.Match) }) {
			findings = append(findings, diagnose.RuleMatchesNothing.With(rule.Source))
		}
	}
	return findings
}

// mayMatch takes a GPU that NVML has not described for one that could be any.
func (s nodeStatus) mayMatch(match rules.Match) bool {
	isThisNode := rules.Match{Node: match.Node}.Matches(s.Name, rules.GPU{})
	if len(s.Devices) == 0 {
		return isThisNode && !s.rightlyHasNoGPU
	}
	return slices.ContainsFunc(s.Devices, func(d report.Device) bool {
		isDescribed := d.Model != "" && d.UUID != ""
		if !isDescribed {
			return isThisNode
		}
		return d.Parent == "" && match.Matches(s.Name, rules.GPU{UUID: d.UUID, PCI: d.BusID, Model: d.Model})
	})
}

func unmatchedExclusions(nodes []nodeStatus) (findings []diagnose.Finding) {
	for _, id := range nodes[0].UnmatchedExclusions {
		mayHaveIt := func(n nodeStatus) bool { return !slices.Contains(n.UnmatchedExclusions, id) }
		if !slices.ContainsFunc(nodes, mayHaveIt) {
			findings = append(findings, diagnose.ExclusionMatchesNothing.With(id))
		}
	}
	return findings
}

// writeUnmatched gives a fix once, after the last finding that has it.
func writeUnmatched(w io.Writer, findings []diagnose.Finding) {
	for i, f := range findings {
		fmt.Fprintln(w, report.Line(f.Severity+" "+f.Code+": "+f.Message))
		if i+1 == len(findings) || findings[i+1].Fix != f.Fix {
			report.WriteFix(w, f.Fix)
			fmt.Fprintln(w)
		}
	}
}

// writePurposes prints one table for all nodes whose GPUs are for the same.
func writePurposes(w io.Writer, nodes []checkedNode) {
	var tables []string
	nodesOf := map[string][]string{}
	for _, n := range nodes {
		if len(n.Purposes) == 0 {
			continue
		}
		var text strings.Builder
		n.Purposes.WriteText(&text)
		table := text.String()
		if nodesOf[table] == nil {
			tables = append(tables, table)
		}
		nodesOf[table] = append(nodesOf[table], n.Name)
	}
	for _, table := range tables {
		fmt.Fprintf(w, "%s:\n%s\n", report.Line(joinFirst(nodesOf[table], 8)), table)
	}
}
