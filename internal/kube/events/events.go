// Package events makes an Event of each incident that the daemon records.
package events

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/nri-gpu/nri-gpu/internal/kube/write"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// keptFor is how long an API server keeps an Event by default. A new process cannot tell whether an older incident has had its own.
const keptFor = time.Hour

// Writer creates the Events. Each is named after its incident, so the API server refuses a second one.
type Writer struct {
	Log       logrus.FieldLogger
	Client    coreclient.EventsGetter
	Node      string
	Incidents latest.Reader[rundir.Incidents]
}

// Run works until ctx ends. What happens while the API server is away is written when it is back.
func (w Writer) Run(ctx context.Context) {
	oldest := time.Now().Add(-keptFor)
	backoff := write.Backoff{Log: w.Log}
	var done map[string]bool
	for ctx.Err() == nil {
		incidents, changed := w.Incidents.Watch()
		var events []*corev1.Event
		for _, incident := range incidents.Recent {
			if incident.Time.After(oldest) {
				events = append(events, w.eventOf(incident))
			}
		}
		var err error
		done, err = w.createNew(ctx, events, done)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-backoff.After(ctx, err):
		}
	}
}

// createNew returns the names of the events that need no further try, and the last failure.
func (w Writer) createNew(ctx context.Context, events []*corev1.Event, wasDone map[string]bool) (done map[string]bool, failure error) {
	done = map[string]bool{}
	for _, event := range events {
		switch {
		case wasDone[event.Name]:
			done[event.Name] = true
		case failure != nil && !apierrors.IsForbidden(failure):
			// A refusal can be one namespace's own, such as its quota. Any other failure would only repeat.
		default:
			err := w.create(ctx, event)
			done[event.Name] = err == nil
			if err != nil {
				failure = err
			}
		}
	}
	return done, failure
}

// create fails only if another try can succeed.
func (w Writer) create(ctx context.Context, event *corev1.Event) error {
	_, err := w.Client.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
	namespaceIsGone := apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	switch {
	case err == nil, apierrors.IsAlreadyExists(err), namespaceIsGone:
		return nil
	case apierrors.IsInvalid(err):
		w.Log.WithError(err).WithField("event", event.Message).Warn("the API server refuses an Event")
		return nil
	default:
		return fmt.Errorf("create an Event in the namespace %s: %w", event.Namespace, err)
	}
}

func (w Writer) eventOf(incident rundir.Incident) *corev1.Event {
	// The kubelet also gives the node's name as its UID, and `kubectl describe node` looks for that.
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: w.Node, UID: types.UID(w.Node)}
	namespace := metav1.NamespaceDefault
	if pod := incident.Pod; pod.Name != "" {
		about = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID)}
		namespace = pod.Namespace
	}
	kind := corev1.EventTypeWarning
	if incident.Reason == rundir.GPURecovered {
		kind = corev1.EventTypeNormal
	}
	id := sha256.Sum256(fmt.Appendln(nil, w.Node, about.UID, incident.Time.UnixNano(), incident.BusID, incident.Reason, incident.Xid))
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("nri-gpu.%x", id[:12])},
		InvolvedObject: about,
		Type:           kind,
		Reason:         incident.Reason,
		Message:        write.Message(incident.Message),
		Source:         corev1.EventSource{Component: "nri-gpu", Host: w.Node},
		FirstTimestamp: metav1.NewTime(incident.Time),
		LastTimestamp:  metav1.NewTime(incident.Time),
		Count:          1,
	}
}
