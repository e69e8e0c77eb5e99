// Package top measures what a node's GPUs and their containers do now, and changes nothing.
//
// It runs a sampler of its own, so it needs neither --gpu-metrics nor a way to talk to the running instance.
package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/command/status"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/internal/usage"
)

// window is the time over which use is measured.
const window = time.Second

// Read returns the node's devices, with those of their figures that can be had.
func Read(ctx context.Context, c *config.Config) (*report.Top, error) {
	node, err := status.Read(ctx, c)
	if err != nil {
		return nil, err
	}
	top := &report.Top{}
	if node.HoldersError != "" {
		top.Notes = append(top.Notes, "Holders may be missing: "+node.HoldersError+".")
	}
	sample, err := measure(ctx, c)
	if err != nil {
		top.Notes = append(top.Notes, fmt.Sprintf("Nothing was measured: %v.", err))
	}
	// If containerd does not answer, the note about the holders has said so.
	listing, _ := cri.At(c).List(ctx, func(cri.Container) bool { return false })
	top.Devices = usage.Join(node.Devices, sample, usage.ContainersOf(listing))
	if slices.ContainsFunc(top.Devices, lacksContainerFigures) && !usage.HasHostPIDs(hostfs.Root(c.HostRoot)) {
		top.Notes = append(top.Notes, "A container's own figures may be missing, because nri-gpu's pod cannot see the host's processes. Set gpuMetrics.enabled.")
	}
	return top, ctx.Err()
}

func lacksContainerFigures(d report.DeviceUse) bool {
	return d.MemoryUsedMiB != nil && slices.ContainsFunc(d.Containers, func(c report.ContainerUse) bool { return c.MemoryUsedMiB == nil })
}

// measure takes the second sample, because rates need two.
func measure(ctx context.Context, c *config.Config) (usage.Sample, error) {
	dir := rundir.At(c.HostRoot)
	if !dir.HasInstance() {
		return nil, errors.New("nri-gpu is not running on this node, so it is not known which GPUs may be opened")
	}
	request, err := usage.NewRequest(c, snapshot.Load(dir), window)
	if err != nil {
		return nil, err
	}

	ctx, stop := context.WithTimeoutCause(ctx, window+c.NVMLTimeout, fmt.Errorf("the driver did not answer within %s", c.NVMLTimeout))
	defer stop()
	second := make(chan usage.Sample, 1)
	ended := make(chan error, 1)
	go func() {
		count := 0
		ended <- usage.Follow(ctx, rundir.TopSampler, request, func(sample usage.Sample) {
			count++
			if count == 2 {
				second <- sample
			}
		})
	}()
	// The sampler's end is not awaited. It is killed with this process, and has the lock for as long as it lives.
	select {
	case sample := <-second:
		return sample, nil
	case err := <-ended:
		return nil, cmp.Or(context.Cause(ctx), err)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
