package hook

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/hookargs"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// A container that the first release created names the hook like this, whichever release then starts it.
func TestTheFirstCommandLineAndManifestStillWork(t *testing.T) {
	dir := tools.Tree(t.TempDir())
	dir.Write("bundle/config.json", `{"root": {"path": "rootfs"}}`)
	dir.Dir("bundle/rootfs")
	dir.Write("generation/usr/share/nri-gpu/manifest.json", `{"version": "535.247.01", "files": [{"path": "usr/bin/nvidia-smi"},
		{"path": "usr/lib64/libcuda.so.535.247.01", "soname": "libcuda.so.1", "links": ["usr/lib64/libcuda.so.1"]}]}`)
	args, err := hookargs.Parse([]string{"--root=" + dir.Path("generation"), "--mount=/usr/lib/nri-gpu", "--link=../card1::/dev/dri/by-path/a", "--no-compat-minor=1"})
	require.NoError(t, err)
	require.NoError(t, Inject(args, strings.NewReader(fmt.Sprintf(`{"bundle": %q}`, dir.Path("bundle"))), func(error) {}))
	require.Contains(t, dir.Read("bundle/rootfs/etc/ld.so.cache"), "/usr/lib/nri-gpu/usr/lib64/libcuda.so.1\x00")
	require.True(t, dir.Has("bundle/rootfs/usr/bin/nvidia-smi"))

	require.ErrorContains(t, Inject(args, strings.NewReader(""), nil), "only a container runtime can run this hook")
}
