package dra

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	healthapi "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// apiServer answers the trial of a slice. test/cluster has the real one.
type apiServer struct {
	dropsTaints bool
	err         error
}

func (a apiServer) client() *fake.Clientset {
	client := fake.NewSimpleClientset()
	client.PrependReactor("create", "resourceslices", func(action clienttesting.Action) (bool, runtime.Object, error) {
		slice := action.(clienttesting.CreateAction).GetObject().(*resourceapi.ResourceSlice)
		if a.dropsTaints {
			slice.Spec.Devices[0].Taints = nil
		}
		return true, slice, a.err
	})
	return client
}

func TestWhatIsPublished(t *testing.T) {
	const healthy = "gpu-a mig-x gpu-b-share-0 gpu-b-share-1"
	for name, c := range map[string]struct {
		api          apiServer
		change       func(*snapshot.Snapshot)
		want         string
		daemonIsDown bool
	}{
		"a daemon that is down":      {daemonIsDown: true},
		"a cluster with taints":      {want: "gpu-a mig-x gpu-d(NoSchedule) gpu-b-share-0 gpu-b-share-1"},
		"a cluster without":          {api: apiServer{dropsTaints: true}, want: healthy},
		"a cluster that is not sure": {api: apiServer{err: errors.New("timeout")}, want: healthy},
		"init's snapshot":            {change: func(s *snapshot.Snapshot) { s.Assignments = nil }},
		"containerd has CDI off":     {change: func(s *snapshot.Snapshot) { s.SpecUnread = new(diagnose.CDIOff.With()) }},
		"a limit, a withdrawal and a change that waits": {
			change: func(s *snapshot.Snapshot) {
				s.Assignments[0].Offers[0].By = rules.Limit
				s.Assignments[1].Phase = rules.Withdrawn
				s.Assignments[2].Phase = rules.Pending
			},
			want: "mig-x gpu-d(NoSchedule)",
		},
		"shares are spread": {
			api:    apiServer{dropsTaints: true},
			change: func(s *snapshot.Snapshot) { s.Assignments[0].Offers[0].Shares = 2 },
			want:   "mig-x gpu-a-share-0 gpu-b-share-0 gpu-a-share-1 gpu-b-share-1",
		},
		"an unusable driver": {
			api:    apiServer{dropsTaints: true},
			change: func(s *snapshot.Snapshot) { s.Findings = diagnose.Findings{{Severity: diagnose.Error}} },
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := testNode()
			if c.change != nil {
				c.change(s)
			}
			d := newDriver(t, s)
			if !c.daemonIsDown {
				startDaemon(t, d)
			}
			d.config.Client = c.api.client()
			pool := d.resources(t.Context(), asPublished(t, s)).Pools["node"]
			require.Len(t, pool.Slices, 1)
			var got []string
			for _, device := range pool.Slices[0].Devices {
				for _, taint := range device.Taints {
					device.Name += "(" + string(taint.Effect) + ")"
				}
				got = append(got, device.Name)
			}
			require.Equal(t, c.want, strings.Join(got, " "))
		})
	}
}

func TestManySharesTakeSeveralSlices(t *testing.T) {
	s := testNode()
	s.Assignments[1].Offers[0].Shares = 130
	var sizes []int
	for _, slice := range poolOf(describeAll(asPublished(t, s))).Slices {
		sizes = append(sizes, len(slice.Devices))
	}
	require.Equal(t, []int{64, 64, 5}, sizes)
}

func TestAttributesAndCapacity(t *testing.T) {
	values := func(p part) map[resourceapi.QualifiedName]string {
		described := describe(device{part: p}, "570.172.08")
		all := map[resourceapi.QualifiedName]string{}
		for name, attribute := range described.Attributes {
			if attribute.VersionValue != nil {
				all[name] = "v" + *attribute.VersionValue
			} else {
				all[name] = *attribute.StringValue
			}
		}
		for name, capacity := range described.Capacity {
			all[name] = capacity.Value.String()
		}
		return all
	}
	gpu := discovery.GPU{
		UUID: "GPU-a", Name: "NVIDIA H100", BusID: "ffff:3b:00.0", MemoryMiB: 81920, Brand: "Nvidia", Architecture: "Hopper", ComputeCapability: "9.0", CUDAVersion: "12.8",
	}
	require.Equal(t, map[resourceapi.QualifiedName]string{
		"type": "gpu", "uuid": "GPU-a", "productName": "NVIDIA H100", "brand": "Nvidia", "architecture": "Hopper", "memory": "80Gi",
		"cudaComputeCapability": "v9.0.0", "driverVersion": "v570.172.8", "cudaDriverVersion": "v12.8.0", "resource.kubernetes.io/pciBusID": "ffff:3b:00.0",
	}, values(part{uuid: "GPU-a", gpu: gpu}))

	mig := discovery.MIGDevice{Profile: "1g.10gb", MemoryMiB: 9000, Attributes: discovery.MIGAttributes{MemoryMiB: 9728, Multiprocessors: 16, Decoders: 1}}
	require.Subset(t, values(part{uuid: "MIG-x", gpu: gpu, mig: &mig}), map[resourceapi.QualifiedName]string{
		"type": "mig", "uuid": "MIG-x", "parentUUID": "GPU-a", "profile": "1g.10gb", "memory": "9728Mi", "multiprocessors": "16", "decoders": "1", "encoders": "0",
	})

	lost := discovery.GPU{Name: strings.Repeat("x", 63) + "é"}
	require.Subset(t, values(part{gpu: lost}), map[resourceapi.QualifiedName]string{
		"productName": strings.Repeat("x", 63), "brand": "", "cudaComputeCapability": "v0.0.0", "memory": "0",
	})
}

func TestOnlyOneInstancePublishes(t *testing.T) {
	d := newDriver(t, nil)
	instance := func(api apiServer) (*Driver, *os.File) {
		config := d.config
		config.Client = api.client()
		lock := tools.Must(os.Open(d.socketDir()))
		t.Cleanup(func() { _ = lock.Close() })
		return New(config), lock
	}
	forbidden, lock := instance(apiServer{err: errors.New("forbidden")})
	require.False(t, forbidden.takeTurn(t.Context(), lock))
	require.ErrorContains(t, forbidden.Ready(), "cannot write ResourceSlices")

	old, oldLock := instance(apiServer{})
	next, nextLock := instance(apiServer{})
	require.True(t, old.takeTurn(t.Context(), oldLock))
	require.False(t, next.takeTurn(t.Context(), nextLock))
	require.ErrorContains(t, next.Ready(), "the kubelet has not registered")
	require.NoError(t, next.permission.Get(), "it must get ready while the old one runs")
	require.NoError(t, oldLock.Close())
	require.True(t, next.takeTurn(t.Context(), nextLock))
}

func TestOnlyOurOwnDeadSocketsAreRemoved(t *testing.T) {
	d := newDriver(t, nil)
	socket := func(name string, age time.Duration, alive bool) string {
		path := d.registryDir() + "/" + name
		if listener := listenAt(t, path); !alive {
			require.NoError(t, listener.Close())
		}
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		return path
	}
	socket("gpu.nri-gpu.io-dead-reg.sock", time.Hour, false)
	kept := []string{
		socket("gpu.nri-gpu.io-live-reg.sock", time.Hour, true),
		socket("gpu.nri-gpu.io-new-reg.sock", -time.Hour, false),
		socket("gpu.nvidia.com-reg.sock", time.Hour, false),
	}
	d.removeDeadSockets()
	require.Equal(t, kept, socketsIn(d.registryDir(), ""))
}

type healthStream struct {
	healthapi.DRAResourceHealth_NodeWatchResourcesServer
	ctx  context.Context
	sent chan *healthapi.NodeWatchResourcesResponse
}

func (s healthStream) Context() context.Context { return s.ctx }

func (s healthStream) Send(response *healthapi.NodeWatchResourcesResponse) error {
	s.sent <- response
	return nil
}

func TestTheKubeletLearnsOfEachChangeOfHealth(t *testing.T) {
	d := newDriver(t, nil)
	stopDaemon := startDaemon(t, d)
	stream := healthStream{ctx: t.Context(), sent: make(chan *healthapi.NodeWatchResourcesResponse, 1)}
	go func() { _ = d.NodeWatchResources(nil, stream) }()
	require.Empty(t, (<-stream.sent).GetDevices())

	d.config.Files.Snapshot.Set(asPublished(t, testNode()))
	var got []string
	for _, health := range (<-stream.sent).GetDevices() {
		got = append(got, fmt.Sprintf("%s/%s %s %q", health.GetDevice().GetPoolName(), health.GetDevice().GetDeviceName(), health.GetHealth(), health.GetMessage()))
	}
	require.Subset(t, got, []string{`node/gpu-d UNHEALTHY "GPU is lost"`, `node/gpu-b-share-1 HEALTHY ""`})

	withoutDriver := testNode()
	withoutDriver.GPUs = nil
	d.config.Files.Snapshot.Set(asPublished(t, withoutDriver))
	gone := (<-stream.sent).GetDevices()
	require.Len(t, gone, 5)
	require.Equal(t, healthapi.HealthStatus_UNHEALTHY, gone[0].GetHealth())

	stopDaemon()
	require.Empty(t, d.healthOf(asPublished(t, testNode())).GetDevices())
}
