package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/holders"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

const (
	created = api.ContainerState_CONTAINER_CREATED
	running = api.ContainerState_CONTAINER_RUNNING
	stopped = api.ContainerState_CONTAINER_STOPPED
)

var (
	served      = plugin.Report{Outcome: plugin.Injected}
	surelyLacks = plugin.Report{Outcome: plugin.Missed, Restartable: true}
	mayLack     = plugin.Report{Outcome: plugin.Missed}
)

type fakeContainer struct {
	id    string
	state api.ContainerState
	// looks holds what each look at the container finds. The last repeats.
	looks []plugin.Report
	err   error
}

// fakeContainerd is the runtime and the judge of its containers.
type fakeContainerd struct {
	containers []fakeContainer

	mu     sync.Mutex
	killed []string
}

func (f *fakeContainerd) killedSoFar() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.killed)
}

func (f *fakeContainerd) find(id string) *fakeContainer {
	return &f.containers[slices.IndexFunc(f.containers, func(c fakeContainer) bool { return c.id == id })]
}

func (f *fakeContainerd) List(_ context.Context, wanted func(cri.Container) bool) (*cri.Listing, error) {
	listing := &cri.Listing{}
	for _, fake := range f.containers {
		c := cri.Container{Ctr: &api.Container{Id: fake.id, State: fake.state}, Err: fake.err}
		c.Described = wanted(c) && fake.err == nil
		listing.Containers = append(listing.Containers, c)
	}
	return listing, nil
}

func (f *fakeContainerd) Kill(_ context.Context, id string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.killed = append(f.killed, id)
	f.find(id).state = stopped
	return nil
}

func (f *fakeContainerd) Explain(_ *api.PodSandbox, ctr *api.Container) plugin.Report {
	fake := f.find(ctr.GetId())
	report := fake.looks[0]
	if len(fake.looks) > 1 {
		fake.looks = fake.looks[1:]
	}
	report.ContainerID = fake.id
	return report
}

func (*fakeContainerd) Missed() []plugin.Report { return nil }

func (*fakeContainerd) CheckSocket(context.Context) error { return nil }

func (*fakeContainerd) LastListing() plugin.Listing { return plugin.Listing{} }

// newWatcher returns the watcher of an owner that is connected, and restarts missed containers.
func newWatcher(t *testing.T, containerd *fakeContainerd) (*containerWatcher, *test.Hook) {
	log, entries := test.NewNullLogger()
	root := t.TempDir()
	return &containerWatcher{
		config: &config.Config{Log: log, HostRoot: root, RestartMissed: true}, metrics: newMetrics(gauges{}), runtime: containerd, judge: containerd,
		finder: holders.NewFinder(hostfs.Root(root), "/kubelet"), refusals: rundir.Refusals[plugin.Report](rundir.At(root)),
		snapshot: valueOf(usableSnapshot()), connected: valueOf(true), role: valueOf(rundir.Owner), lastGrant: valueOf(time.Time{}),
		view: valueOf(containersView{}), report: func(...diagnose.Finding) {}, events: make(eventQueue, 1000),
	}, entries
}

func TestWhatTheWatcherDoes(t *testing.T) {
	lacking := fakeContainer{id: "a", state: running, looks: []plugin.Report{surelyLacks}}
	inherited := usableSnapshot()
	inherited.Inherited = true
	for name, c := range map[string]struct {
		containers []fakeContainer
		change     func(*containerWatcher)

		killed         []string
		logged, missed int
		finding        string
	}{
		"one that lacks its GPU":     {containers: []fakeContainer{lacking}, killed: []string{"a"}, logged: 1},
		"in report mode":             {containers: []fakeContainer{lacking}, change: func(w *containerWatcher) { w.config.RestartMissed = false }, logged: 1, missed: 1},
		"while we are not connected": {containers: []fakeContainer{lacking}, change: func(w *containerWatcher) { w.connected = valueOf(false) }, logged: 1, missed: 1},
		"while we are a standby":     {containers: []fakeContainer{lacking}, change: func(w *containerWatcher) { w.role = valueOf(rundir.Standby) }, logged: 1, missed: 1},
		"beside a released instance": {containers: []fakeContainer{lacking}, change: func(w *containerWatcher) { w.role = valueOf(rundir.OfferOnly) }, logged: 1, missed: 1},
		"before a pass of our own":   {containers: []fakeContainer{lacking}, change: func(w *containerWatcher) { w.snapshot = valueOf(inherited) }, logged: 1, missed: 1},
		"one in doubt":               {containers: []fakeContainer{{id: "a", state: running, looks: []plugin.Report{mayLack}}}, logged: 1, missed: 1},
		"one that has it by the last look": {
			containers: []fakeContainer{{id: "a", state: running, looks: []plugin.Report{surelyLacks, served}}}, logged: 1,
		},
		"one that has not started": {containers: []fakeContainer{{id: "a", state: created, looks: []plugin.Report{surelyLacks}}}},
		"one that has ended":       {containers: []fakeContainer{{id: "a", state: stopped, looks: []plugin.Report{mayLack}}}, logged: 1},
		"one beside a sibling that is served": {
			containers: []fakeContainer{{id: "side", state: running, looks: []plugin.Report{served}}, lacking}, killed: []string{"a"}, logged: 1,
		},
		"one beside a container that cannot be described": {
			containers: []fakeContainer{{id: "bad", state: running, err: errors.New("no spec")}, lacking}, killed: []string{"a"}, logged: 1, finding: "containers-unreadable",
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			containerd := &fakeContainerd{containers: c.containers}
			w, log := newWatcher(t, containerd)
			if c.change != nil {
				c.change(w)
			}
			stop := startLoop(t, w.run)
			time.Sleep(5 * time.Minute)
			stop()

			logged := 0
			for _, entry := range log.AllEntries() {
				logged += oneIf(entry.Message == "missed")
			}
			view := w.view.Get()
			require.Equal(t, c.killed, containerd.killed, name)
			require.Equal(t, c.logged, logged, name)
			require.Equal(t, c.missed, view.missed, name)
			require.Equal(t, c.finding != "", view.findings.Has(c.finding), name)
			require.Equal(t, c.finding == "", view.hasAllHolders, name)
		})
	}
}

func TestKillsAreSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		containerd := &fakeContainerd{}
		for _, id := range []string{"a", "b", "c"} {
			containerd.containers = append(containerd.containers, fakeContainer{id: id, state: running, looks: []plugin.Report{surelyLacks}})
		}
		w, _ := newWatcher(t, containerd)
		current := valueOf(usableSnapshot())
		w.snapshot = current
		startLoop(t, w.run)
		for want := 1; want <= 3; want++ {
			for range 5 {
				current.Set(usableSnapshot())
				synctest.Wait()
			}
			require.Len(t, containerd.killedSoFar(), want)
			time.Sleep(busyEvery)
		}
	})
}
