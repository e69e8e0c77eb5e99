package tune

import (
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

func TestAPowerLimit(t *testing.T) {
	for name, c := range map[string]struct {
		watts                         int
		rangeErr, setErr, persistErr  nvml.Return
		checkFailure, failure         string
		needsLimit, getsPersistenceOn bool
	}{
		"the present one":  {watts: 300},
		"the least":        {watts: 101, needsLimit: true, getsPersistenceOn: true},
		"the most":         {watts: 400, needsLimit: true, getsPersistenceOn: true},
		"too low":          {watts: 100, checkFailure: "100 W is outside its range of 101 to 400 W"},
		"too high":         {watts: 401, checkFailure: "401 W is outside its range of 101 to 400 W"},
		"past 32 bits":     {watts: 4295217, checkFailure: "4295217 W is outside its range of 101 to 400 W"},
		"a card with none": {watts: 250, rangeErr: nvml.ERROR_NOT_SUPPORTED, checkFailure: "this card has no power limit that can be set"},
		"refused":          {watts: 250, setErr: nvml.ERROR_NO_PERMISSION, needsLimit: true, failure: "the driver would not set it: ERROR_NO_PERMISSION"},
		"no persistence mode": {
			watts: 250, persistErr: nvml.ERROR_NOT_SUPPORTED, needsLimit: true, getsPersistenceOn: true,
			failure: "the driver would not turn on persistence mode, without which it drops the limit of an idle GPU: ERROR_NOT_SUPPORTED",
		},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := newA100(t)
			gpu.mock.GetPowerManagementLimitConstraintsFunc = func() (uint32, uint32, nvml.Return) { return 100_500, 400_500, c.rangeErr }
			gpu.mock.GetPowerManagementLimitFunc = func() (uint32, nvml.Return) { return 300_000, nvml.SUCCESS }
			gpu.mock.SetPersistenceModeFunc = func(nvml.EnableState) nvml.Return { return c.persistErr }
			gpu.mock.SetPowerManagementLimitFunc = func(milliwatts uint32) nvml.Return {
				require.EqualValues(t, c.watts*1000, milliwatts)
				return c.setErr
			}

			check, needsLimit := gpu.Check(rules.Settings{PowerLimitWatts: c.watts})
			require.Equal(t, rules.Check{PowerFailure: c.checkFailure}, check)
			require.Equal(t, c.needsLimit, needsLimit)
			require.Empty(t, gpu.mock.SetPowerManagementLimitCalls())

			err := gpu.SetPowerLimit(c.watts)
			if want := c.checkFailure + c.failure; want != "" {
				require.EqualError(t, err, want)
			} else {
				require.NoError(t, err)
			}
			require.Equal(t, c.needsLimit, len(gpu.mock.SetPowerManagementLimitCalls()) == 1)
			require.Equal(t, c.getsPersistenceOn, len(gpu.mock.SetPersistenceModeCalls()) == 1)
		})
	}
}
