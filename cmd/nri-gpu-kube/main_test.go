package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWrongCallsAreRefusedWithTheFix(t *testing.T) {
	// Outside a pod it must find no API server, also if the test itself runs in one.
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for args, want := range map[string]string{
		"--events": "--node-name is missing",
		"--events --node-name=a --log-level=loud":  "use debug, info, warning or error",
		"--events --node-name=a --log-format=yaml": "use text or json",
		"--events --node-name=a":                   "works only in a pod that has a token",
	} {
		cmd := newCommand()
		cmd.SetArgs(strings.Fields(args))
		cmd.SetOut(io.Discard)
		require.ErrorContains(t, cmd.ExecuteContext(t.Context()), want, args)
	}
}
