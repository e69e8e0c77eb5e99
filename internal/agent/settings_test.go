package agent

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/deviceplugin"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestAnEditOfTheConfigIsAFinding(t *testing.T) {
	dir := tools.Tree(t.TempDir())
	file := dir.Path("config.yaml")
	dir.Write("config.yaml", "flags: {migStrategy: mixed}")
	served, _, err := deviceplugin.LoadConfig(file)
	require.NoError(t, err)
	checker := &servedFile{path: file, isAsServed: settingsChecker{served: served}.hasServedConfig}

	dir.Write("config.yaml", "flags: {migStrategy: mixed} # a comment changes nothing")
	require.Empty(t, checker.check())
	dir.Write("config.yaml", "flags: {migStrategy: single}")
	require.Equal(t, diagnose.Findings{diagnose.ConfigChanged.With(file)}, checker.check())
}

func TestMountedRulesAreReadAgainOnlyAfterAnEdit(t *testing.T) {
	const served = "gpus: [{shares: 4}]"
	c := &config.Config{}
	c.Rules.Rules = append(rules.Exclusions([]string{"0000:3b:00.0"}), tools.Must(rules.Parse([]byte(served))).Rules...)
	dir := tools.Tree(t.TempDir())
	require.NoError(t, os.Symlink("..data/gpus.yaml", dir.Path("gpus.yaml")))
	reads := 0
	checker := &servedFile{path: dir.Path("gpus.yaml"), isAsServed: func(path string) bool {
		reads++
		return settingsChecker{config: c}.hasServedRules(path)
	}}
	for i, version := range []struct {
		text     string
		isEdited bool
	}{
		{text: served},
		{text: "gpus: [{shares: 8}]", isEdited: true},
		{text: "gpus: [{shares: '4'}] # the same"},
		{text: "gpus: [", isEdited: true},
		{text: "", isEdited: true},
	} {
		folder := strconv.Itoa(i)
		dir.Write(folder+"/gpus.yaml", version.text)
		require.NoError(t, os.Symlink(folder, dir.Path("..new")))
		require.NoError(t, os.Rename(dir.Path("..new"), dir.Path("..data")))
		for range 3 {
			require.Equal(t, version.isEdited, checker.check().Has(diagnose.ConfigChanged.Code), version.text)
		}
		require.Equal(t, i+1, reads)
	}
}
