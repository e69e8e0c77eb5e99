package dra

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/nri-gpu/nri-gpu/internal/dirwatch"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

const (
	// publishEvery is for what gives no event: another driver that is killed, or the API server's return. A round that changes nothing sends nothing.
	publishEvery = 10 * time.Second
	// standbyEvery is how often an instance that does not publish yet tries again.
	standbyEvery = time.Second
	// refusedAtMost is the longest wait after the API server has refused an instance.
	refusedAtMost = 30 * time.Second
	// restoreAfter is how soon deleted slices come back. A kubelet deletes them all when it starts, and the library would wait 30 s.
	restoreAfter = time.Second
	// trialWithin bounds the wait that a slow API server adds to the withdrawal of a failed GPU.
	trialWithin = 3 * time.Second
)

// unhealthy keeps new claims off a device. NoExecute would evict the pods that have it.
var unhealthy = resourceapi.DeviceTaint{Key: names.OurDRADriver + "/unhealthy", Effect: resourceapi.DeviceTaintEffectNoSchedule}

// publish keeps the node's slices true, once it is this instance's turn.
func (d *Driver) publish(ctx context.Context) error {
	lock, err := os.Open(d.socketDir())
	if err != nil {
		return err
	}
	defer lock.Close()
	refusedFor := standbyEvery
	for !d.takeTurn(ctx, lock) {
		wait := standbyEvery
		// An API server that refuses or struggles must not hear from every node each second.
		if d.permission.Get() != nil {
			wait = refusedFor
			refusedFor = min(2*refusedFor, refusedAtMost)
		}
		select {
		case <-time.After(wait):
		case err := <-d.failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}

	registry := dirwatch.New(ctx)
	driversChanged := registry.Watch([]string{d.registryDir()})
	s, changed := d.config.Files.Snapshot.Watch()
	controller, err := resourceslice.StartController(ctx, resourceslice.Options{
		DriverName:       names.OurDRADriver,
		KubeClient:       d.config.Client,
		Owner:            &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: d.config.Node},
		Resources:        d.resources(ctx, s),
		SyncDelay:        new(restoreAfter),
		MutationCacheTTL: new(publishEvery),
		ErrorHandler: func(_ context.Context, err error, _ string) {
			d.config.Log.WithError(err).Warn("cannot publish the node's ResourceSlices, and will try again")
		},
	})
	if ctx.Err() != nil {
		controller.Stop()
		return nil
	}
	if err != nil {
		return err
	}
	defer controller.Stop()
	for {
		select {
		case <-changed:
		case <-driversChanged:
		case <-idle.After(publishEvery):
		case err := <-d.failed:
			return err
		case <-ctx.Done():
			return nil
		}
		driversChanged = registry.Watch([]string{d.registryDir()})
		s, changed = d.config.Files.Snapshot.Watch()
		controller.Update(d.resources(ctx, s))
	}
}

// takeTurn reports whether this instance is now the one that publishes. In a rollout, two would undo each other's writes.
// It first proves that it may write slices, so that one that may not is never ready, and never keeps the lock from another.
func (d *Driver) takeTurn(ctx context.Context, lock *os.File) bool {
	if d.permission.Get() != nil {
		_, err := d.trySlice(ctx)
		d.permission.Set(err)
	}
	return d.permission.Get() == nil && unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}

// trySlice asks the API server what it would make of a slice with a taint, and stores nothing.
// To learn that from a real slice would put a failed GPU on offer for a moment, which is all that a waiting pod needs.
func (d *Driver) trySlice(ctx context.Context) (keepsTaints bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, trialWithin)
	defer cancel()
	trial := &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "trial-"},
		Spec: resourceapi.ResourceSliceSpec{
			Driver:   names.OurDRADriver,
			NodeName: &d.config.Node,
			Pool:     resourceapi.ResourcePool{Name: d.config.Node, ResourceSliceCount: 1},
			Devices:  []resourceapi.Device{{Name: "trial", Taints: []resourceapi.DeviceTaint{unhealthy}}},
		},
	}
	stored, err := d.config.Client.ResourceV1().ResourceSlices().Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return false, fmt.Errorf("the DRA driver cannot write ResourceSlices, which takes Kubernetes 1.34 and the chart's ClusterRole: %w", err)
	}
	return slices.ContainsFunc(stored.Spec.Devices, isTainted), nil
}

func isTainted(device resourceapi.Device) bool { return len(device.Taints) > 0 }

// resources returns the node's pool. A device that leaves it stays with its claim, so an empty pool is safe while nothing is known.
func (d *Driver) resources(ctx context.Context, s *published.Snapshot) *resourceslice.DriverResources {
	var devices []resourceapi.Device
	// While the daemon is down, nobody would see a GPU fail.
	if d.blocker(s) == nil && d.config.RunDir.HasInstance() {
		devices = describeAll(s)
	}
	if slices.ContainsFunc(devices, isTainted) {
		// To leave a device out is right on every cluster, and so also after an error.
		keepsTaints, _ := d.trySlice(ctx)
		if !keepsTaints {
			devices = slices.DeleteFunc(devices, isTainted)
		}
	}
	return &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{d.config.Node: poolOf(devices)}}
}

func describeAll(s *published.Snapshot) []resourceapi.Device {
	var devices []resourceapi.Device
	for _, offered := range offeredDevices(s) {
		device := describe(offered, s.DriverVersion)
		if offered.fault(s) != "" {
			device.Taints = []resourceapi.DeviceTaint{unhealthy}
		}
		devices = append(devices, device)
	}
	return devices
}

// poolOf keeps to the limit of a slice that has taints, so that a failure moves no device to another slice.
func poolOf(devices []resourceapi.Device) (pool resourceslice.Pool) {
	for chunk := range slices.Chunk(devices, resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures) {
		pool.Slices = append(pool.Slices, resourceslice.Slice{Devices: chunk})
	}
	// One empty slice shows that the driver runs, and has nothing.
	if len(pool.Slices) == 0 {
		pool.Slices = []resourceslice.Slice{{}}
	}
	return pool
}
