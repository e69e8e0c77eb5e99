package agent

import (
	"context"
	"time"

	"github.com/nri-gpu/nri-gpu/plugin"
)

// One container is restarted in each round at most, so that a node's workloads do not all go at once.
const missedEvery = 2 * time.Second

// watchMissed reports the containers that lack their GPU, and restarts them if that is asked for.
func (a *agent) watchMissed(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-a.firstPass:
	}
	// tries counts the attempts at each missed container, so that one that cannot be stopped does not hold up the rest.
	tries := map[string]int{}
	for round := 0; ; round++ {
		missed := a.plugin.Missed()
		a.metrics.Missed.Set(float64(len(missed)))
		current := map[string]int{}
		var next *plugin.Report
		for i, report := range missed {
			count, known := tries[report.ContainerID]
			if current[report.ContainerID] = count; !known {
				a.logReport(report)
			}
			if report.Restartable && (next == nil || count < current[next.ContainerID]) {
				next = &missed[i]
			}
		}
		if tries = current; a.RestartMissed && next != nil && a.plugin.Connected() {
			tries[next.ContainerID]++
			a.restart(ctx, *next)
		}
		if round == 1 {
			a.checkRuntime(ctx)
		}
		if !sleep(ctx, missedEvery) {
			return
		}
	}
}

func (a *agent) restart(ctx context.Context, report plugin.Report) {
	killed, err := a.Runtime.Kill(ctx, report.ContainerID)
	switch {
	case killed:
		a.metrics.Restarts.Inc()
		a.logAbout(report).Warn("stopped a missed container, so that the kubelet creates it again")
	case err != nil && ctx.Err() == nil:
		a.logAbout(report).WithError(err).Error("cannot stop a missed container")
	}
}
