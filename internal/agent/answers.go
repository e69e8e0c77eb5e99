package agent

import (
	"context"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/plugin"
)

// answerLog logs and counts the answers of both plugins. Its loop keeps the journal of refusals, so that no answer waits for the disk.
type answerLog struct {
	log       logrus.FieldLogger
	refusals  rundir.Journal[plugin.Report]
	metrics   *metrics
	lastGrant *latest.Value[time.Time]

	unwritten chan plugin.Report
}

func newAnswerLog(log logrus.FieldLogger, dir rundir.Dir, metrics *metrics, lastGrant *latest.Value[time.Time]) *answerLog {
	return &answerLog{
		log:       log,
		refusals:  rundir.Refusals[plugin.Report](dir),
		metrics:   metrics,
		lastGrant: lastGrant,
		unwritten: make(chan plugin.Report, 1024),
	}
}

func (l *answerLog) onAnswer(report plugin.Report, took time.Duration) {
	l.metrics.countRequest(report, took)
	if report.Outcome == plugin.Untouched && report.Asked == "" {
		return
	}
	logReport(l.log, report)
	if len(report.GPUs) > 0 {
		l.lastGrant.Set(time.Now())
	}
	select {
	case l.unwritten <- report:
	default:
		l.metrics.dropped.Inc()
	}
}

func (l *answerLog) onAllocate(resource string, uuids []string) {
	l.log.WithField("resource", resource).WithField("gpus", strings.Join(uuids, ",")).Info("allocated")
	l.lastGrant.Set(time.Now())
}

func (l *answerLog) run(ctx context.Context, beat func()) error {
	for {
		beat()
		select {
		case <-ctx.Done():
			return nil
		case <-idle.After(beatEvery):
		case report := <-l.unwritten:
			l.write(report)
		}
	}
}

// flush is for the answers that were given while we shut down.
func (l *answerLog) flush() {
	for len(l.unwritten) > 0 {
		l.write(<-l.unwritten)
	}
}

func (l *answerLog) write(report plugin.Report) {
	if report.Outcome != plugin.Refused {
		l.refusals.Forget(report.PodUID, report.Container)
		return
	}
	if err := l.refusals.Write(report.PodUID, report.Container, report); err != nil {
		l.log.WithError(err).Warn("cannot record a refusal for explain")
	}
}

func logAbout(log logrus.FieldLogger, report plugin.Report) *logrus.Entry {
	return log.WithFields(logrus.Fields{
		"pod":       report.Namespace + "/" + report.Pod,
		"container": report.Container,
		"id":        report.ContainerID,
		"gpus":      strings.Join(report.GPUs, ","),
		"asked":     report.Asked,
		"reason":    report.Reason,
		"detail":    report.Message,
	})
}

func logReport(log logrus.FieldLogger, report plugin.Report) {
	level := logrus.InfoLevel
	lacksGPU := report.Outcome == plugin.Refused || report.Outcome == plugin.Missed
	if lacksGPU || report.Unheeded {
		level = logrus.WarnLevel
	}
	logAbout(log, report).Log(level, string(report.Outcome))
}
