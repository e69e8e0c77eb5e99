package usage

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// bench is a running Monitor whose sampler is played by follow.
type bench struct {
	*Monitor
	snapshot latest.Value[*snapshot.Snapshot]
	role     latest.Value[rundir.Role]
	findings latest.Value[diagnose.Findings]
	beatAt   latest.Value[time.Time]

	started, alive atomic.Int32
	// While stuck is set, the sampler neither answers nor ends. While broken is set, it fails at its start.
	stuck, broken atomic.Bool
}

func twoGPUs() *snapshot.Snapshot {
	return &snapshot.Snapshot{DriverVersion: "570.1", GPUs: []discovery.GPU{{UUID: "a"}, {UUID: "b", Minor: 1}}}
}

func newBench(t *testing.T) *bench {
	b := &bench{}
	b.snapshot.Set(twoGPUs())
	b.role.Set(rundir.Owner)
	settings := &config.Config{HostRoot: t.TempDir(), NVMLTimeout: 45 * time.Second}
	b.Monitor = NewMonitor(settings, &b.snapshot, &b.role, func(found ...diagnose.Finding) { b.findings.Set(found) })
	b.Monitor.follow = b.follow
	go func() { _ = b.Run(t.Context(), func() { b.beatAt.Set(time.Now()) }) }()
	return b
}

func (b *bench) follow(ctx context.Context, _ rundir.Sampler, request Request, got func(Sample)) error {
	b.started.Add(1)
	b.alive.Add(1)
	defer b.alive.Add(-1)
	if b.broken.Load() {
		return errors.New("it crashed")
	}
	for ctx.Err() == nil {
		sample := Sample{}
		for _, gpu := range request.GPUs {
			sample[gpu.UUID] = Reading{}
		}
		got(sample)
		select {
		case <-ctx.Done():
		case <-time.After(request.Every):
		}
		for b.stuck.Load() {
			time.Sleep(time.Second)
		}
	}
	return errors.New("it was killed")
}

// scrapeFor scrapes at once, and then every 5 s. It returns the last result.
func (b *bench) scrapeFor(d time.Duration) Sample {
	b.Scrape()
	synctest.Wait()
	for end := time.Now().Add(d); time.Now().Before(end); b.Scrape() {
		time.Sleep(5 * time.Second)
		synctest.Wait()
	}
	return b.Scrape()
}

func TestOneSamplerRunsFromTheFirstScrapeUntilTwoMinutesAfterTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		time.Sleep(time.Hour)
		require.Zero(t, b.started.Load())

		require.Len(t, b.scrapeFor(time.Hour), 2)
		b.snapshot.Set(twoGPUs())
		time.Sleep(119 * time.Second)
		require.EqualValues(t, 1, b.alive.Load())
		require.EqualValues(t, 1, b.started.Load(), "a new snapshot of the same GPUs changes nothing")
		time.Sleep(2 * time.Second)
		require.Zero(t, b.alive.Load())
		require.Empty(t, b.findings.Get())
	})
}

func TestTheSamplerFollowsTheSnapshotAtOnce(t *testing.T) {
	cut := func(phase rules.Phase) func(*snapshot.Snapshot) {
		return func(s *snapshot.Snapshot) {
			s.Assignments = []rules.Assignment{{GPU: "b", ChangesMIG: true, Phase: phase}}
		}
	}
	for name, row := range map[string]struct {
		change                func(*snapshot.Snapshot)
		wantGPUs, wantStarted int
	}{
		"a reset":                        {change: func(s *snapshot.Snapshot) { s.Resetting = "0000:01:00.0" }, wantStarted: 1},
		"a MIG change that is near":      {change: cut(rules.Withdrawn), wantStarted: 1},
		"a MIG change that runs":         {change: cut(rules.Changing), wantStarted: 1},
		"a MIG change that must wait":    {change: cut(rules.Pending), wantGPUs: 2, wantStarted: 1},
		"a driver that has gone":         {change: func(s *snapshot.Snapshot) { s.Findings = diagnose.Findings{diagnose.NVMLFailed.With("gone")} }, wantStarted: 1},
		"another instance's snapshot":    {change: func(s *snapshot.Snapshot) { s.Inherited = true }, wantStarted: 1},
		"another driver":                 {change: func(s *snapshot.Snapshot) { s.DriverVersion = "580.1" }, wantGPUs: 2, wantStarted: 2},
		"a GPU that is withheld":         {change: func(s *snapshot.Snapshot) { s.GPUs[1].SetState(discovery.Withheld, "a rule") }, wantGPUs: 1, wantStarted: 2},
		"a GPU that has failed":          {change: func(s *snapshot.Snapshot) { s.GPUs[1].SetState(discovery.Failed, "lost") }, wantGPUs: 1, wantStarted: 2},
		"a GPU that has new MIG devices": {change: func(s *snapshot.Snapshot) { s.GPUs[1].MIG = []discovery.MIGDevice{{UUID: "m"}} }, wantGPUs: 2, wantStarted: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBench(t)
				require.Len(t, b.scrapeFor(time.Minute), 2)
				changed := twoGPUs()
				row.change(changed)
				b.snapshot.Set(changed)
				synctest.Wait()
				require.EqualValues(t, min(row.wantGPUs, 1), b.alive.Load())
				require.EqualValues(t, row.wantStarted, b.started.Load())
				require.Len(t, b.Scrape(), row.wantGPUs)
				require.Empty(t, b.findings.Get())
			})
		})
	}
}

func TestOnlyTheInstanceThatHasTheNodeSamples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.role.Set(rundir.Standby)
		require.Empty(t, b.scrapeFor(time.Minute))
		require.Zero(t, b.started.Load())
		b.role.Set(rundir.Owner)
		synctest.Wait()
		require.Len(t, b.Scrape(), 2)
	})
}

func TestASamplerThatCannotBeKilledGetsNoSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.scrapeFor(0)
		b.stuck.Store(true)
		require.Len(t, b.scrapeFor(25*time.Second), 2)
		require.Empty(t, b.scrapeFor(5*time.Second), "a sample of 30 s is stale")
		b.scrapeFor(30 * time.Second)
		require.Contains(t, b.findings.Get()[0].Message, "did not answer within 45s")

		b.scrapeFor(time.Hour)
		require.Contains(t, b.findings.Get()[0].Message, "cannot be killed")
		require.EqualValues(t, 1, b.started.Load())
		require.LessOrEqual(t, time.Since(b.beatAt.Get()), time.Minute, "a restart of the pod would not help")

		b.stuck.Store(false)
		require.Len(t, b.scrapeFor(time.Minute), 2)
		require.Empty(t, b.findings.Get())
	})
}

func TestASamplerThatFailsIsTriedAgainSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		b.broken.Store(true)
		require.Empty(t, b.scrapeFor(100*time.Second))
		require.EqualValues(t, 4, b.started.Load())
		require.Contains(t, b.findings.Get()[0].Message, "it crashed")
		b.broken.Store(false)
		require.Len(t, b.scrapeFor(30*time.Second), 2)
		require.Empty(t, b.findings.Get())
	})
}
