package rundir

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProgramsFaultsLeaveRoomForThoseOfTheGPU(t *testing.T) {
	var all Incidents
	for _, xid := range []int{13, 31, 43, 45} {
		require.True(t, all.Add(Incident{Reason: GPUXid, Xid: xid, ByProgram: true}))
	}
	require.False(t, all.Add(Incident{Reason: GPUXid, Xid: 68, ByProgram: true}))
	require.True(t, all.Add(Incident{Reason: GPUXid, Xid: 94}))
}
