// Package node keeps nri-gpu's labels and its condition on the Node.
//
// It writes by server-side apply. So the Node's managedFields say what is ours, and what we leave out of a write is removed.
package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nri-gpu/nri-gpu/internal/kube/labels"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/kube/write"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// Writer makes one Node say what the snapshot does. It sends nothing while that is so.
type Writer struct {
	Log      logrus.FieldLogger
	Client   coreclient.CoreV1Interface
	Name     string
	Snapshot latest.Reader[*published.Snapshot]
	// Labels and Condition say which of the two the Node should have. The other is removed.
	Labels, Condition bool
	// Machine is the node's model, as its firmware names it.
	Machine string
}

// Run works until ctx ends, and outlasts an API server that is away.
func (w Writer) Run(ctx context.Context) {
	var watched latest.Value[*corev1.Node]
	go w.watch(ctx, &watched)
	backoff := write.Backoff{Log: w.Log}
	for ctx.Err() == nil {
		node, nodeChanged := watched.Watch()
		s, snapshotChanged := w.Snapshot.Watch()
		var err error
		if node != nil {
			err = errors.Join(w.writeLabels(ctx, node, s), w.writeCondition(ctx, node, s))
		}
		select {
		case <-ctx.Done():
		case <-nodeChanged:
		case <-snapshotChanged:
		case <-backoff.After(ctx, err):
		}
	}
}

// watch follows our own Node alone. It sets nil while there is none.
func (w Writer) watch(ctx context.Context, watched *latest.Value[*corev1.Node]) {
	set := func(object any) { watched.Set(object.(*corev1.Node)) }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(w.Client.RESTClient(), "nodes", "", fields.OneTermEqualSelector("metadata.name", w.Name)),
		ObjectType:    &corev1.Node{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    set,
			UpdateFunc: func(_, object any) { set(object) },
			DeleteFunc: func(any) { watched.Set(nil) },
		},
	})
	informer.RunWithContext(ctx)
}

func (w Writer) writeLabels(ctx context.Context, node *corev1.Node, s *published.Snapshot) error {
	var wanted labels.Labels
	if w.Labels {
		var known bool
		wanted, known = labels.For(s, w.Machine)
		if !known {
			return nil
		}
	}
	next := claim(node, wanted)
	if next.equal(owned(node)) {
		return nil
	}
	patch := applycorev1.Node(w.Name).WithLabels(next.labels)
	if next.taken != "" {
		patch.WithAnnotations(map[string]string{names.TakenLabels: next.taken})
	}
	// Without force, a label that another has set since we looked stays as it is, and this fails.
	_, err := w.Client.Nodes().Apply(ctx, patch, metav1.ApplyOptions{FieldManager: names.FieldManager})
	if err != nil {
		return fmt.Errorf("label the node: %w", err)
	}
	w.Log.WithField("count", len(next.labels)).Info("has set the node's labels")
	if next.taken != "" {
		w.Log.WithField("ours", next.taken).Warn("another program or a person has set these labels to other values, which stay; remove such a label to get ours")
	}
	return nil
}

func (w Writer) writeCondition(ctx context.Context, node *corev1.Node, s *published.Snapshot) error {
	if w.Condition && !s.OfRun() {
		return nil
	}
	old := conditionOf(node)
	patch := applycorev1.Node(w.Name)
	var wanted condition
	if w.Condition {
		wanted = health(s)
	}
	switch {
	case wanted == condition{} && !ownsStatus(node):
		return nil
	case wanted == condition{}:
	case wanted == condition{status: old.Status, reason: old.Reason, message: old.Message}:
		return nil
	default:
		patch.WithStatus(applycorev1.NodeStatus().WithConditions(wanted.after(old, time.Now())))
	}
	_, err := w.Client.Nodes().ApplyStatus(ctx, patch, metav1.ApplyOptions{FieldManager: names.FieldManager, Force: true})
	if err != nil {
		return fmt.Errorf("write the node's condition %s: %w", names.HealthCondition, err)
	}
	w.Log.WithField("status", wanted.status).WithField("reason", wanted.reason).Info("has set the node's condition " + names.HealthCondition)
	return nil
}
