package agent

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/publish"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/sample"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func valueOf[T any](value T) *latest.Value[T] {
	v := &latest.Value[T]{}
	v.Set(value)
	return v
}

func usableSnapshot() *snapshot.Snapshot {
	s := &snapshot.Snapshot{Driver: &discovery.Driver{}, Generation: &stage.Generation{}}
	s.Spec, s.GPUs = sample.Snapshot()
	return s
}

// startLoop runs a loop until the test ends, or until the function that it returns is called.
func startLoop(t *testing.T, run loopFunc) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = run(ctx, func() {}) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.NoError(t, node.Await(time.Minute, func() error {
		if !holds() {
			return errors.New("waiting until " + what)
		}
		return nil
	}))
}

// startPublisher starts a serving instance whose spec has its name in a variable. stop ends the instance.
func startPublisher(t *testing.T, host tools.Tree, name string) (role latest.Reader[rundir.Role], stop func()) {
	return startPublisherWith(t, host, name, valueOf(snapshot.Xids{}))
}

func startPublisherWith(t *testing.T, host tools.Tree, name string, xids latest.Reader[snapshot.Xids]) (role latest.Reader[rundir.Role], stop func()) {
	log, _ := test.NewNullLogger()
	c := &config.Config{HostRoot: string(host), ValidatorFiles: true, Flags: map[string]string{"state-dir": name}}
	s := usableSnapshot()
	s.Spec.ContainerEdits.Env = []string{name + "=1"}
	dir := rundir.At(c.HostRoot)
	p := &publisher{
		log: log, dir: dir, presence: tools.Must(dir.Join(nil)), files: publish.New(c, "/driver"),
		snapshot: valueOf(s), xids: xids, connected: valueOf(true), settings: valueOf(c), findings: valueOf(diagnose.Findings{}),
		recorded: func() rules.Holds { return rules.Holds{} },
		canOffer: func() error { return nil }, blockOffer: func(*diagnose.Finding) {},
		role: valueOf(rundir.Standby), events: make(eventQueue, 100), report: func(...diagnose.Finding) {},
	}
	stopLoop := startLoop(t, p.run)
	t.Cleanup(p.presence.Leave)
	return p.role, func() {
		stopLoop()
		p.leave()
		p.presence.Leave()
	}
}

const toolkitReady = "/run/nvidia/validations/toolkit-ready"

func TestTheOwnerPutsBackEachFile(t *testing.T) {
	damages := map[string]func(tools.Tree, string){
		"deleted":  func(host tools.Tree, name string) { host.Remove(name) },
		"replaced": func(host tools.Tree, name string) { tools.Check(os.WriteFile(host.Place(name), []byte("{}"), 0o644)) },
	}
	for _, name := range []string{rundir.Path, rundir.Path + "/presence", rundir.Path + "/status.json", rundir.Path + "/settings.json", "/run/cdi", cdi.SpecPath} {
		for how, damage := range damages {
			if name == "/run/cdi" && how == "replaced" {
				continue // That folder is not ours.
			}
			t.Run(name+" "+how, func(t *testing.T) {
				t.Parallel()
				host := tools.Tree(t.TempDir())
				dir := rundir.At(string(host))
				isWhole := func() bool {
					s := snapshot.Load(dir)
					hasOwnFiles := s != nil && len(s.GPUs) == 4 && dir.LoadSettings()["state-dir"] == "OWNER"
					return hasOwnFiles && dir.Any(rundir.Prepared) && strings.Contains(host.Read(cdi.SpecPath), "OWNER=1")
				}
				startPublisher(t, host, "OWNER")
				eventually(t, "the files are written", isWhole)
				damage(host, name)
				eventually(t, "they are whole again", isWhole)
			})
		}
	}
}

func TestAnXidIsSavedThoughItChangesNoSnapshot(t *testing.T) {
	host := tools.Tree(t.TempDir())
	dir := rundir.At(string(host))
	xids := valueOf(snapshot.Xids{})
	_, stop := startPublisherWith(t, host, "OWNER", xids)
	eventually(t, "the files are written", func() bool { return dir.LoadSettings() != nil })

	xids.Set(xids.Get().With("a", 119))
	eventually(t, "the first is saved", func() bool { return len(snapshot.LoadXids(dir)) == 1 })
	xids.Set(xids.Get().With("b", 119))
	stop()
	require.Len(t, snapshot.LoadXids(dir), 2)
}

func TestAStandbyWritesNothingUntilTheOwnerLeaves(t *testing.T) {
	host := tools.Tree(t.TempDir())
	dir := rundir.At(string(host))
	_, stopOld := startPublisher(t, host, "OLD")
	eventually(t, "the first has written", func() bool { return dir.LoadSettings() != nil })
	toolkit := tools.Must(os.Stat(host.Path(toolkitReady)))

	role, stopNew := startPublisher(t, host, "NEW")
	for range 3 {
		host.Remove(cdi.SpecPath)
		eventually(t, "the spec is back", func() bool { return host.Has(cdi.SpecPath) })
		require.Contains(t, host.Read(cdi.SpecPath), "OLD=1")
		require.Equal(t, rundir.Standby, role.Get())
	}
	stopOld()
	eventually(t, "the second has written", func() bool { return dir.LoadSettings()["state-dir"] == "NEW" })
	require.Contains(t, host.Read(cdi.SpecPath), "NEW=1")
	require.Equal(t, toolkit.ModTime(), tools.Must(os.Stat(host.Path(toolkitReady))).ModTime())
	stopNew()
	require.False(t, host.Has(toolkitReady))
	require.True(t, host.Has(cdi.SpecPath))
}
