package reconcile

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

var (
	wholeA    = rules.Offer{UUID: "a", By: rules.Limit, Resource: "nvidia.com/gpu"}
	twoOfA    = rules.Offer{UUID: "a", By: rules.Limit, Resource: "nvidia.com/gpu", Shares: 2}
	fourOfA   = rules.Offer{UUID: "a", By: rules.Limit, Resource: "nvidia.com/gpu", Shares: 4}
	claimOfA  = rules.Offer{UUID: "a", By: rules.Claim}
	partOfA   = rules.Offer{UUID: "x", By: rules.Limit, Resource: "nvidia.com/mig-3g"}
	cutInOne  = rules.Settings{MIG: []string{"3g"}}
	afterACut = PassEnded{Snapshot: found(discovery.GPU{UUID: "a", BusID: "a", MIGMode: true, MIG: []discovery.MIGDevice{{UUID: "x", Profile: "3g"}}}, healthy("b"))}
)

// ruleStory is an owner whose one rule is for the GPU a.
type ruleStory struct {
	t     *testing.T
	state State
	now   time.Time
	// pass is the last one that was started.
	pass *Pass
}

// takeOver starts an owner after one that had these offers in service, with these records of the kubelet.
func takeOver(t *testing.T, settings rules.Settings, inService, recorded []rules.Offer) *ruleStory {
	handover := &Handover{Holds: rules.Holds{Taken: recorded, ReadAt: start}}
	if inService != nil {
		handover.Assignments = []rules.Assignment{{GPU: "a", Offers: inService}}
	}
	set := rules.Set{Default: rules.Limit, Rules: []rules.Rule{{Source: "rule 1", Match: rules.Match{UUID: []string{"a"}}, Settings: settings}}}
	r := &ruleStory{t: t, now: start, state: New(Start{Interval: interval, Owner: true, Rules: set, Handover: handover}, start)}
	r.send(Timer{})
	return r
}

func (r *ruleStory) send(event Event) {
	var actions Actions
	r.state, actions = Step(r.state, event, r.now)
	if actions.Pass != nil {
		r.pass = actions.Pass
	}
}

// look is a complete look, after some time. A pod named default/job holds what is taken.
func (r *ruleStory) look(after time.Duration, taken ...rules.Offer) {
	r.now = r.now.Add(after)
	holds := rules.Holds{Taken: taken, Complete: true, ReadAt: r.now, Holders: map[string][]string{}}
	for _, offer := range taken {
		holds.Holders[offer.UUID] = []string{"default/job"}
	}
	r.send(HoldsRead{Holds: holds})
}

func (r *ruleStory) require(phase rules.Phase, offers ...rules.Offer) {
	r.t.Helper()
	a := r.state.Snapshot.AssignmentOf("a")
	require.Equal(r.t, phase, a.Phase)
	require.ElementsMatch(r.t, offers, a.Offers)
}

func (r *ruleStory) requireFinding(code, text string) {
	r.t.Helper()
	findings := r.state.Snapshot.Findings
	require.Len(r.t, findings, 1)
	require.Equal(r.t, code, findings[0].Code)
	require.Contains(r.t, findings[0].String(), text)
}

func TestWhichChangesWaitForAHolder(t *testing.T) {
	for name, c := range map[string]struct {
		inService []rules.Offer
		taken     rules.Offer
		settings  rules.Settings
		wantPhase rules.Phase
		want      []rules.Offer
	}{
		"no change":                     {[]rules.Offer{wholeA}, wholeA, rules.Settings{}, rules.Applied, []rules.Offer{wholeA}},
		"a power limit":                 {[]rules.Offer{wholeA}, wholeA, rules.Settings{PowerLimitWatts: 200}, rules.Applied, []rules.Offer{wholeA}},
		"more shares":                   {[]rules.Offer{twoOfA}, twoOfA, rules.Settings{Shares: 4}, rules.Applied, []rules.Offer{fourOfA}},
		"offer: none":                   {[]rules.Offer{wholeA}, wholeA, rules.Settings{Offer: rules.None}, rules.Releasing, nil},
		"fewer shares":                  {[]rules.Offer{fourOfA}, twoOfA, rules.Settings{Shares: 2}, rules.Pending, []rules.Offer{fourOfA}},
		"shares of a whole GPU":         {[]rules.Offer{wholeA}, wholeA, rules.Settings{Shares: 4}, rules.Pending, []rules.Offer{wholeA}},
		"the whole of a shared GPU":     {[]rules.Offer{fourOfA}, twoOfA, rules.Settings{}, rules.Pending, []rules.Offer{fourOfA}},
		"another name":                  {[]rules.Offer{wholeA}, wholeA, rules.Settings{Resource: "example.com/big"}, rules.Pending, []rules.Offer{wholeA}},
		"from a limit to a claim":       {[]rules.Offer{wholeA}, wholeA, rules.Settings{Offer: rules.Claim}, rules.Pending, []rules.Offer{wholeA}},
		"from a claim to a limit":       {[]rules.Offer{claimOfA}, claimOfA, rules.Settings{}, rules.Pending, []rules.Offer{claimOfA}},
		"a cut":                         {[]rules.Offer{wholeA}, wholeA, cutInOne, rules.Pending, []rules.Offer{wholeA}},
		"only the records know the old": {nil, fourOfA, rules.Settings{}, rules.Pending, []rules.Offer{fourOfA}},
	} {
		t.Run(name, func(t *testing.T) {
			r := takeOver(t, c.settings, c.inService, []rules.Offer{c.taken})
			r.send(bothHealthy)
			r.look(time.Second, c.taken)
			r.look(time.Hour, c.taken)
			r.require(c.wantPhase, c.want...)
			require.Equal(t, both, offered(r.state.Snapshot), "the holder's container can start again")
			require.Nil(t, r.pass.ChangeMIG)
			if c.wantPhase == rules.Pending {
				r.requireFinding("rule-pending", "held by default/job")
			} else {
				require.Empty(t, r.state.Snapshot.Findings)
			}
		})
	}
}

func TestAPodThatArrivesAsItsGPUIsWithdrawnKeepsIt(t *testing.T) {
	r := takeOver(t, rules.Settings{Shares: 4}, []rules.Offer{wholeA}, nil)
	r.send(bothHealthy)
	r.look(time.Second)
	r.require(rules.Withdrawn, wholeA)
	r.look(rules.SettleFor - time.Millisecond)
	r.require(rules.Withdrawn, wholeA)
	r.look(time.Millisecond, wholeA)
	r.require(rules.Pending, wholeA)

	r.look(time.Minute)
	r.look(rules.SettleFor)
	r.require(rules.Applied, fourOfA)
}

func TestNothingChangesWhileTheHoldersAreNotKnown(t *testing.T) {
	r := takeOver(t, rules.Settings{Shares: 4}, nil, []rules.Offer{wholeA})
	r.send(bothHealthy)
	r.send(HoldsRead{Holds: rules.Holds{ReadAt: start.Add(time.Hour), Error: "containerd is away"}})
	r.require(rules.Pending)
	r.requireFinding("rule-pending", "it is not known who holds it: containerd is away")
}

// cutAtBoot goes as far as the pass that cuts.
func cutAtBoot(t *testing.T) *ruleStory {
	r := takeOver(t, cutInOne, nil, nil)
	r.send(bothHealthy)
	r.require(rules.Pending)
	r.look(0)
	require.Equal(t, onlyB, offered(r.state.Snapshot), "no annotation may take it either")
	r.look(rules.SettleFor)
	require.Equal(t, []string{"a"}, r.pass.ChangeMIG)
	return r
}

func TestAGPUIsCutBeforeItIsOffered(t *testing.T) {
	r := cutAtBoot(t)
	r.send(afterACut)
	r.require(rules.Applied, partOfA)
	require.Empty(t, r.state.Snapshot.Findings)
}

func TestAFailedCutLeavesTheGPUInServiceAndIsTriedAgainOnlyIfItMayPass(t *testing.T) {
	for _, mayPass := range []bool{true, false} {
		r := cutAtBoot(t)
		r.send(PassEnded{Snapshot: bothHealthy.Snapshot, MIGFailures: map[string]rules.Failure{"a": {Reason: "it is in use", Fix: "End that", MayPass: mayPass}}})
		r.look(interval - time.Second)
		r.require(rules.Applied, wholeA)
		r.requireFinding("rule-failed", "has not got the MIG profiles of rule 1: it is in use. End that")
		r.look(time.Second)
		require.Equal(t, mayPass, r.state.Snapshot.AssignmentOf("a").ChangesMIG)
	}
}

func TestAListThatCannotFitWithdrawsNothing(t *testing.T) {
	r := takeOver(t, cutInOne, nil, nil)
	s := found(healthy("a"), healthy("b"))
	s.RuleChecks = map[string]rules.Check{"a": {MIGImpossible: "it has no MIG"}}
	r.send(PassEnded{Snapshot: s})
	r.require(rules.Applied, wholeA)
	r.requireFinding("rule-failed", "it has no MIG")
}

func TestANodeWhoseOnlyGPUIsBeingCutDoesNotPassForOneWithNone(t *testing.T) {
	r := takeOver(t, cutInOne, nil, nil)
	r.send(PassEnded{Snapshot: found(healthy("a"))})
	r.look(0)
	require.False(t, r.state.Snapshot.NoCard())
	require.Equal(t, diagnose.RuleApplying.Code, r.state.Snapshot.Findings.Blocker().Code)
}

func TestAGPUThatIsNotOfferedLeavesTheSpecWithItsLastPod(t *testing.T) {
	r := takeOver(t, rules.Settings{Offer: rules.None}, []rules.Offer{wholeA}, []rules.Offer{wholeA})
	r.send(bothHealthy)
	r.look(time.Minute, wholeA)
	require.Equal(t, both, offered(r.state.Snapshot))
	r.look(time.Minute)
	require.Equal(t, onlyB, offered(r.state.Snapshot))
}

func TestAGPUThatIsLostOrJoiningKeepsItsOffers(t *testing.T) {
	joining := healthy("a")
	joining.SetState(discovery.Joining, "it waits")
	for _, gpu := range []discovery.GPU{lost("a"), joining} {
		r := takeOver(t, cutInOne, nil, nil)
		r.send(afterACut)
		r.send(XidsLost{})
		r.send(PassEnded{Snapshot: found(gpu, healthy("b"))})
		r.require(rules.Applied, partOfA)
	}
}

func TestAGPUThatFailsDuringAChangeShowsItsFault(t *testing.T) {
	r := cutAtBoot(t)
	r.send(fellOffBus)
	r.requireFinding("gpu-lost", "Xid 79")
	r.send(PassEnded{Snapshot: found(lost("a"), healthy("b"))})
	r.look(time.Hour)
	r.require(rules.Pending)
	r.requireFinding("gpu-lost", "Xid 79")

	t.Log("its change starts anew when it returns")
	r.send(PassEnded{Snapshot: found(cleared("a"), healthy("b"))})
	r.look(0)
	r.require(rules.Withdrawn)
}

func TestAFailedGPUNamesNoHolderThatItCannotFollow(t *testing.T) {
	r := takeOver(t, rules.Settings{Shares: 4}, []rules.Offer{wholeA}, []rules.Offer{wholeA})
	r.send(bothHealthy)
	r.look(time.Second, wholeA)
	r.send(fellOffBus)
	r.requireFinding("gpu-lost", "Xid 79")
}

func TestAGPUInMIGModeThatIsOfferedWholeIsAFinding(t *testing.T) {
	r := takeOver(t, rules.Settings{}, nil, nil)
	r.send(afterACut)
	r.require(rules.Applied, wholeA)
	r.requireFinding("mig-offered-whole", "mig: []")
}
