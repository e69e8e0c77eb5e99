package usage

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	sampleEvery = 10 * time.Second
	// staleAfter is the age at which a sample is left out.
	staleAfter = 3 * sampleEvery
	// endAfter is how long the sampler outlives the last scrape.
	endAfter = 2 * time.Minute
	// retryAfter is the pause after a sampler that has failed.
	retryAfter = 30 * time.Second
	// beatEvery is how often Run shows that it is alive.
	beatEvery = time.Minute
)

var errStuck = errors.New("the process that asks NVML is stuck in the driver, and cannot be killed")

// Monitor keeps a sampler running while scrapes come and the snapshot allows it.
// Only the instance that has the node samples, so that a rollout does not give each series twice.
type Monitor struct {
	config   *config.Config
	snapshot latest.Reader[*snapshot.Snapshot]
	role     latest.Reader[rundir.Role]
	report   func(...diagnose.Finding)
	follow   func(context.Context, rundir.Sampler, Request, func(Sample)) error

	scrapedAt latest.Value[time.Time]
	newest    latest.Value[timedSample]
}

type timedSample struct {
	sample Sample
	at     time.Time
}

// NewMonitor starts nothing. Each call of report replaces the monitor's findings.
func NewMonitor(c *config.Config, s latest.Reader[*snapshot.Snapshot], role latest.Reader[rundir.Role], report func(...diagnose.Finding)) *Monitor {
	return &Monitor{config: c, snapshot: s, role: role, report: report, follow: Follow}
}

// Scrape returns the newest sample, or nil if that is stale. It waits for nothing.
func (m *Monitor) Scrape() Sample {
	m.scrapedAt.Set(time.Now())
	newest := m.newest.Get()
	if time.Since(newest.at) >= staleAfter {
		return nil
	}
	return newest.sample
}

// Run returns when ctx ends.
func (m *Monitor) Run(ctx context.Context, beat func()) error {
	for ctx.Err() == nil {
		beat()
		w := m.want()
		if w.request == nil {
			m.report()
			w.awaitChange(ctx, idle.Wait(beatEvery))
			continue
		}
		if failed := m.runSampler(ctx, *w.request, beat); failed {
			select {
			case <-ctx.Done():
			case <-time.After(retryAfter):
			}
		}
	}
	return nil
}

// wish is the sampler that should run, if any, with the signs that this may have changed.
type wish struct {
	request *Request
	// until is when the wish ends for lack of scrapes.
	until                                 time.Time
	snapshotChanged, roleChanged, scraped <-chan struct{}
}

func (m *Monitor) want() wish {
	s, snapshotChanged := m.snapshot.Watch()
	role, roleChanged := m.role.Watch()
	scrapedAt, scraped := m.scrapedAt.Watch()
	w := wish{until: scrapedAt.Add(endAfter), snapshotChanged: snapshotChanged, roleChanged: roleChanged, scraped: scraped}
	if role == rundir.Standby || !s.Proven() || !time.Now().Before(w.until) {
		return w
	}
	// The snapshot's own findings say why there is no request.
	if request, err := NewRequest(m.config, s, sampleEvery); err == nil {
		w.request = &request
	}
	return w
}

func (w wish) awaitChange(ctx context.Context, atMost time.Duration) {
	select {
	case <-ctx.Done():
	case <-w.snapshotChanged:
	case <-w.roleChanged:
	case <-w.scraped:
	case <-time.After(atMost):
	}
}

// runSampler returns when the sampler has really ended, so that there is never a second.
func (m *Monitor) runSampler(ctx context.Context, request Request, beat func()) (failed bool) {
	running, stop := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		stop(m.follow(running, rundir.MetricsSampler, request, func(sample Sample) {
			m.newest.Set(timedSample{sample, time.Now()})
			m.report()
		}))
	}()
	err := m.supervise(running, request, beat)
	stop(nil)
	if ctx.Err() != nil {
		return false
	}
	if err != nil {
		m.report(diagnose.UseUnknown.With(err))
	}
	for {
		beat()
		select {
		case <-ctx.Done():
			return false
		case <-ended:
			m.newest.Set(timedSample{})
			return err != nil
		case <-time.After(beatEvery):
			m.report(diagnose.UseUnknown.With(errStuck))
		}
	}
}

// supervise returns nil when the sampler is no longer wanted, and an error when it has ended or fallen silent.
func (m *Monitor) supervise(running context.Context, request Request, beat func()) error {
	startedAt := time.Now()
	for running.Err() == nil {
		beat()
		w := m.want()
		if !reflect.DeepEqual(w.request, &request) {
			return nil
		}
		dueAt := m.newest.Get().at.Add(sampleEvery)
		if dueAt.Before(startedAt) {
			dueAt = startedAt
		}
		patience := time.Until(dueAt.Add(m.config.NVMLTimeout))
		if patience <= 0 {
			return fmt.Errorf("the driver did not answer within %s", m.config.NVMLTimeout)
		}
		w.awaitChange(running, min(patience, time.Until(w.until), beatEvery))
	}
	return context.Cause(running)
}
