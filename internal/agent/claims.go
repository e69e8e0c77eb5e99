package agent

import (
	"context"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/dirwatch"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/latest"
)

// claimWatcher takes each pod that gets a device of the built-in DRA driver for a grant, so that the container watcher looks soon.
// That driver is another process, and with NRI off only the kubelet's record shows what it has done.
type claimWatcher struct {
	host       hostfs.Root
	kubeletDir string
	lastGrant  *latest.Value[time.Time]
}

func (w claimWatcher) run(ctx context.Context, beat func()) error {
	dir, err := w.host.Local(w.kubeletDir)
	if err != nil {
		return err
	}
	records := kubelet.NewRecords(w.host, w.kubeletDir)
	watcher := dirwatch.New(ctx)
	var known []string
	for ctx.Err() == nil {
		beat()
		folderChanged := watcher.Watch([]string{dir})
		// The container watcher meets a record that cannot be read too, and the doctor reports it.
		pods, _ := records.ClaimingPods()
		if slices.ContainsFunc(pods, func(uid string) bool { return !slices.Contains(known, uid) }) {
			w.lastGrant.Set(time.Now())
		}
		known = pods
		sleep(ctx, beatEvery, folderChanged)
	}
	return nil
}
