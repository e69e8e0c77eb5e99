package events

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// server fails in ways that would take a real one hours. test/cluster has the real one.
type server struct {
	coreclient.EventInterface
	mu sync.Mutex
	// failures is by namespace.
	failures map[string]error
	requests int
	// created holds the message of each Event.
	created []string
}

func (s *server) Events(string) coreclient.EventInterface { return s }

func (s *server) Create(_ context.Context, event *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if err := s.failures[event.Namespace]; err != nil {
		return nil, err
	}
	s.created = append(s.created, event.Message)
	return event, nil
}

// anHourLater lets the time pass with these failures, and returns what has been created so far, and the requests of that hour.
func (s *server) anHourLater(failures map[string]error, meanwhile func()) (created []string, requests int) {
	s.mu.Lock()
	s.failures, s.requests = failures, 0
	s.mu.Unlock()
	meanwhile()
	time.Sleep(time.Hour)
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.created), s.requests
}

func TestEachIncidentIsWrittenOnceWhateverFailsMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &server{}
		var incidents latest.Value[rundir.Incidents]
		add := func(namespace, message string, age time.Duration) {
			incident := rundir.Incident{Time: time.Now().Add(-age), Pod: rundir.Pod{Namespace: namespace, Name: "job", UID: message}, Message: message}
			incidents.Set(rundir.Incidents{Recent: append(slices.Clone(incidents.Get().Recent), incident)})
		}
		log := logrus.New()
		log.SetOutput(io.Discard)

		created, _ := api.anHourLater(nil, func() {
			add("ml", "expired", 2*time.Hour)
			add("ml", "recent", time.Minute)
			go Writer{Log: log, Client: api, Node: "node", Incidents: &incidents}.Run(t.Context())
		})
		require.Equal(t, []string{"recent"}, created)

		away := errors.New("connection refused")
		_, requests := api.anHourLater(map[string]error{"full": away, "gone": away, "ml": away}, func() {
			add("full", "over the quota", 0)
			add("gone", "too late", 0)
			add("ml", "while away", 0)
		})
		require.Less(t, requests, 200, "it asks once in each round")

		created, _ = api.anHourLater(map[string]error{
			"full": apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("exceeded quota")),
			"gone": apierrors.NewNotFound(corev1.Resource("namespaces"), "gone"),
		}, func() {})
		require.Equal(t, []string{"recent", "while away"}, created)

		created, requests = api.anHourLater(nil, func() {})
		require.Equal(t, []string{"recent", "while away", "over the quota"}, created)
		require.Equal(t, 1, requests)
	})
}
