package fleet

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

const transcoder = "example.com/transcoder"

// giveRules does to the pods what the chart does.
func (s *server) giveRules(text string) {
	for i := range s.pods {
		s.pods[i].Annotations = map[string]string{rulesAnnotation: text}
		s.pods[i].Spec.Containers[0].Env = []corev1.EnvVar{rulesVariable}
	}
}

// changeStatus changes what one node answers to status.
func (s *server) changeStatus(name string, change func(*report.Status)) {
	earlier := s.answer
	s.answer = func(node, command string) nodeAnswer {
		answer := earlier(node, command)
		if status, isStatus := answer.json.(report.Status); isStatus && node == name {
			change(&status)
			answer.json = status
		}
		return answer
	}
}

func TestWhatMatchesNoGPUIsNamedOnlyIfAllWereSeen(t *testing.T) {
	const (
		ruleTwo   = "rule 2 of gpus matches no GPU in the cluster"
		ruleThree = "rule 3 of gpus matches no GPU in the cluster"
		exclusion = "0000:ff:00.0 in --exclude-gpus (Helm: excludeGPUs) names no GPU in the cluster, so it keeps none from pods"
	)
	for name, test := range map[string]struct {
		args   string
		change func(*server)
		want   []string
	}{
		"the whole cluster":     {want: []string{ruleTwo, ruleThree, exclusion}},
		"a node is named":       {args: " a"},
		"a selector":            {args: " -l nvidia.com/gpu.present"},
		"nodes are forbidden":   {change: func(s *server) { s.forbidden = []string{"/nodes"} }},
		"a node has no pod":     {change: func(s *server) { s.addNode("c", "nvidia.com/gpu.present") }},
		"a pod has older rules": {change: func(s *server) { s.pods[1].Annotations = nil }, want: []string{exclusion}},
		"a node's driver is away": {
			change: func(s *server) { s.changeStatus("b", func(status *report.Status) { status.Devices = nil }) },
			want:   []string{ruleThree, exclusion},
		},
		"a GPU is lost": {
			change: func(s *server) { s.changeStatus("b", func(status *report.Status) { status.Devices[0].Model = "" }) },
			want:   []string{ruleThree, exclusion},
		},
		"a node has the excluded GPU": {
			change: func(s *server) { s.changeStatus("b", func(status *report.Status) { status.UnmatchedExclusions = nil }) },
			want:   []string{ruleTwo, ruleThree},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer("a", "b")
			s.giveRules("gpus: [{match: {node: b, model: h1*}, shares: 2}, {match: {model: '*A100*'}, shares: 2}, {match: {node: bb}, shares: 2}]")
			for _, node := range []string{"a", "b"} {
				s.changeStatus(node, func(status *report.Status) { status.UnmatchedExclusions = []string{"0000:ff:00.0"} })
			}
			if test.change != nil {
				test.change(s)
			}
			var decoded statusResult
			require.NoError(t, json.Unmarshal([]byte(s.run(t, "status -o json"+test.args).stdout), &decoded))
			text := s.run(t, "status"+test.args).stdout
			var messages []string
			for _, f := range decoded.Findings {
				messages = append(messages, f.Message)
				require.Contains(t, text, "warning setting-ignored: "+f.Message)
				require.Equal(t, 1, strings.Count(text, f.Fix))
			}
			require.Equal(t, test.want, messages)
		})
	}
}

func TestNothingIsCalledUnmatchedDuringARollout(t *testing.T) {
	settled := nodeStatus{Answered: true, Offered: map[string]int64{}, Status: report.Status{UnmatchedExclusions: []string{"0000:ff:00.0"}}}
	require.Len(t, findUnmatched([]nodeStatus{settled}), 1)
	rolling, stuck := settled, settled
	rolling.RollingOut = true
	stuck.podFindings = []diagnose.Finding{{Code: diagnose.RolloutStuck.Code}}
	require.Empty(t, findUnmatched([]nodeStatus{settled, rolling}))
	require.Empty(t, findUnmatched([]nodeStatus{settled, stuck}))
}

var sharedByRule = report.Purpose{
	Index: "0", UUID: "GPU-a", Offer: rules.Limit, Resource: transcoder, Shares: 4,
	Settings: rules.Settings{Offer: rules.Limit, Resource: transcoder, Shares: 4}, Sources: rules.Sources{"resource": "rule 1", "shares": "rule 1"},
}

func TestExplainKnowsTheNamesOfRules(t *testing.T) {
	amount := func(count int64) corev1.ResourceList {
		return corev1.ResourceList{transcoder: gpus(count)["nvidia.com/gpu"], "example.com/fpga": gpus(1)["nvidia.com/gpu"]}
	}
	start := func(node, ruleName string) *server {
		s := newServer("a")
		s.giveRules("gpus: [{resource: " + ruleName + "}]")
		pod := workload(node, 0)
		pod.Spec.Containers[0].Resources.Limits = amount(5)
		s.pods = append(s.pods, pod)
		return s
	}

	s := start("", transcoder)
	s.nodes[0].Status.Allocatable = amount(4)
	text := s.run(t, "explain ml/job").stdout
	require.Contains(t, text, "It asks for 5 of example.com/transcoder, and no node offers more than 4.")
	require.Contains(t, text, "asked: limit example.com/transcoder: 5\n")
	require.NotContains(t, text, "fpga")

	s = start("", transcoder)
	s.changeStatus("a", func(status *report.Status) {
		status.Purposes = report.Purposes{{Settings: sharedByRule.Settings, Change: rules.Pending}}
	})
	require.Contains(t, s.run(t, "explain ml/job").stdout, "No node offers example.com/transcoder yet: a rule gives that name on a, where the change waits")

	s = start("a", "renamed-since")
	s.alwaysAnswer(explained(report.Container{Container: "main", Outcome: "injected", GPUs: []string{"GPU-a"}, Purposes: report.Purposes{sharedByRule}}))
	text = s.run(t, "explain ml/job").stdout
	require.Contains(t, text, "asked: limit example.com/transcoder: 5\n")
	require.Contains(t, text, "rules: GPU 0 is offered as example.com/transcoder, 4 shares (rule 1: resource example.com/transcoder, shares 4)\n")
}

func TestDoctorShowsLikeNodesOnce(t *testing.T) {
	s := newServer("a", "b", "plain")
	s.answer = func(node, command string) nodeAnswer {
		if node == "plain" {
			return healthy(node, command)
		}
		return nodeAnswer{json: nodeDoctor{Ready: true, Purposes: report.Purposes{sharedByRule}}}
	}
	require.Equal(t, `a, b:
GPU | OFFERED AS | RULES
0 | example.com/transcoder, 4 shares | rule 1: resource example.com/transcoder, shares 4

Ready: 3 of 3 GPU nodes would serve a GPU container.
`, squeeze(s.run(t, "doctor").stdout))
}
