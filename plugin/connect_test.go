package plugin

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// A proxy in front of NRI's own runtime side cuts each connection a little later than the last.
func TestADropAtAnyPointOfTheHandshakeIsSurvived(t *testing.T) {
	p, host, _ := newPlugin(t)
	list := func(ctx context.Context, sync adaptation.SyncCB) error {
		_, err := sync(ctx, nil, nil)
		return err
	}
	noUpdates := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	server := tools.Must(adaptation.New("containerd", "v2.4.2", list, noUpdates, adaptation.WithSocketPath(host.Path("real.sock")),
		adaptation.WithPluginPath(host.Path("none")), adaptation.WithPluginConfigPath(host.Path("none"))))
	adaptation.SetPluginRegistrationTimeout(100 * time.Millisecond)
	require.NoError(t, server.Start())
	defer server.Stop()

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx) })
	var drops atomic.Int64
	running.Go(func() {
		for limit := int64(0); ctx.Err() == nil; limit += 6 {
			// A new socket each time, as after a restart.
			listener := tools.Must(net.Listen("unix", host.Path("nri.sock")))
			plugin := tools.Must(listener.Accept())
			_ = listener.Close()
			runtime := tools.Must(net.Dial("unix", host.Path("real.sock")))
			go func() { _, _ = io.Copy(runtime, plugin) }()
			stop := context.AfterFunc(ctx, func() { _ = runtime.Close() })
			_, _ = io.CopyN(plugin, runtime, limit)
			stop()
			_, _ = plugin.Close(), runtime.Close()
			drops.Add(1)
		}
	})
	last := int64(-1)
	require.NoError(t, node.Await(time.Minute, func() error {
		// The cuts end once the whole handshake fits below the limit.
		if now := drops.Load(); now != last || !p.Connected() {
			last = now
			return errors.New("not connected")
		}
		return nil
	}))
	require.Greater(t, drops.Load(), int64(10))
	cancel()
	running.Wait()
	require.NoError(t, node.Await(time.Minute, func() error {
		stacks := make([]byte, 1<<20)
		if text := string(stacks[:runtime.Stack(stacks, true)]); strings.Contains(text, "nri/pkg/stub.") {
			return errors.New("a stub is left over: " + text)
		}
		return nil
	}))
}
