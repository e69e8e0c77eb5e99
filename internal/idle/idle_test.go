package idle

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLongPeriodsEndTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The fake clock starts at midnight.
		time.Sleep(53 * time.Second)
		for _, period := range []time.Duration{10 * time.Second, 30 * time.Second, time.Minute} {
			require.Equal(t, 7*time.Second, Wait(period))
		}
		require.Equal(t, 8*time.Second, Wait(8*time.Second))
		<-After(time.Minute)
		require.Equal(t, time.Minute, Wait(time.Minute))
	})
}
