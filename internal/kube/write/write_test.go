package write

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

func TestANewInstanceWritesOnceTheOldOneHasEnded(t *testing.T) {
	dir := rundir.Dir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		writers := make(chan string, 2)
		start := func(name string) (stop func()) {
			ctx, stop := context.WithCancel(t.Context())
			go func() {
				assert.NoError(t, InTurn(ctx, dir, func() {
					writers <- name
					<-ctx.Done()
				}))
			}()
			return stop
		}
		stopOld := start("old")
		require.Equal(t, "old", <-writers)
		stopNew := start("new")
		defer stopNew()
		time.Sleep(time.Minute)
		require.Empty(t, writers)
		stopOld()
		require.Equal(t, "new", <-writers)
	})
}
