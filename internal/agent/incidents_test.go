package agent

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// recorderRig runs a recorder on a node with the whole GPU "a", and the GPU "b" that has two MIG devices.
type recorderRig struct {
	dir        rundir.Dir
	xids       chan loggedXid
	snapshot   latest.Value[*snapshot.Snapshot]
	role       latest.Value[rundir.Role]
	containers latest.Value[containersView]
	lastGrant  latest.Value[time.Time]
	stop       func()
}

func startRecorder(t *testing.T, dir rundir.Dir, role rundir.Role, faultOfA string) *recorderRig {
	r := &recorderRig{dir: dir, xids: make(chan loggedXid, xidBacklog)}
	r.role.Set(role)
	r.setFaultOfA(faultOfA, "")
	ctx, stop := context.WithCancel(t.Context())
	r.stop = stop
	recorder := &incidentRecorder{log: logrus.New(), dir: dir, xids: r.xids, snapshot: &r.snapshot, role: &r.role, containers: &r.containers, lastGrant: &r.lastGrant}
	go func() { assert.NoError(t, recorder.run(ctx, func() {})) }()
	synctest.Wait()
	return r
}

func (r *recorderRig) setFaultOfA(fault, resetting string) {
	r.snapshot.Set(&snapshot.Snapshot{Resetting: resetting, GPUs: []discovery.GPU{
		{UUID: "GPU-a", BusID: "a", Fault: fault},
		{UUID: "GPU-b", BusID: "b", MIG: []discovery.MIGDevice{{UUID: "MIG-1", GPUInstanceID: 1}, {UUID: "MIG-2", GPUInstanceID: 2}}},
	}})
	synctest.Wait()
}

// look takes the names of the pods by device.
func (r *recorderRig) look(names map[string][]string) {
	time.Sleep(time.Second)
	pods := holdingPods{lookedAt: time.Now(), byDevice: map[string][]rundir.Pod{}}
	for uuid, all := range names {
		for _, name := range all {
			pods.byDevice[uuid] = append(pods.byDevice[uuid], rundir.Pod{Namespace: "ml", Name: name, UID: "uid-" + name})
		}
	}
	r.containers.Set(containersView{pods: pods})
	time.Sleep(time.Second)
}

func (r *recorderRig) log(busID string, gpuInstance int, xids ...kernel.Xid) {
	for _, xid := range xids {
		r.xids <- loggedXid{busID: busID, gpuInstance: gpuInstance, xid: xid}
	}
	synctest.Wait()
}

// told returns what the file has for a pod, or with "" for the node, as REASON or REASON XID.
func (r *recorderRig) told(pod string) (told []string) {
	var incidents rundir.Incidents
	r.dir.Load(rundir.IncidentsFile, &incidents)
	for _, incident := range incidents.Recent {
		switch {
		case incident.Pod.Name != pod:
		case incident.Xid == 0:
			told = append(told, incident.Reason)
		default:
			told = append(told, fmt.Sprint(incident.Reason, " ", incident.Xid))
		}
	}
	return told
}

func withRecorder(t *testing.T, test func(*testing.T, *recorderRig)) {
	dir := rundir.Dir(t.TempDir())
	synctest.Test(t, func(t *testing.T) { test(t, startRecorder(t, dir, rundir.Owner, "")) })
}

func TestAnIdleNodeRecordsNothing(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorderRig) {
		r.look(map[string][]string{"GPU-a": {"job"}})
		time.Sleep(time.Hour)
		require.NoFileExists(t, r.dir.File(rundir.IncidentsFile))
	})
}

func TestOnlyTheHoldersOfTheMomentAreTold(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorderRig) {
		r.look(map[string][]string{"GPU-a": {"whole"}, "MIG-1": {"first"}, "MIG-2": {"second"}})
		r.log("b", 2, 31)
		r.log("b", kernel.WholeGPU, 79)
		r.look(map[string][]string{"MIG-2": {"successor"}})
		require.Equal(t, []string{"GPUXid 79"}, r.told("first"))
		require.Equal(t, []string{"GPUXid 31", "GPUXid 79"}, r.told("second"))
		require.Equal(t, []string{"GPUXid 31", "GPUXid 79"}, r.told(""))
		require.Empty(t, r.told("whole"))
		require.Empty(t, r.told("successor"))
	})
}

func TestAPodThatIsNewerThanTheLastLookIsToldAfterTheNext(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorderRig) {
		r.look(map[string][]string{"GPU-a": {"old"}})
		r.lastGrant.Set(time.Now())
		r.log("a", kernel.WholeGPU, 13)
		r.setFaultOfA("lost", "")
		r.look(map[string][]string{"GPU-a": {"old", "new"}})
		require.Equal(t, []string{"GPUXid 13", "GPUFailed"}, r.told("new"))
		require.Equal(t, []string{"GPUXid 13", "GPUFailed"}, r.told("old"))
	})
}

func TestAFloodIsAFewIncidents(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorderRig) {
		r.look(map[string][]string{"GPU-a": {"job"}})
		for range 1000 {
			r.log("a", kernel.WholeGPU, 13, 13, 31, 43, 45, 68, 69)
		}
		first := []string{"GPUXid 13", "GPUXid 31", "GPUXid 43", "GPUXid 45"}
		require.Equal(t, first, r.told("job"))

		r.look(map[string][]string{"GPU-a": {"retry"}})
		r.log("a", kernel.WholeGPU, 31)
		require.Equal(t, []string{"GPUXid 31"}, r.told("retry"), "another pod's flood does not hide why this one died")
		require.Equal(t, first, r.told(""))

		time.Sleep(10 * time.Minute)
		r.log("a", kernel.WholeGPU, 31)
		require.Equal(t, []string{"GPUXid 31", "GPUXid 31"}, r.told("retry"))
	})
}

func TestAFailureIsRecordedOnceThroughARolloutAndAReset(t *testing.T) {
	withRecorder(t, func(t *testing.T, old *recorderRig) {
		old.setFaultOfA("it is being reset", "a")
		old.setFaultOfA("", "")
		require.Empty(t, old.told(""))

		next := startRecorder(t, old.dir, rundir.Standby, "")
		for _, r := range []*recorderRig{old, next} {
			r.log("a", kernel.WholeGPU, 79)
			r.setFaultOfA("lost", "")
			time.Sleep(time.Second)
		}
		old.stop()
		time.Sleep(time.Hour)
		next.role.Set(rundir.Owner)
		next.setFaultOfA("it is being reset", "a")
		next.setFaultOfA("", "")
		require.Equal(t, []string{"GPUXid 79", "GPUFailed", "GPURecovered"}, next.told(""))
	})
}
