package reconcile

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

const (
	// recordedWithin is how long the kubelet takes to record a pod that it has admitted.
	recordedWithin = 500 * time.Millisecond
	// lingersFor is how long an owner that is ending can still give out GPUs.
	lingersFor = 3 * time.Second
)

var someSettings = []rules.Settings{
	{},
	{Shares: 2},
	{Shares: 4},
	{Shares: 4, Resource: "example.com/video"},
	{Resource: "example.com/big"},
	{Offer: rules.Claim},
	{Offer: rules.Claim, Shares: 3},
	{Offer: rules.None},
	{MIG: []string{}},
	{MIG: []string{"1g", "2g"}},
	{MIG: []string{"2g", "1g"}, Shares: 2},
	{MIG: []string{"3g"}, Offer: rules.Claim},
}

// ruleWorld is a node with pods, whose rules change by rollouts. It knows the truth by itself, and not from the reconciler's state.
type ruleWorld struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	story  []string

	// cuts holds each GPU's profiles. timesCut is in the UUIDs of its MIG devices.
	cuts     map[string][]string
	timesCut map[string]int
	pods     []*pod

	owner, standby *ruleInstance
	// published is the owner's file.
	published []rules.Assignment
	// lingering is what the last owner offered, and it answers the kubelet until lingersUntil.
	lingering    *snapshot.Snapshot
	lingersUntil time.Time
}

type pod struct {
	gpu string
	// under is the offer at its admission, and share its part of that, or -1.
	under      rules.Offer
	share      int
	admittedAt time.Time
	ended      bool
}

type ruleInstance struct {
	set     rules.Set
	state   State
	wakeAt  time.Time
	running *Pass
}

func (w *ruleWorld) note(format string, args ...any) {
	w.story = append(w.story, w.now.Sub(start).String()+" "+fmt.Sprintf(format, args...))
}

func (w *ruleWorld) String() string { return "\n" + strings.Join(w.story, "\n") }

func (w *ruleWorld) describe(name string) discovery.GPU {
	gpu := healthy(name)
	gpu.MIGMode = len(w.cuts[name]) > 0
	for i, profile := range w.cuts[name] {
		gpu.MIG = append(gpu.MIG, discovery.MIGDevice{Index: i, UUID: fmt.Sprint(name, w.timesCut[name], "-", i), Profile: profile})
	}
	return gpu
}

func (w *ruleWorld) livePods() []*pod {
	return slices.DeleteFunc(slices.Clone(w.pods), func(p *pod) bool { return p.ended })
}

// holds gives a complete look the live pods, and the records alone those that have ended too.
func (w *ruleWorld) holds(complete bool) rules.Holds {
	holds := rules.Holds{Complete: complete, ReadAt: w.now}
	for _, p := range w.pods {
		isRecorded := w.now.Sub(p.admittedAt) >= recordedWithin
		if isRecorded && (!complete || !p.ended) {
			holds.Taken = append(holds.Taken, rules.TakenUnder(p.under.UUID, p.under.By, p.under.Resource, p.share))
		}
	}
	return holds
}

func (w *ruleWorld) send(in *ruleInstance, event Event) {
	old := in.state
	before := fmt.Sprint(old.rules)
	var actions Actions
	in.state, actions = Step(old, event, w.now)
	require.Equal(w.t, before, fmt.Sprint(old.rules), "Step has changed the old state")
	in.wakeAt = actions.WakeAt
	if actions.Pass != nil {
		in.running = actions.Pass
		require.True(w.t, in == w.owner || actions.Pass.ChangeMIG == nil, "a standby changes a GPU: %s", w)
	}
	s := in.state.Snapshot
	if s == nil {
		return
	}
	if in == w.owner {
		w.published = s.Assignments
	}
	if len(s.GPUs) == 0 {
		// NVML has timed out, and no earlier answer serves.
		return
	}
	for _, p := range w.livePods() {
		// A pod that came as its GPU was withdrawn waits for the look that finds it.
		mayWait := s.AssignmentOf(p.gpu).Phase == rules.Withdrawn
		require.True(w.t, mayWait || slices.Contains(offered(s), p.gpu), "a pod's GPU %s is not in the spec: %s", p.gpu, w)
	}
}

// cut does what a pass has been told to, or only the first half of it.
func (w *ruleWorld) cut(in *ruleInstance, onlyHalf bool) {
	for _, name := range in.running.ChangeMIG {
		settings, _ := in.set.For(snapshot.ForRules(w.describe(name)))
		if snapshot.ForRules(w.describe(name)).HasProfiles(settings.MIG) {
			continue
		}
		isHeld := slices.ContainsFunc(w.livePods(), func(p *pod) bool { return p.gpu == name })
		require.False(w.t, isHeld, "%s is cut under a pod: %s", name, w)
		w.cuts[name] = settings.MIG
		if onlyHalf {
			w.cuts[name] = settings.MIG[:len(settings.MIG)/2]
		}
		w.timesCut[name]++
		w.note("%s is cut as %v", name, w.cuts[name])
	}
}

func (w *ruleWorld) endPass(in *ruleInstance, timesOut bool) {
	if in == nil || in.running == nil {
		return
	}
	w.cut(in, timesOut)
	in.running = nil
	if timesOut {
		w.note("a pass times out")
		w.send(in, timedOut)
		return
	}
	s := found(w.describe("a"), w.describe("b"))
	s.AskedAt = w.now
	w.send(in, PassEnded{Snapshot: s})
}

func (w *ruleWorld) startInstance(set rules.Set) *ruleInstance {
	begin := Start{Interval: interval, Rules: set}
	in := &ruleInstance{set: set}
	if w.owner == nil {
		begin.Owner = true
		begin.Handover = &Handover{Assignments: w.published, Holds: w.holds(false)}
		w.owner = in
	}
	in.state = New(begin, w.now)
	w.send(in, Timer{})
	return in
}

func (w *ruleWorld) newRules() rules.Set {
	set := rules.Set{Default: rules.Limit}
	for _, name := range []string{"a", "b"} {
		settings := someSettings[w.random.IntN(len(someSettings))]
		w.note("the new rule for %s is %+v", name, settings)
		set.Rules = append(set.Rules, rules.Rule{Source: "a rule", Match: rules.Match{UUID: []string{name}}, Settings: settings})
	}
	return set
}

// endOwner hands the node to the standby, or else starts the same pod's container again.
func (w *ruleWorld) endOwner() {
	w.note("the owner ends")
	old := w.owner
	if old.running != nil {
		w.cut(old, true)
	}
	if w.standby == nil {
		w.owner = nil
		w.passTime(time.Second)
		w.startInstance(old.set)
		return
	}
	w.lingering, w.lingersUntil = old.state.Snapshot, w.now.Add(lingersFor)
	w.owner, w.standby = w.standby, nil
	w.send(w.owner, OwnerChanged{Owner: true, Handover: &Handover{Assignments: w.published, Holds: w.holds(false)}})
}

// admit gives a pod a device or a share that is on offer, and that the kubelet takes to be free.
func (w *ruleWorld) admit() {
	s := w.owner.state.Snapshot
	if w.now.Before(w.lingersUntil) && w.random.IntN(2) == 0 {
		s = w.lingering
	}
	name := []string{"a", "b"}[w.random.IntN(2)]
	if !slices.Contains(offered(s), name) {
		return
	}
	a := s.AssignmentOf(name)
	if !a.Open() || len(a.Offers) == 0 {
		return
	}
	p := &pod{gpu: name, under: a.Offers[w.random.IntN(len(a.Offers))], share: -1, admittedAt: w.now}
	if p.under.Shares > 0 {
		p.share = w.random.IntN(p.under.Shares)
	}
	w.pods = w.livePods()
	for _, other := range w.pods {
		isSameID := other.under.UUID == p.under.UUID && other.under.By == p.under.By && other.under.Resource == p.under.Resource && other.share == p.share
		if isSameID {
			return
		}
	}
	w.note("a pod gets share %d of %+v", p.share, p.under)
	for _, other := range w.pods {
		w.requireMayMeet(p, other)
	}
	w.pods = append(w.pods, p)
}

func (w *ruleWorld) requireMayMeet(p, other *pod) {
	if p.gpu != other.gpu {
		return
	}
	require.Equal(w.t, other.under.By, p.under.By, "a GPU has two allocators: %s", w)
	areTwoMIGDevices := p.under.UUID != other.under.UUID && p.under.UUID != p.gpu && other.under.UUID != p.gpu
	areTwoShares := p.under.UUID == other.under.UUID && p.under.Resource == other.under.Resource && p.share >= 0 && other.share >= 0
	require.True(w.t, areTwoMIGDevices || areTwoShares, "a held GPU goes to a second pod: %s", w)
}

func (w *ruleWorld) passTime(d time.Duration) {
	w.now = w.now.Add(d)
	for _, in := range []*ruleInstance{w.owner, w.standby} {
		if in != nil && in.running == nil && !w.now.Before(in.wakeAt) {
			w.send(in, Timer{})
		}
	}
}

func (w *ruleWorld) disturb() {
	switch roll := w.random.IntN(100); {
	case roll < 12:
		w.endPass(w.owner, roll == 0)
	case roll < 18:
		w.endPass(w.standby, false)
	case roll < 42:
		w.passTime(time.Duration(w.random.IntN(3000)) * time.Millisecond)
	case roll < 66:
		w.note("the holders are read")
		w.send(w.owner, HoldsRead{Holds: w.holds(true)})
	case roll < 68:
		w.send(w.owner, HoldsRead{Holds: rules.Holds{ReadAt: w.now, Error: "the kubelet does not answer"}})
	case roll < 82:
		w.admit()
	case roll < 91 && len(w.pods) > 0:
		p := w.pods[w.random.IntN(len(w.pods))]
		w.note("the pod of share %d of %+v ends", p.share, p.under)
		p.ended = true
	case roll < 96 && w.standby == nil:
		w.standby = w.startInstance(w.newRules())
	case !w.now.Before(w.lingersUntil):
		w.endOwner()
	}
}

func (w *ruleWorld) runQuietly() {
	for range 20 {
		w.endPass(w.owner, false)
		w.send(w.owner, HoldsRead{Holds: w.holds(true)})
		w.passTime(2 * time.Second)
	}
}

// requireSettled ends the pods. Each rule must then apply by itself, and a restart must change nothing.
func (w *ruleWorld) requireSettled() {
	w.standby = nil
	for _, p := range w.pods {
		p.ended = true
	}
	w.runQuietly()
	timesCut := fmt.Sprint(w.timesCut)
	for range 2 {
		for _, name := range []string{"a", "b"} {
			gpu := snapshot.ForRules(w.describe(name))
			wanted := w.owner.set.Assign(gpu)
			s := w.owner.state.Snapshot
			require.Equal(w.t, rules.Applied, s.AssignmentOf(name).Phase, "%s", w)
			require.Equal(w.t, wanted.Offers, s.AssignmentOf(name).Offers, "%s", w)
			require.True(w.t, wanted.Settings.MIG == nil || gpu.HasProfiles(wanted.Settings.MIG), "%s is not cut: %s", name, w)
			require.Equal(w.t, wanted.Settings.Offer != rules.None, slices.Contains(offered(s), name), "%s", w)
		}
		w.endOwner()
		w.runQuietly()
	}
	require.Equal(w.t, timesCut, fmt.Sprint(w.timesCut), "a GPU that matched was cut again: %s", w)
}

// In any order of rollouts, restarts, admissions and crashes: no pod loses its GPU, no held GPU goes to a second pod, and each rule applies in the end.
func TestAnyOrderOfRulesAndPods(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &ruleWorld{t: t, random: rand.New(rand.NewPCG(seed, 1)), now: start, cuts: map[string][]string{}, timesCut: map[string]int{}}
			w.startInstance(w.newRules())
			for range 50 + w.random.IntN(300) {
				w.disturb()
			}
			w.requireSettled()
		})
	}
}
