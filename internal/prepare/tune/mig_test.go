package tune

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/gpus"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

const (
	gi1, gi2, gi3, gi7 = nvml.GPU_INSTANCE_PROFILE_1_SLICE, nvml.GPU_INSTANCE_PROFILE_2_SLICE, nvml.GPU_INSTANCE_PROFILE_3_SLICE, nvml.GPU_INSTANCE_PROFILE_7_SLICE
	ci1, ci2, ci3      = nvml.COMPUTE_INSTANCE_PROFILE_1_SLICE, nvml.COMPUTE_INSTANCE_PROFILE_2_SLICE, nvml.COMPUTE_INSTANCE_PROFILE_3_SLICE
)

// inThree fits only with its 3g in the second half, which is not that profile's first placement.
var inThree = []string{"3g.20gb", "2g.10gb", "2g.10gb"}

// visitLists calls a function with each list of the card's profiles that fits, and with each that is one too long.
func visitLists(card []profile, names []string, visit func(names []string) (fits bool)) {
	for i, p := range card {
		longer := append(slices.Clone(names), p.name)
		if visit(longer) {
			visitLists(card[i:], longer, visit)
		}
	}
}

func TestEveryListIsMadeOrRefusedOnNVIDIAsMocks(t *testing.T) {
	for _, model := range []gpus.Config{gpus.A100_SXM4_40GB, gpus.A30_PCIE_24GB, gpus.H100_SXM5_80GB} {
		t.Run(model.Name, func(t *testing.T) {
			t.Parallel()
			// One GPU goes through all of the lists, so each change starts from the last one.
			gpu := newMock(t, model)
			card, err := gpu.readProfiles()
			require.NoError(t, err)
			made := 0
			visitLists(card, nil, func(names []string) bool {
				fits := requireRightPlan(t, card, names)
				require.Equal(t, fits, gpu.checkMIG(names).MIGImpossible == "")
				before := gpu.instances()
				failure := gpu.SetMIG(names, noReset(t))
				if !fits {
					require.Contains(t, failure.Reason, "its profiles are")
					require.Equal(t, before, gpu.instances())
					return false
				}
				require.Nil(t, failure, names)
				layout, err := gpu.readLayout()
				require.NoError(t, err)
				devices, matches := matching(layout, names)
				require.True(t, matches)
				require.Len(t, gpu.mock.GpuInstances, len(devices))
				made++
				return true
			})
			require.Greater(t, made, 10)
		})
	}
}

func TestAGPUIsBroughtToItsList(t *testing.T) {
	for name, c := range map[string]struct {
		before   func(mocked)
		list     []string
		halfMade bool
		want     []string
		creates  uint32
	}{
		"from off": {before: func(mocked) {}, list: inThree, want: []string{"2g@0[2]", "2g@2[2]", "3g@4[3]"}, creates: 3},
		"one that matches in other places is untouched": {
			before: func(m mocked) { m.add(gi2, 4, ci2); m.add(gi1, 0, ci1) },
			list:   []string{"1g.5gb", "2g.10gb"}, want: []string{"1g@0[1]", "2g@4[2]"},
		},
		"half of the list, and a bare instance": {
			before: func(m mocked) { m.add(gi3, 4, ci3); m.add(gi2, 0) },
			list:   inThree, halfMade: true, want: []string{"2g@0[2]", "2g@2[2]", "3g@4[3]"}, creates: 2,
		},
		"the list, and a bare instance": {
			before: func(m mocked) { m.add(gi1, 5, ci1); m.add(gi1, 0) },
			list:   []string{"1g.5gb"}, halfMade: true, want: []string{"1g@5[1]"},
		},
		"an instance that is divided further": {
			before: func(m mocked) { m.add(gi3, 0, ci1, ci2) },
			list:   []string{"3g.20gb"}, want: []string{"3g@0[3]"}, creates: 1,
		},
		"off": {before: func(m mocked) { m.add(gi3, 0, ci3) }, list: []string{}},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := newA100(t)
			c.before(gpu)
			created := gpu.mock.GpuInstanceCounter
			require.Equal(t, rules.Check{MIGHalfMade: c.halfMade}, gpu.checkMIG(c.list))
			require.Nil(t, gpu.SetMIG(c.list, noReset(t)))
			require.Equal(t, c.want, gpu.instances())
			require.Equal(t, len(c.list) > 0, gpu.mock.MigMode == nvml.DEVICE_MIG_ENABLE)
			require.Equal(t, c.creates, gpu.mock.GpuInstanceCounter-created)
			require.Zero(t, gpu.checkMIG(c.list))
		})
	}
}

func TestAFailedChangeIsUndone(t *testing.T) {
	for name, c := range map[string]struct {
		before  func(mocked)
		list    []string
		reason  string
		mayPass bool
	}{
		"a create fails, and MIG was off": {
			before: func(m mocked) { m.refuse(gi2) },
			list:   inThree, reason: "the driver would not create the GPU instance 2g.10gb: ERROR_INSUFFICIENT_RESOURCES",
		},
		"a create fails, and there were other devices": {
			before: func(m mocked) { m.add(gi3, 0, ci1, ci2); m.add(gi1, 6, ci1); m.refuse(gi7) },
			list:   []string{"7g.40gb"}, reason: "the driver would not create the GPU instance 7g.40gb",
		},
		"the second device is in use": {
			before: func(m mocked) {
				m.add(gi1, 0, ci1)
				for ci := range m.add(gi1, 1, ci1).ComputeInstances {
					ci.DestroyFunc = func() nvml.Return { return nvml.ERROR_IN_USE }
				}
			},
			list: []string{}, reason: "the driver would not destroy its MIG device 1g.5gb: ERROR_IN_USE", mayPass: true,
		},
		"a list that does not fit, on a card that shows that only with MIG on": {
			before: mocked.hideProfiles,
			list:   []string{"7g.40gb", "1g.5gb"}, reason: "they do not fit on it together; its profiles are 1g.5gb",
		},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := newA100(t)
			c.before(gpu)
			mode, instances := gpu.mock.MigMode, gpu.instances()
			require.Zero(t, gpu.checkMIG(c.list))
			failure := gpu.SetMIG(c.list, noReset(t))
			require.Contains(t, failure.Reason, c.reason)
			require.Equal(t, c.mayPass, failure.MayPass)
			require.Equal(t, mode, gpu.mock.MigMode)
			require.Equal(t, instances, gpu.instances())
		})
	}
}

func TestWhatCannotBePutBackIsSaid(t *testing.T) {
	gpu := newA100(t)
	gpu.add(gi3, 0, ci3)
	gpu.refuse(gi3)
	require.Contains(t, gpu.SetMIG(inThree, noReset(t)).Reason, "; it could not be put back as it was, because the driver would not create")
}

func TestAListThatDoesNotFitLeavesTheModeAlone(t *testing.T) {
	gpu := newA100(t)
	require.Contains(t, gpu.SetMIG([]string{"7g.80gb"}, noReset(t)).Fix, "Change that rule's mig")
	require.Empty(t, gpu.mock.SetMigModeCalls())
}

func TestACardWithoutMIG(t *testing.T) {
	gpu := newA100(t)
	gpu.mock.GetMigModeFunc = func() (int, int, nvml.Return) { return 0, 0, nvml.ERROR_NOT_SUPPORTED }
	require.Equal(t, rules.Check{MIGImpossible: "this card has no MIG"}, gpu.checkMIG(inThree))
	require.Equal(t, "this card has no MIG", gpu.SetMIG(inThree, noReset(t)).Reason)
	require.Zero(t, gpu.checkMIG([]string{}))
	require.Nil(t, gpu.SetMIG([]string{}, noReset(t)))
}

func TestAPendingModeIsPutInForceByAReset(t *testing.T) {
	gpu := newA100(t)
	reset := gpu.needReset()
	for _, c := range []struct {
		resetErr error
		reason   string
		mayPass  bool
	}{
		{resetErr: errors.New("not in a virtual machine"), reason: "not in a virtual machine"},
		{resetErr: fmt.Errorf("busy: %w", nvml.ERROR_IN_USE), reason: "busy", mayPass: true},
		{reason: "a reset has not put it in force"},
	} {
		failure := gpu.SetMIG(inThree, func() error { return c.resetErr })
		require.Contains(t, failure.Reason, "its new MIG mode needs a reset, and "+c.reason)
		require.Contains(t, failure.Fix, "reboot the node")
		require.Equal(t, c.mayPass, failure.MayPass)
		require.Equal(t, rules.Check{MIGModePending: true}, gpu.checkMIG(inThree), "a reboot must complete the change")
	}

	t.Log("an empty list cancels it")
	require.Nil(t, gpu.SetMIG([]string{}, noReset(t)))
	require.Zero(t, gpu.checkMIG([]string{}))

	require.Nil(t, gpu.SetMIG(inThree, reset))
	made := gpu.instances()
	require.Len(t, made, 3)

	t.Log("a GPU whose MIG cannot be turned off yet keeps its devices, and their list cancels that")
	require.NotNil(t, gpu.SetMIG([]string{}, func() error { return errors.New("no") }))
	require.Equal(t, made, gpu.instances())
	require.True(t, gpu.checkMIG(inThree).MIGModePending)
	require.Nil(t, gpu.SetMIG(inThree, noReset(t)))
	require.Zero(t, gpu.checkMIG(inThree))
}

func TestAnotherGPUAtTheAddressIsNotOpened(t *testing.T) {
	gpu := newA100(t)
	_, err := Open(gpu.lib, "GPU-replaced", gpu.busID)
	require.ErrorContains(t, err, "another GPU")
}
