package dra

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/test/sample"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// testNode offers all to claims: GPU-a whole, GPU-b in two shares, MIG-x of GPU-c, and the lost GPU-d.
func testNode() *snapshot.Snapshot {
	s := &snapshot.Snapshot{DriverVersion: "570.172.08"}
	s.Spec, s.GPUs = sample.Snapshot()
	s.Assignments = []rules.Assignment{
		{GPU: "GPU-a", Offers: []rules.Offer{{UUID: "GPU-a", By: rules.Claim}}},
		{GPU: "GPU-b", Offers: []rules.Offer{{UUID: "GPU-b", By: rules.Claim, Shares: 2}}},
		{GPU: "GPU-c", Offers: []rules.Offer{{UUID: "MIG-x", By: rules.Claim}}},
		{GPU: "GPU-d", Offers: []rules.Offer{{UUID: "GPU-d", By: rules.Claim}}},
	}
	return s
}

// newDriver returns a driver that does not run, on a node whose daemon has published s, or nothing for nil.
func newDriver(t testing.TB, s *snapshot.Snapshot) *Driver {
	// The folder of t.TempDir is too long for a socket's path.
	dir := tools.Tree(tools.Must(os.MkdirTemp("", "dra"))) //nolint:usetesting // See above.
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(string(dir))) })
	dir.Dir("plugins_registry", "plugins/"+names.OurDRADriver)
	log := logrus.New()
	log.SetOutput(io.Discard)
	d := New(Config{Node: "node", KubeletDir: string(dir), RunDir: rundir.Dir(dir.Path("run")), Files: &published.Files{}, Log: log})
	if s != nil {
		require.NoError(t, d.config.RunDir.Save(rundir.StatusFile, s))
	}
	return d
}

// startDaemon shows a driver that the daemon runs, until the function that it returns is called.
func startDaemon(t *testing.T, d *Driver) (stop func()) {
	presence := tools.Must(d.config.RunDir.Join(nil))
	t.Cleanup(presence.Leave)
	return presence.Leave
}

// asPublished returns what is read of the daemon's snapshot.
func asPublished(t testing.TB, s *snapshot.Snapshot) (read *published.Snapshot) {
	require.True(t, newDriver(t, s).config.RunDir.Load(rundir.StatusFile, &read))
	return read
}

// claimFor returns the claim of the pod ml/job, whose request "gpu" has these devices.
func claimFor(devices ...string) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "claim", UID: "uid"}}
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: "job"}}
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	for _, device := range devices {
		result := resourceapi.DeviceRequestAllocationResult{Request: "gpu", Driver: names.OurDRADriver, Pool: "node", Device: device}
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, result)
	}
	return claim
}

func prepareOne(t testing.TB, d *Driver, claim *resourceapi.ResourceClaim) kubeletplugin.PrepareResult {
	results, err := d.PrepareResourceClaims(t.Context(), []*resourceapi.ResourceClaim{claim})
	require.NoError(t, err)
	require.Contains(t, results, claim.UID)
	return results[claim.UID]
}

func TestAClaimGetsTheCDINameOfEachOfOurDevices(t *testing.T) {
	claim := claimFor("gpu-a", "gpu-b-share-0", "gpu-b-share-1", "mig-x", "eth1")
	results := claim.Status.Allocation.Devices.Results
	results[0].AdminAccess = new(true)
	results[3].Request = "small/mig"
	results[4].Driver = "dra.net"
	want := kubeletplugin.PrepareResult{Devices: []kubeletplugin.Device{
		{Requests: []string{"gpu"}, PoolName: "node", DeviceName: "gpu-a", CDIDeviceIDs: []string{"nri-gpu.io/gpu=GPU-a"}},
		{Requests: []string{"gpu"}, PoolName: "node", DeviceName: "gpu-b-share-0", CDIDeviceIDs: []string{"nri-gpu.io/gpu=GPU-b"}},
		{Requests: []string{"gpu"}, PoolName: "node", DeviceName: "gpu-b-share-1", CDIDeviceIDs: []string{"nri-gpu.io/gpu=GPU-b"}},
		{Requests: []string{"small/mig"}, PoolName: "node", DeviceName: "mig-x", CDIDeviceIDs: []string{"nri-gpu.io/gpu=MIG-x"}},
	}}
	require.Equal(t, want, prepareOne(t, newDriver(t, testNode()), claim))
}

func TestADeviceIsCheckedAgainstTodaysSnapshot(t *testing.T) {
	releasedTo := func(holders ...string) func(*snapshot.Snapshot) {
		return func(s *snapshot.Snapshot) {
			s.Assignments[0] = rules.Assignment{
				GPU: "GPU-a", Settings: rules.Settings{Offer: rules.None}, Sources: rules.Sources{"offer": "rule 2"}, Phase: rules.Releasing, Holders: holders,
			}
		}
	}
	for name, c := range map[string]struct {
		device string
		change func(*snapshot.Snapshot)
		// wantErr is empty for a claim that is prepared.
		wantErr string
	}{
		"a failed GPU":    {device: "gpu-d", wantErr: "GPU 3 (GPU-d) cannot be used: GPU is lost. The kubelet will try again"},
		"an unknown GPU":  {device: "gpu-z", wantErr: "GPU-z is not on this node"},
		"a MIG parent":    {device: "gpu-c", wantErr: "GPU 2 (GPU-c) is no longer offered"},
		"a share too far": {device: "gpu-b-share-2", wantErr: "GPU 1 (GPU-b) has changed its shares"},
		"now shared":      {device: "gpu-b", wantErr: "has changed its shares"},
		"now whole":       {device: "gpu-a-share-0", wantErr: "has changed its shares"},
		"init's snapshot": {device: "gpu-a", change: func(s *snapshot.Snapshot) { s.Assignments = nil }, wantErr: "not known yet"},
		"not in the spec": {device: "gpu-a", change: func(s *snapshot.Snapshot) { s.Spec.Devices = nil }, wantErr: "the CDI spec lacks it"},
		"a MIG device of a failed GPU": {
			device: "mig-x", change: func(s *snapshot.Snapshot) { s.GPUs[2].SetState(discovery.Failed, "Xid 79") }, wantErr: "MIG-x of GPU 2 (GPU-c) cannot be used: Xid 79",
		},
		"the driver has gone": {
			device: "gpu-a", wantErr: "GPU-a cannot be used: [no-module]",
			change: func(s *snapshot.Snapshot) {
				*s = snapshot.Snapshot{Findings: diagnose.Findings{{Code: "no-module", Severity: diagnose.Error}}}
			},
		},
		"containerd has CDI off": {device: "gpu-a", change: func(s *snapshot.Snapshot) { s.SpecUnread = new(diagnose.CDIOff.With()) }, wantErr: "[cdi-not-read]"},
		"gone to the device plugin": {
			device: "gpu-a", change: func(s *snapshot.Snapshot) { s.Assignments[0].Offers[0].By = rules.Limit },
			wantErr: "GPU 0 (GPU-a) has gone to the device plugin since the claim was allocated. To get another device, delete",
		},
		"withdrawn":               {device: "gpu-a", change: func(s *snapshot.Snapshot) { s.Assignments[0].Phase = rules.Withdrawn }, wantErr: "is withdrawn"},
		"a change that waits":     {device: "gpu-a", change: func(s *snapshot.Snapshot) { s.Assignments[0].Phase = rules.Pending }},
		"offer: none, its holder": {device: "gpu-a", change: releasedTo("ml/job")},
		"offer: none, another":    {device: "gpu-a", change: releasedTo("web/job"), wantErr: "rule 2 has `offer: none`"},
	} {
		t.Run(name, func(t *testing.T) {
			s := testNode()
			if c.change != nil {
				c.change(s)
			}
			result := prepareOne(t, newDriver(t, s), claimFor(c.device))
			if c.wantErr == "" {
				require.NoError(t, result.Err)
				require.Len(t, result.Devices, 1)
			} else {
				require.ErrorContains(t, result.Err, c.wantErr)
				require.Empty(t, result.Devices)
			}
		})
	}
}

func TestAConfigIsNeverIgnored(t *testing.T) {
	for name, c := range map[string]struct {
		driver   string
		requests []string
		refused  bool
	}{
		"ours":                         {driver: names.OurDRADriver, refused: true},
		"ours, for the request":        {driver: names.OurDRADriver, requests: []string{"gpu"}, refused: true},
		"ours, for the alternative":    {driver: names.OurDRADriver, requests: []string{"gpu/ours"}, refused: true},
		"NVIDIA's, left over":          {driver: names.NVIDIAsDRADriver, refused: true},
		"NVIDIA's, for its own choice": {driver: names.NVIDIAsDRADriver, requests: []string{"gpu/theirs"}},
		"a network driver's":           {driver: "dra.net"},
	} {
		t.Run(name, func(t *testing.T) {
			claim := claimFor("gpu-a")
			config := resourceapi.DeviceAllocationConfiguration{Requests: c.requests}
			config.Opaque = &resourceapi.OpaqueDeviceConfiguration{Driver: c.driver}
			claim.Status.Allocation.Devices.Config = append(claim.Status.Allocation.Devices.Config, config)
			claim.Status.Allocation.Devices.Results[0].Request = "gpu/ours"
			err := prepareOne(t, newDriver(t, testNode()), claim).Err
			if c.refused {
				require.ErrorContains(t, err, "has an opaque config for "+c.driver)
			} else {
				require.NoError(t, err)
			}
		})
	}
}

func TestWhatStopsEveryClaim(t *testing.T) {
	require.ErrorIs(t, prepareOne(t, newDriver(t, nil), claimFor("gpu-a")).Err, errNotKnownYet)

	d := newDriver(t, testNode())
	elsewhere := claimFor("gpu-a")
	elsewhere.Status.Allocation.Devices.Results[0].Pool = "other"
	require.ErrorContains(t, prepareOne(t, d, elsewhere).Err, "in the pool other")

	listener := listenAt(t, d.registryDir()+"/gpu.nvidia.com-reg.sock")
	require.ErrorContains(t, prepareOne(t, d, claimFor("gpu-a")).Err, "[two-allocators]")
	require.NoError(t, listener.Close())
	require.NoError(t, prepareOne(t, d, claimFor("gpu-a")).Err, "a killed driver's socket is no driver")

	d.config.Files.Findings.Set(diagnose.Findings{diagnose.TwoDRADrivers.With()})
	require.ErrorContains(t, prepareOne(t, d, claimFor("gpu-a")).Err, "pods still have its claims")

	d.config.Files.Findings.Set(diagnose.Findings{diagnose.SpecCopyFailed.With("the disk is full")})
	require.ErrorContains(t, prepareOne(t, d, claimFor("gpu-a")).Err, "the disk is full")
}

// listenAt returns a listener that leaves its socket behind, as a killed program does.
func listenAt(t *testing.T, socket string) net.Listener {
	listener := tools.Must(net.ListenUnix("unix", &net.UnixAddr{Name: socket}))
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// BenchmarkPrepare is all of our code in a call of the kubelet, on a node of 8 GPUs with 7 MIG devices each.
func BenchmarkPrepare(b *testing.B) {
	s := testNode()
	for i := range 8 {
		gpu := discovery.GPU{UUID: fmt.Sprint("GPU-", i), MIGMode: true}
		assignment := rules.Assignment{GPU: gpu.UUID}
		for j := range 7 {
			uuid := fmt.Sprintf("MIG-%d-%d", i, j)
			gpu.MIG = append(gpu.MIG, discovery.MIGDevice{UUID: uuid, Profile: "1g.10gb", Attributes: discovery.MIGAttributes{MemoryMiB: 9728}})
			assignment.Offers = append(assignment.Offers, rules.Offer{UUID: uuid, By: rules.Claim})
			nodes := sample.Nodes("/dev/nvidia0", "/dev/nvidia-caps/nvidia-cap12", "/dev/nvidia-caps/nvidia-cap13")
			s.Spec.Devices = append(s.Spec.Devices, specs.Device{Name: uuid, ContainerEdits: nodes}, specs.Device{Name: fmt.Sprint(i, ":", j), ContainerEdits: nodes})
		}
		s.GPUs = append(s.GPUs, gpu)
		s.Assignments = append(s.Assignments, assignment)
	}
	d := newDriver(b, s)
	claim := claimFor("mig-7-6")
	for b.Loop() {
		require.NoError(b, prepareOne(b, d, claim).Err)
	}
}
