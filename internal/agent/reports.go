package agent

import (
	"context"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

func (a *agent) onRequest(report plugin.Report, took time.Duration) {
	a.metrics.countRequest(report, took)
	if report.Outcome == plugin.Untouched && report.Asked == "" {
		return
	}
	a.logReport(report)
	if len(report.GPUs) > 0 {
		a.soonWatcher.Reset(busyEvery)
	}
	select {
	case a.answers <- report:
	default:
		a.metrics.dropped.Inc()
	}
}

// record is the recorder, which owns the journal of refusals.
func (a *agent) record(ctx context.Context, beat func()) error {
	for {
		beat()
		select {
		case report := <-a.answers:
			a.recordAnswer(report)
		case <-time.After(idleEvery):
		case <-ctx.Done():
			return nil
		}
	}
}

// recordRest is for the answers that were given while we shut down.
func (a *agent) recordRest() {
	for len(a.answers) > 0 {
		a.recordAnswer(<-a.answers)
	}
}

func (a *agent) recordAnswer(report plugin.Report) {
	refusals := rundir.Refusals[plugin.Report](a.runDir)
	if report.Outcome != plugin.Refused {
		refusals.Forget(report.PodUID, report.Container)
	} else if err := refusals.Write(report.PodUID, report.Container, report); err != nil {
		a.Log.WithError(err).Warn("cannot record a refusal for explain")
	}
}

func (a *agent) logAbout(report plugin.Report) *logrus.Entry {
	return a.Log.WithFields(logrus.Fields{
		"pod": report.Namespace + "/" + report.Pod, "container": report.Container, "id": report.ContainerID,
		"gpus": strings.Join(report.GPUs, ","), "asked": report.Asked, "reason": report.Reason, "detail": report.Message,
	})
}

func (a *agent) logReport(report plugin.Report) {
	level := logrus.InfoLevel
	if report.Outcome == plugin.Refused || report.Outcome == plugin.Missed || report.Unheeded {
		level = logrus.WarnLevel
	}
	a.logAbout(report).Log(level, string(report.Outcome))
}
