package prepare

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/sample"
)

// tunedRig is a rig whose NVML has two whole GPUs that never change, and which want any power limit that a rule has.
type tunedRig struct {
	*rig
	uuids     []string
	questions int
	changes   []probe.Change
	// failure and changeErr are the answer to each change.
	failure   *rules.Failure
	changeErr error
}

func newTunedRig(t *testing.T, settings rules.Settings) *tunedRig {
	t.Helper()
	r := &tunedRig{rig: newRig(t)}
	r.host.Dir(rundir.Path)
	r.setRule(settings)
	spec, gpus := sample.Snapshot()
	gpus = gpus[:2]
	for i := range gpus {
		gpus[i].MIG, gpus[i].MIGMode = nil, false
		r.uuids = append(r.uuids, gpus[i].UUID)
	}
	r.askNVML = func(_ context.Context, req probe.Request) (probe.Result, error) {
		if req.Change != nil {
			r.changes = append(r.changes, *req.Change)
			return probe.Result{MIGFailure: r.failure}, r.changeErr
		}
		r.questions++
		answer := probe.Result{Spec: spec, GPUs: gpus}
		if req.Rules == nil {
			return answer, nil
		}
		answer.Checks = map[string]rules.Check{r.uuids[0]: {MIGModePending: true}}
		if watts := req.Rules.Rules[0].PowerLimitWatts; watts != 0 {
			answer.PowerChanges = []probe.Change{{UUID: r.uuids[0], Watts: watts}, {UUID: r.uuids[1], Watts: watts}}
		}
		return answer, nil
	}
	return r
}

func (r *tunedRig) setRule(settings rules.Settings) {
	r.config.Rules.Rules = []rules.Rule{{Source: "rule 1", Settings: settings}}
}

func TestWhenAnAnswerIsReusedUnderRules(t *testing.T) {
	shares, cut, otherCut, off := rules.Settings{Shares: 2}, rules.Settings{MIG: []string{"7g.80gb"}}, rules.Settings{MIG: []string{"1g.10gb"}}, rules.Settings{MIG: []string{}}
	for name, c := range map[string]struct {
		first, second              rules.Settings
		byStandby, withheld, reuse bool
	}{
		"the same rules":                {first: cut, second: cut, reuse: true},
		"rules that NVML has no say in": {first: shares, second: rules.Settings{Shares: 3}, reuse: true},
		"another list":                  {first: cut, second: otherCut},
		"an answer without checks":      {first: shares, second: off},
		"checks that nobody wants":      {first: cut, second: shares},
		"a standby's answer":            {first: cut, second: cut, byStandby: true},
		"a GPU that a rule withheld":    {first: shares, second: shares, withheld: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTunedRig(t, c.first)
			first := r.passAs(t, reconcile.Pass{Owner: !c.byStandby})
			if c.withheld {
				first = first.WithGPUs(snapshot.Withhold(first.GPUs, func(uuid, _ string) bool { return uuid == r.uuids[1] }))
			}
			r.setRule(c.second)
			second := r.passAs(t, reconcile.Pass{Owner: true, Previous: first})
			require.Equal(t, c.reuse, r.questions == 1)
			require.Equal(t, c.second.MIG != nil, second.RuleChecks[r.uuids[0]].MIGModePending)
			require.False(t, second.HasGPU(discovery.Withheld))
		})
	}
}

func TestOnlyTheOwnersPassSetsPowerLimits(t *testing.T) {
	r := newTunedRig(t, rules.Settings{PowerLimitWatts: 250})
	r.passAs(t, reconcile.Pass{})
	r.Inspect(t.Context())
	require.Empty(t, r.changes)

	r.changeErr = errors.New("the driver would not set it")
	s := r.passAs(t, reconcile.Pass{Owner: true})
	require.Len(t, r.changes, 2)
	require.True(t, s.Usable())
	require.Equal(t, rules.Check{MIGModePending: true, PowerFailure: "the driver would not set it"}, s.RuleChecks[r.uuids[0]])

	t.Log("a driver that hangs is waited for once")
	r.changeErr = probe.ErrUnresponsive
	s = r.passAs(t, reconcile.Pass{Owner: true})
	require.Len(t, r.changes, 3)
	require.Equal(t, probe.ErrUnresponsive.Error(), s.RuleChecks[r.uuids[1]].PowerFailure)
}

func TestHowAChangeOfMIGEnds(t *testing.T) {
	for name, c := range map[string]struct {
		standby, noModule bool
		failure           *rules.Failure
		changeErr         error
		changes           int
		reason            string
		mayPass           bool
	}{
		"a standby makes none":             {standby: true},
		"the pass fails before it":         {noModule: true},
		"the driver refuses":               {failure: &rules.Failure{Reason: "in use", MayPass: true}, changes: 2, reason: "in use", mayPass: true},
		"the child crashes":                {changeErr: errors.New("abort"), changes: 2, reason: "NVML failed during the change: abort", mayPass: true},
		"the driver hangs":                 {changeErr: probe.ErrUnresponsive, changes: 1, reason: "did not answer", mayPass: true},
		"it succeeds, and NVML shows none": {changes: 2, reason: "listed other MIG devices"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTunedRig(t, rules.Settings{MIG: []string{"7g.80gb"}})
			r.failure, r.changeErr = c.failure, c.changeErr
			previous := r.pass(t)
			require.Empty(t, r.changes, "only the reconciler knows when a GPU is free")
			if c.noModule {
				r.host.Remove("/proc/driver/nvidia/version")
			}
			ended := r.Prepare(t.Context(), reconcile.Pass{Owner: !c.standby, Previous: previous, ChangeMIG: r.uuids})
			t.Cleanup(ended.Snapshot.Generation.Release)
			require.Len(t, r.changes, c.changes)
			require.Len(t, ended.MIGFailures, c.changes)
			require.Contains(t, ended.MIGFailures[r.uuids[0]].Reason, c.reason)
			require.Equal(t, c.mayPass, ended.MIGFailures[r.uuids[0]].MayPass)
			require.False(t, ended.ReusedAnswer)
		})
	}
}

func TestMIGIsNotChangedWhileASamplerHasTheGPUsOpen(t *testing.T) {
	r := newTunedRig(t, rules.Settings{MIG: []string{"7g.80gb"}})
	previous := r.pass(t)
	sampler, err := rundir.At(string(r.host)).BeginSampling(t.Context(), rundir.MetricsSampler)
	require.NoError(t, err)
	defer sampler.Close()
	r.config.NVMLTimeout = time.Millisecond
	ended := r.Prepare(t.Context(), reconcile.Pass{Owner: true, Previous: previous, ChangeMIG: r.uuids})
	t.Cleanup(ended.Snapshot.Generation.Release)
	require.Empty(t, r.changes)
	require.True(t, ended.Snapshot.Usable())
	require.Equal(t, passingFailure("the process that measures the GPUs' use has not ended"), ended.MIGFailures[r.uuids[1]])
}
