package published

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

func TestAValueChangesOnlyWithWhatWeReadOfItsFile(t *testing.T) {
	dir := rundir.Dir(t.TempDir())
	var value latest.Value[*Snapshot]
	changedBy := func(content string) bool {
		_, changed := value.Watch()
		require.NoError(t, os.WriteFile(dir.File(rundir.StatusFile), []byte(content), 0o644))
		load(dir, rundir.StatusFile, &value)
		select {
		case <-changed:
			return true
		default:
			return false
		}
	}
	require.True(t, changedBy(`{"DriverVersion": "580", "Key": "a", "Spec": {"devices": [{"name": "GPU-a"}]}}`))
	require.False(t, changedBy(`{"DriverVersion": "580", "Key": "b", "Spec": {"devices": [{"name": "GPU-a"}]}}`))
	require.False(t, changedBy(`{"DriverVersion": "59`))
	require.True(t, value.Get().InSpec("GPU-a"))
	require.True(t, changedBy(`{"DriverVersion": "590", "Spec": null}`))
	require.False(t, value.Get().InSpec("GPU-a"))
}
