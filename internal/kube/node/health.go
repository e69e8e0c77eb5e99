package node

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/kube/write"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// condition is GPUsHealthy without its times. The zero value is none.
type condition struct {
	status          corev1.ConditionStatus
	reason, message string
}

// health is False only for a fault, and not for what passes by itself, because other programs drain or reboot a node for that.
func health(s *published.Snapshot) condition {
	var failed, passing []string
	for _, gpu := range s.GPUs {
		a, _ := s.Assignment(gpu.UUID)
		text := fmt.Sprintf("%s: %s", gpu, gpu.Fault)
		isResetting := s.Resetting != "" && gpu.BusID == s.Resetting
		switch {
		case gpu.State() == discovery.Failed && !isResetting:
			failed = append(failed, text)
		case gpu.State() == discovery.Failed, gpu.State() == discovery.Joining, a.IsBeingCut():
			passing = append(passing, text)
		}
	}
	switch {
	case len(failed) > 0:
		return condition{corev1.ConditionFalse, "GPUFailed", write.Message(strings.Join(failed, ". "))}
	case len(passing) > 0:
		return condition{corev1.ConditionUnknown, "GPUWaiting", write.Message(strings.Join(passing, ". "))}
	case s.NoCard():
		return condition{}
	case s.Findings.Has(diagnose.ModulesNotLoaded.Code, diagnose.PersistencedAbsent.Code) && !s.Usable():
		// Every boot passes through this.
		return condition{corev1.ConditionUnknown, "GPUWaiting", write.Message(s.Findings.Blocker().String())}
	case !s.Usable():
		return condition{corev1.ConditionFalse, "DriverUnusable", write.Message(s.Findings.Blocker().String())}
	default:
		return condition{corev1.ConditionTrue, "GPUsHealthy", "every GPU that is meant for pods is healthy"}
	}
}

// conditionOf returns the zero value if the Node has none of ours.
func conditionOf(node *corev1.Node) corev1.NodeCondition {
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == names.HealthCondition })
	if i < 0 {
		return corev1.NodeCondition{}
	}
	return node.Status.Conditions[i]
}

// after returns the condition that follows an old one. Its heartbeat is that of the last change, because an idle node sends nothing.
func (c condition) after(old corev1.NodeCondition, now time.Time) *applycorev1.NodeConditionApplyConfiguration {
	since := metav1.NewTime(now)
	if old.Status == c.status {
		since = old.LastTransitionTime
	}
	return applycorev1.NodeCondition().WithType(names.HealthCondition).
		WithStatus(c.status).WithReason(c.reason).WithMessage(c.message).
		WithLastTransitionTime(since).WithLastHeartbeatTime(metav1.NewTime(now))
}
