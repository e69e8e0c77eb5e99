// Package published follows what the owner of the node publishes in /run/nri-gpu. It is all that nri-gpu-kube knows of the GPUs.
package published

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/dirwatch"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// missingEvery is how often a folder with no snapshot is looked at. inotify does not tell when a folder that is mounted is deleted.
const missingEvery = 2 * time.Second

// Snapshot is a part of status.json. The daemon's own type would link NRI and NVML.
type Snapshot struct {
	DriverVersion string
	Findings      diagnose.Findings
	GPUs          []discovery.GPU
	// Assignments is empty in a snapshot of `init`, and in one of a release that has no rules.
	Assignments []rules.Assignment
	// PluginConfig is nil in those too, and in no other.
	PluginConfig *rules.PluginConfig
	// Resetting is the address of the GPU that is withdrawn for `nri-gpu reset`, if any.
	Resetting string
	Spec      Spec
	// SpecUnread says why containerd cannot read the spec.
	SpecUnread *diagnose.Finding
}

// Spec holds the names in the CDI spec.
type Spec struct {
	Devices []Device `json:"devices"`
}

// Device is one device of the CDI spec.
type Device struct {
	Name string `json:"name"`
}

// Usable reports whether the driver works. It takes nil for a node of which nothing is known.
func (s *Snapshot) Usable() bool { return s != nil && s.Findings.Blocker() == nil }

// OfRun reports whether `nri-gpu run` has made the snapshot. That of `init` is hasty, and knows no rules.
func (s *Snapshot) OfRun() bool { return s != nil && s.PluginConfig != nil }

// NoCard reports whether the node is known to have no card for this driver.
func (s *Snapshot) NoCard() bool { return s != nil && s.Findings.Has(diagnose.NoGPU.Code) }

// InSpec reports whether the published CDI spec has the GPU or the MIG device of a UUID.
func (s *Snapshot) InSpec(uuid string) bool {
	return s.Usable() && slices.Contains(s.Spec.Devices, Device{Name: uuid})
}

// Assignment returns that of the GPU of a UUID.
func (s *Snapshot) Assignment(uuid string) (a rules.Assignment, found bool) {
	for _, a := range s.Assignments {
		if a.GPU == uuid {
			return a, true
		}
	}
	return rules.Assignment{}, false
}

// Files holds what was last read of each file. A value is set only when it differs, and stays while its file is missing.
type Files struct {
	// Snapshot is nil until the first one since boot is published.
	Snapshot latest.Value[*Snapshot]
	// Findings holds those that only a running instance can know of, such as a second allocator.
	Findings  latest.Value[diagnose.Findings]
	Incidents latest.Value[rundir.Incidents]
}

// Follow keeps the values up to date until ctx ends. It fails if the folder is deleted, because only a new container can mount the new one.
func (f *Files) Follow(ctx context.Context, dir rundir.Dir) error {
	watcher := dirwatch.New(ctx)
	for {
		changed := watcher.Watch([]string{string(dir)})
		if dir.Deleted() {
			return errors.New("the host's " + rundir.Path + " was deleted; this container ends, so that the next one mounts the new folder")
		}
		load(dir, rundir.FindingsFile, &f.Findings)
		load(dir, rundir.IncidentsFile, &f.Incidents)
		var retry <-chan time.Time
		if !load(dir, rundir.StatusFile, &f.Snapshot) {
			retry = time.After(missingEvery)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-retry:
		}
	}
}

func load[T any](dir rundir.Dir, file string, value *latest.Value[T]) (found bool) {
	var read T
	if !dir.Load(file, &read) {
		return false
	}
	if !reflect.DeepEqual(read, value.Get()) {
		value.Set(read)
	}
	return true
}
