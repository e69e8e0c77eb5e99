package hook

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestNVIDIAsCommandLines(t *testing.T) {
	for _, c := range []struct{ args, env, fails, warns string }{
		{args: "create-symlinks --link a::/usr/lib/b --link=c::/usr/lib/d"},
		{args: "--debug hook create-symlinks --new-flag --link a::/usr/lib/b --link c::../usr/lib/d --newer=1"},
		{args: "create-symlinks --link a", fails: "TARGET::LINK"},
		{args: "chmod --mode 711 --path /closed --path /absent"},
		{args: "chmod --mode rwx --path /closed", fails: "--mode"},
		{args: "polish-gpu --wax 2", warns: `"polish-gpu" is not known`},
		{args: "apply-cuda-memory-limits --gpu-id 0"},
		{args: "apply-cuda-memory-limits --gpu-id 0", env: "NVIDIA_GPU_MEMORY_LIMIT=1", fails: "cannot apply GPU memory limits"},
	} {
		bundle := tools.Tree(t.TempDir())
		bundle.Write("config.json", fmt.Sprintf(`{"root": {"path": "rootfs"}, "process": {"env": [%q]}}`, c.env))
		bundle.Dir("rootfs/closed")
		var warned error
		err := RunNVIDIAs(strings.Fields(c.args), strings.NewReader(fmt.Sprintf(`{"bundle": %q}`, bundle)), func(err error) { warned = err })
		if c.fails != "" {
			require.ErrorContains(t, err, c.fails)
			continue
		}
		require.NoError(t, err, c.args)
		require.Contains(t, fmt.Sprint(warned), cmp.Or(c.warns, "<nil>"))
		if strings.Contains(c.args, "--link") {
			require.Equal(t, "ac", tools.Must(os.Readlink(bundle.Path("rootfs/usr/lib/b")))+tools.Must(os.Readlink(bundle.Path("rootfs/usr/lib/d"))))
		}
		if strings.HasPrefix(c.args, "chmod") {
			require.Equal(t, os.FileMode(0o711), tools.Must(os.Stat(bundle.Path("rootfs/closed"))).Mode().Perm())
		}
	}
}

// checkFlag: a value comes back whichever way it is written, and whatever comes before the command.
func checkFlag(t *testing.T, value string) {
	args := []string{"--quiet", "hook", "command", "--link=" + value, "-link=" + value}
	want := []string{value, value}
	if !strings.HasPrefix(value, "-") {
		args, want = append(args, "--link", value), append(want, value)
	}
	command, values := parseNVIDIAs(args)
	require.Equal(t, "command", command)
	require.Equal(t, flags{"link": want}, values)
}

func TestAnyFlagValueIsKept(t *testing.T) {
	random, pieces := rand.New(rand.NewPCG(1, 2)), []string{"-", "=", "::", "hook", ",", " ", "/"}
	for range 500 {
		var value strings.Builder
		for range random.IntN(5) {
			value.WriteString(pieces[random.IntN(len(pieces))])
		}
		checkFlag(t, value.String())
	}
}

func FuzzNVIDIAsFlags(f *testing.F) {
	f.Add("a::/b")
	f.Fuzz(checkFlag)
}
