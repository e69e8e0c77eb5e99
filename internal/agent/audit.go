package agent

import (
	"context"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/inspect"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	// The auditor and the container watcher look often only while something needs it.
	busyEvery = 2 * time.Second
	idleEvery = 30 * time.Second

	// offeredWithin is how long a device plugin that is starting, or a kubelet that restarts, gets before that is a finding.
	offeredWithin = 20 * time.Second
	// specsEvery is how often the CDI specs are read while none changes. A node has one for each claim.
	specsEvery = 5 * time.Minute
)

// auditor looks at the other programs of the node: whether the kubelet has GPUs to give, who else gives them, and their CDI specs.
type auditor struct {
	others inspect.Others
	offer  interface {
		checkRegistered() error
		registerAgain()
	}
	snapshot latest.Reader[*snapshot.Snapshot]
	report   reportFunc

	// notOfferedSince is the zero time while the GPUs are offered.
	notOfferedSince time.Time
	// specFindings were found at specsReadAt, while the driver and the specs were as specsStamp says.
	specFindings diagnose.Findings
	specsStamp   string
	specsReadAt  time.Time
}

func (a *auditor) run(ctx context.Context, beat func()) error {
	for ctx.Err() == nil {
		beat()
		s, changed := a.snapshot.Watch()
		findings := a.audit(ctx, s)
		a.report(findings...)
		wait := idleEvery
		// The built-in DRA driver offers nothing for as long as that finding stands.
		if !a.notOfferedSince.IsZero() || slices.Contains(findings, diagnose.TwoDRADrivers.With()) {
			wait = busyEvery
		}
		sleep(ctx, wait, changed)
	}
	return nil
}

func (a *auditor) audit(ctx context.Context, s *snapshot.Snapshot) diagnose.Findings {
	if s == nil || s.NoCard() {
		a.notOfferedSince = time.Time{}
		return nil
	}
	return slices.Concat(a.checkOffer(ctx, s), a.checkSpecs(s), a.others.Operator(s), a.others.Allocators(ctx))
}

// checkOffer reports GPUs that have not been on offer for some time.
func (a *auditor) checkOffer(ctx context.Context, s *snapshot.Snapshot) diagnose.Findings {
	findings := a.whyNotOffered(ctx, s)
	switch {
	case findings == nil:
		a.notOfferedSince = time.Time{}
	case a.notOfferedSince.IsZero():
		a.notOfferedSince = time.Now()
	case time.Since(a.notOfferedSince) >= offeredWithin:
		return findings
	}
	return nil
}

func (a *auditor) whyNotOffered(ctx context.Context, s *snapshot.Snapshot) diagnose.Findings {
	// An unusable driver has its own finding.
	if !s.Usable() {
		return nil
	}
	if absent := a.others.OurDRADriver(); absent != nil || !a.others.ExpectsOffer() {
		return absent
	}
	err := a.offer.checkRegistered()
	if isBlocked(err) {
		return nil
	}
	notOffered := a.others.KubeletsOffer(ctx) == inspect.NotOffered
	leftToDRA := notOffered && a.others.HasDRADriver()
	if err != nil && !leftToDRA {
		return diagnose.Findings{diagnose.BuiltinPluginFailed.With(err)}
	}
	if !notOffered || s.MayOfferNoLimit() {
		return nil
	}
	a.offer.registerAgain()
	return diagnose.Findings{a.others.ExplainNoOffer()}
}

func (a *auditor) checkSpecs(s *snapshot.Snapshot) diagnose.Findings {
	stamp := s.Key + a.others.SpecsStamp()
	stillSound := len(a.specFindings) == 0 && stamp == a.specsStamp && time.Since(a.specsReadAt) < specsEvery
	if !stillSound {
		a.specFindings = a.others.Specs(s)
		a.specsStamp = stamp
		a.specsReadAt = time.Now()
	}
	return a.specFindings
}
