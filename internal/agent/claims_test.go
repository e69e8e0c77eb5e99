package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestAPreparedClaimCountsAsAGrant(t *testing.T) {
	host := tools.Tree(t.TempDir())
	host.Dir("/kubelet")
	var lastGrant latest.Value[time.Time]
	go func() {
		_ = claimWatcher{host: hostfs.Root(host), kubeletDir: "/kubelet", lastGrant: &lastGrant}.run(t.Context(), func() {})
	}()
	for _, pods := range []string{`"first": {}`, `"first": {}, "second": {}`} {
		_, granted := lastGrant.Watch()
		host.Write("/kubelet/dra_manager_state",
			`{"version": "v1", "entries": [{"ClaimName": "c", "PodUIDs": {`+pods+`}, "DriverState": {"gpu.nri-gpu.io": {"Devices": [{"DeviceName": "gpu-a"}]}}}]}`)
		select {
		case <-granted:
		case <-time.After(time.Minute):
			require.Fail(t, "no grant was noted", pods)
		}
	}
}
