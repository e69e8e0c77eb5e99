package tune

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/require"
)

// fitsByBruteForce follows every set of slices that the names so far can take, and shares no code with the planner.
func fitsByBruteForce(card map[string]profile, names []string) bool {
	counts := map[string]uint32{}
	possible := map[uint]bool{0: true}
	for _, name := range names {
		counts[name]++
		if counts[name] > card[name].info.InstanceCount {
			return false
		}
		next := map[uint]bool{}
		for _, placement := range card[name].placements {
			needed := uint(1<<placement.Size-1) << placement.Start
			for taken := range possible {
				if taken&needed == 0 {
					next[taken|needed] = true
				}
			}
		}
		possible = next
	}
	return len(possible) > 0
}

func byName(card []profile) map[string]profile {
	named := map[string]profile{}
	for _, p := range card {
		named[p.name] = p
	}
	return named
}

// requireRightPlan checks a plan against brute force, and reports whether the names fit.
func requireRightPlan(t *testing.T, card []profile, names []string) bool {
	t.Helper()
	layout, err := plan(card, names)
	require.Equal(t, fitsByBruteForce(byName(card), names), err == nil, "%v on %+v: %v", names, card, err)
	if err != nil {
		return false
	}
	var planned []string
	taken := map[uint32]bool{}
	for _, i := range layout {
		planned = append(planned, i.profile.name)
		require.Contains(t, i.profile.placements, i.placement)
		require.Equal(t, []uint32{i.profile.info.SliceCount}, i.computeSlices)
		for slice := i.placement.Start; slice < i.placement.Start+i.placement.Size; slice++ {
			require.False(t, taken[slice], "%v uses slice %d twice", names, slice)
			taken[slice] = true
		}
	}
	require.ElementsMatch(t, names, planned)
	return true
}

// randomCard has placements that overlap in ways that no real card's do, so that a greedy planner would fail.
func randomCard(r *rand.Rand) []profile {
	card := make([]profile, 1+r.IntN(5))
	for i := range card {
		size := 1 + r.Uint32N(3)
		card[i].name = fmt.Sprint("p", i)
		card[i].info = nvml.GpuInstanceProfileInfo{Id: uint32(i), SliceCount: size, InstanceCount: 1 + r.Uint32N(4), MemorySizeMB: r.Uint64N(3)}
		for _, start := range r.Perm(9 - int(size))[:1+r.IntN(5)] {
			card[i].placements = append(card[i].placements, nvml.GpuInstancePlacement{Start: uint32(start), Size: size})
		}
	}
	return card
}

func TestAPlanIsFoundWheneverOneExistsWhateverTheOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(19, 3))
	outcomes := map[bool]int{}
	for range 5000 {
		card := randomCard(r)
		names := make([]string, r.IntN(7))
		for i := range names {
			names[i] = card[r.IntN(len(card))].name
		}
		outcomes[requireRightPlan(t, card, names)]++

		shuffled := slices.Clone(names)
		r.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		layout, err := plan(card, names)
		sameLayout, sameErr := plan(card, shuffled)
		require.Equal(t, layout, sameLayout)
		require.Equal(t, err, sameErr)
	}
	require.Greater(t, min(outcomes[true], outcomes[false]), 1000, "the cases must go both ways")
}

func TestAListThatCannotFitGetsTheCardsProfiles(t *testing.T) {
	const has = "; its profiles are 1g.5gb (up to 7), 1g.5gb+me (up to 1), 1g.10gb (up to 4), 2g.10gb (up to 3), 3g.20gb (up to 2), 4g.20gb (up to 1), 7g.40gb (up to 1)"
	card, err := newA100(t).readProfiles()
	require.NoError(t, err)
	for want, names := range map[string][]string{
		"it has no profile 3g.40gb":                      {"1g.5gb", "3g.40gb"},
		"it has no profile 1c.3g.20gb":                   {"1c.3g.20gb"},
		"the list has 1g.5gb+me more often than it fits": {"1g.5gb+me", "1g.5gb+me"},
		"the list has 1g.5gb more often than it fits":    slices.Repeat([]string{"1g.5gb"}, 1000),
		"they do not fit on it together":                 {"3g.20gb", "3g.20gb", "1g.5gb"},
	} {
		_, err := plan(card, names)
		require.EqualError(t, err, want+has)
	}
}
