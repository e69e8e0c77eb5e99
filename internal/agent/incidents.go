package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// xidBacklog is how many Xids may wait for the recorder. More are a flood, which it would leave out anyway.
const xidBacklog = 256

// loggedXid is one line of the kernel's log.
type loggedXid struct {
	busID       string
	gpuInstance int
	xid         kernel.Xid
}

// incidentRecorder notes who held a GPU when it failed, returned or had an Xid. By the time that anyone asks, the pod may be gone.
// Only the owner records, so that a rollout doubles nothing.
type incidentRecorder struct {
	log        logrus.FieldLogger
	dir        rundir.Dir
	xids       <-chan loggedXid
	snapshot   latest.Reader[*snapshot.Snapshot]
	role       latest.Reader[rundir.Role]
	containers latest.Reader[containersView]
	lastGrant  latest.Reader[time.Time]

	// incidents is nil while this instance is not the owner.
	incidents *rundir.Incidents
	unsaved   bool
	// awaitingLook holds what happened while a container was too new for the watcher to have seen it.
	awaitingLook []deviceIncident
}

// deviceIncident is the node's incident, with the devices whose holders get it too.
type deviceIncident struct {
	rundir.Incident
	devices []string
}

func (r *incidentRecorder) run(ctx context.Context, beat func()) error {
	for ctx.Err() == nil {
		beat()
		s, snapshotChanged := r.snapshot.Watch()
		role, roleChanged := r.role.Watch()
		view, looked := r.containers.Watch()
		r.takeRole(role)
		r.noteStates(s)
		r.tellLateHolders(view.pods)
		if len(r.awaitingLook) == 0 {
			looked = nil
		}
		// A burst is saved once.
		if len(r.xids) == 0 {
			r.save()
		}
		select {
		case <-ctx.Done():
		case <-idle.After(beatEvery):
		case <-snapshotChanged:
		case <-roleChanged:
		case <-looked:
		case logged := <-r.xids:
			r.noteXid(s, logged)
		}
	}
	r.save()
	return nil
}

func (r *incidentRecorder) takeRole(role rundir.Role) {
	switch {
	case role != rundir.Owner:
		r.incidents = nil
		r.awaitingLook = nil
		r.unsaved = false
	case r.incidents == nil:
		r.incidents = &rundir.Incidents{}
		r.dir.Load(rundir.IncidentsFile, r.incidents)
	}
}

// noteStates records each GPU that has failed or returned. One that is withdrawn for a reset has done neither.
func (r *incidentRecorder) noteStates(s *snapshot.Snapshot) {
	if r.incidents == nil || s == nil {
		return
	}
	for _, gpu := range s.GPUs {
		incident := deviceIncident{Incident: rundir.Incident{BusID: gpu.BusID}, devices: devicesOf(gpu, kernel.WholeGPU)}
		i := slices.Index(r.incidents.Failed, gpu.BusID)
		switch {
		case gpu.State() == discovery.Failed && i < 0 && gpu.BusID != s.Resetting:
			r.incidents.Failed = append(r.incidents.Failed, gpu.BusID)
			incident.Reason = rundir.GPUFailed
			incident.Message = fmt.Sprintf("%s has failed: %s", gpu, gpu.Fault)
		case gpu.State() == discovery.Healthy && i >= 0:
			r.incidents.Failed = slices.Delete(r.incidents.Failed, i, i+1)
			incident.Reason = rundir.GPURecovered
			incident.Message = fmt.Sprintf("%s is healthy again", gpu)
		default:
			continue
		}
		r.unsaved = true
		r.record(incident)
	}
}

func (r *incidentRecorder) noteXid(s *snapshot.Snapshot, logged loggedXid) {
	if r.incidents == nil {
		return
	}
	gpu := discovery.GPU{Index: -1, BusID: logged.busID}
	if s != nil {
		if i := slices.IndexFunc(s.GPUs, func(gpu discovery.GPU) bool { return gpu.BusID == logged.busID }); i >= 0 {
			gpu = s.GPUs[i]
		}
	}
	// Such a GPU is for the host or a virtual machine, and its errors are no matter for Kubernetes.
	if gpu.State() == discovery.Withheld {
		return
	}
	r.record(deviceIncident{
		Incident: rundir.Incident{
			BusID: gpu.BusID, Reason: rundir.GPUXid, Xid: int(logged.xid), ByProgram: logged.xid.ByProgram(),
			Message: fmt.Sprintf("%s had %s", gpu, logged.xid),
		},
		devices: devicesOf(gpu, logged.gpuInstance),
	})
}

// devicesOf returns the UUIDs of a GPU and of its MIG devices, or of those in one GPU instance.
func devicesOf(gpu discovery.GPU, gpuInstance int) []string {
	uuids := []string{gpu.UUID}
	for _, mig := range gpu.MIG {
		if gpuInstance == kernel.WholeGPU || gpuInstance == mig.GPUInstanceID {
			uuids = append(uuids, mig.UUID)
		}
	}
	return uuids
}

func (r *incidentRecorder) record(incident deviceIncident) {
	incident.Time = time.Now()
	r.add(incident.Incident)
	pods := r.containers.Get().pods
	r.tellHolders(incident, pods)

	mayLackAPod := r.lastGrant.Get().After(pods.lookedAt)
	isAwaiting := slices.ContainsFunc(r.awaitingLook, incident.isLike)
	if mayLackAPod && !isAwaiting && len(r.awaitingLook) < xidBacklog {
		r.awaitingLook = append(r.awaitingLook, incident)
	}
}

func (d deviceIncident) isLike(other deviceIncident) bool {
	return d.Message == other.Message && slices.Equal(d.devices, other.devices)
}

// tellLateHolders ends the wait of each incident that is older than the look.
func (r *incidentRecorder) tellLateHolders(pods holdingPods) {
	var waiting []deviceIncident
	for _, incident := range r.awaitingLook {
		if pods.lookedAt.After(incident.Time) {
			r.tellHolders(incident, pods)
		} else {
			waiting = append(waiting, incident)
		}
	}
	r.awaitingLook = waiting
}

// tellHolders does not name a pod to the others, which may belong to other people.
func (r *incidentRecorder) tellHolders(incident deviceIncident, pods holdingPods) {
	all := pods.of(incident.devices)
	if incident.ByProgram && len(all) > 1 {
		incident.Message += fmt.Sprintf("; %d pods share it, so that program may be another pod's", len(all))
	}
	for _, pod := range all {
		incident.Pod = pod
		r.add(incident.Incident)
	}
}

func (r *incidentRecorder) add(incident rundir.Incident) {
	if r.incidents.Add(incident) {
		r.unsaved = true
	}
}

// save is tried again at each round if it fails. The publisher reports a folder that cannot be written.
func (r *incidentRecorder) save() {
	if !r.unsaved {
		return
	}
	err := r.dir.Save(rundir.IncidentsFile, r.incidents)
	if err != nil {
		r.log.WithError(err).Debug("cannot record what has happened to a GPU")
	}
	r.unsaved = err != nil
}
