package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
)

const (
	// beatEvery is how often a loop that has nothing to do shows that it is alive.
	beatEvery = time.Minute
	// stuckAfter is how long a loop may go without doing so.
	stuckAfter = 2 * time.Minute
	// stopWithin fits in the kubelet's grace period. A loop that is stuck in the kernel must not keep the process.
	stopWithin = 10 * time.Second
)

// loopFunc runs until ctx ends, and calls beat at least every beatEvery.
type loopFunc func(ctx context.Context, beat func()) error

type loop struct {
	name       string
	run        loopFunc
	stuckAfter time.Duration
	lastBeat   latest.Value[time.Time]
}

func (l *loop) beat() { l.lastBeat.Set(time.Now()) }

// supervisor runs the loops, and knows when each last showed life.
type supervisor struct{ loops []*loop }

func (s *supervisor) add(name string, run loopFunc) { s.addSlow(name, stuckAfter, run) }

// addSlow adds a loop of which one step may take that long.
func (s *supervisor) addSlow(name string, stuckAfter time.Duration, run loopFunc) {
	l := &loop{name: name, run: run, stuckAfter: stuckAfter}
	l.beat()
	s.loops = append(s.loops, l)
}

// run returns when all loops have ended. The end of one ends the others.
func (s *supervisor) run(parent context.Context) error {
	group, ctx := errgroup.WithContext(parent)
	for _, l := range s.loops {
		group.Go(func() error {
			err := l.run(ctx, l.beat)
			if err == nil && ctx.Err() == nil {
				return fmt.Errorf("the %s ended by itself", l.name)
			}
			return err
		})
	}
	ended := make(chan error, 1)
	go func() { ended <- group.Wait() }()
	<-ctx.Done()
	select {
	case err := <-ended:
		return err
	case <-time.After(stopWithin):
		return errors.Join(errors.New("a loop is stuck, and did not end"), context.Cause(ctx))
	}
}

// check names a loop that is stuck.
func (s *supervisor) check() error {
	for _, l := range s.loops {
		if time.Since(l.lastBeat.Get()) > l.stuckAfter {
			return fmt.Errorf("the %s is stuck", l.name)
		}
	}
	return nil
}

// sleep waits for at most the time, for ctx's end, or for a change. changed may be nil.
func sleep(ctx context.Context, d time.Duration, changed <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-changed:
	case <-idle.After(d):
	}
}
