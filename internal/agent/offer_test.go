package agent

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

func TestNoGPUIsOfferedWhileTheSpecsCopyCannotBeWritten(t *testing.T) {
	config, _, err := deviceplugin.LoadConfig("")
	require.NoError(t, err)
	o := &offerer{needsCDI: true, plugin: deviceplugin.New(config), report: func(...diagnose.Finding) {}}
	o.plugin.Dir = t.TempDir()
	s := usableSnapshot()
	s.Assignments = []rules.Assignment{rules.Set{Default: rules.Limit}.Assign(snapshot.ForRules(s.GPUs[0]))}
	o.update(s)
	require.NoError(t, o.check())

	o.setCopyFailure(new(diagnose.SpecCopyFailed.With(errors.New("no space left"))))
	require.ErrorContains(t, o.check(), "cdi-not-read")
	require.Error(t, o.plugin.Check())

	o.setCopyFailure(nil)
	require.NoError(t, o.check())
}
