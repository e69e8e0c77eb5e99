package node

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/kube/labels"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

func TestWhoseLabelItIs(t *testing.T) {
	const us, them = names.FieldManager, "nfd-master"
	for name, c := range map[string]struct {
		// present is the label's value on the node, if it has one. We want "new".
		present   string
		managers  []string
		wantSet   bool
		wantTaken string
	}{
		"one that is absent is ours":               {wantSet: true},
		"one that only we have set is ours":        {present: "old", managers: []string{us}, wantSet: true},
		"another's value stays, and is reported":   {present: "old", managers: []string{them}, wantTaken: "key=new"},
		"another's with our value is left to them": {present: "new", managers: []string{them}},
		"one that both have set is left to them":   {present: "old", managers: []string{us, them}, wantTaken: "key=new"},
		"one that nobody owns was not set by us":   {present: "old", wantTaken: "key=new"},
	} {
		node := &corev1.Node{}
		if c.present != "" {
			node.Labels = map[string]string{"key": c.present}
		}
		for _, manager := range c.managers {
			fields := &metav1.FieldsV1{}
			fields.SetRawString(`{"f:metadata": {"f:labels": {".": {}, "f:key": {}}}}`)
			node.ManagedFields = append(node.ManagedFields, metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: fields})
		}
		got := claim(node, labels.Labels{"key": "new"})
		require.Equal(t, c.wantSet, got.labels["key"] == "new", name)
		require.Equal(t, c.wantTaken, got.taken, name)
	}
}

func TestTheCondition(t *testing.T) {
	healthy := discovery.GPU{UUID: "GPU-a", BusID: "a"}
	failed := discovery.GPU{Index: 1, UUID: "GPU-b", BusID: "b", Fault: "it is \x1b[2Jlost"}
	withheld := discovery.GPU{UUID: "GPU-c", Fault: "it is withheld", Excluded: true}
	for name, c := range map[string]struct {
		snapshot                  published.Snapshot
		wantStatus                corev1.ConditionStatus
		wantReason, wantInMessage string
	}{
		"a GPU that is kept from pods is no fault": {
			snapshot:   published.Snapshot{GPUs: []discovery.GPU{healthy, withheld}},
			wantStatus: "True", wantReason: "GPUsHealthy",
		},
		"one of two has failed": {
			snapshot:   published.Snapshot{GPUs: []discovery.GPU{healthy, failed}},
			wantStatus: "False", wantReason: "GPUFailed", wantInMessage: "GPU 1 (GPU-b at b): it is ",
		},
		"a reset is no fault": {
			snapshot:   published.Snapshot{GPUs: []discovery.GPU{failed}, Resetting: "b"},
			wantStatus: "Unknown", wantReason: "GPUWaiting",
		},
		"nor is a change of MIG devices": {
			snapshot: published.Snapshot{
				GPUs:        []discovery.GPU{withheld},
				Assignments: []rules.Assignment{{GPU: "GPU-c", ChangesMIG: true, Phase: rules.Changing}},
				Findings:    diagnose.Findings{{Code: "rule-pending", Severity: diagnose.Error}},
			},
			wantStatus: "Unknown", wantReason: "GPUWaiting",
		},
		"nor is a driver that a boot has yet to load": {
			snapshot:   published.Snapshot{Findings: diagnose.Findings{{Code: "modules-not-loaded", Severity: diagnose.Error}}},
			wantStatus: "Unknown", wantReason: "GPUWaiting", wantInMessage: "[modules-not-loaded]",
		},
		"the driver is away": {
			snapshot:   published.Snapshot{Findings: diagnose.Findings{{Code: "nvml-failed", Severity: diagnose.Error, Message: strings.Repeat("é", 2000)}}},
			wantStatus: "False", wantReason: "DriverUnusable", wantInMessage: "[nvml-failed]",
		},
		"a node with no GPU for pods has none": {
			snapshot: published.Snapshot{GPUs: []discovery.GPU{withheld}, Findings: diagnose.Findings{diagnose.AllExcluded.With()}},
		},
	} {
		got := health(&c.snapshot)
		require.Equal(t, c.wantStatus, got.status, name)
		require.Equal(t, c.wantReason, got.reason, name)
		require.Contains(t, got.message, c.wantInMessage, name)
		require.NotContains(t, got.message, "\x1b", name)
		require.LessOrEqual(t, len(got.message), 1024, name)
	}
}

func TestOnlyANewStatusIsATransition(t *testing.T) {
	then, now := time.Unix(1000, 0), time.Unix(2000, 0)
	old := corev1.NodeCondition{Status: "False", Message: "one has failed", LastTransitionTime: metav1.NewTime(then)}
	require.Equal(t, then, condition{status: "False", message: "two have failed"}.after(old, now).LastTransitionTime.Time)
	require.Equal(t, now, condition{status: "True"}.after(old, now).LastTransitionTime.Time)
}
