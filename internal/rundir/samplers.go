package rundir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/internal/atomicfile"
)

// samplersFile is locked by each process that has NVML open to measure use. The driver refuses a reset or a change of MIG mode meanwhile.
// A lock ends only when its process has really ended, and counts for every instance and command of the node.
const samplersFile = "samplers"

// Sampler is a kind of such process. The node has at most one of each, so that a hung driver cannot collect more.
type Sampler Flag

// The bytes of samplersFile that are locked.
const (
	// gpusOpen is shared by the samplers, and exclusive for whoever keeps them out.
	gpusOpen Sampler = iota
	// MetricsSampler serves the scrapes, and TopSampler one call of `nri-gpu top`.
	MetricsSampler
	TopSampler
)

// BeginSampling waits for the sampler's turn. That lasts until every copy of the file is closed.
func (d Dir) BeginSampling(ctx context.Context, sampler Sampler) (*os.File, error) {
	return d.lockSamplers(ctx, "an earlier process that measures the GPUs' use has not ended, or a GPU is being changed",
		unix.Flock_t{Type: unix.F_WRLCK, Start: int64(sampler), Len: 1},
		unix.Flock_t{Type: unix.F_RDLCK, Start: int64(gpusOpen), Len: 1})
}

// ExcludeSamplers waits until no sampler has a GPU open. None starts until every copy of the file is closed.
// It does not ask them to end: the snapshot does that.
func (d Dir) ExcludeSamplers(ctx context.Context) (*os.File, error) {
	return d.lockSamplers(ctx, "the process that measures the GPUs' use has not ended",
		unix.Flock_t{Type: unix.F_WRLCK, Start: int64(gpusOpen), Len: 1})
}

func (d Dir) lockSamplers(ctx context.Context, whyLocked string, locks ...unix.Flock_t) (*os.File, error) {
	file, err := atomicfile.OpenLock(d.File(samplersFile), 0o600)
	if err != nil {
		return nil, fmt.Errorf("write to the host's %s, which takes root and a writable mount: %w", Path, err)
	}
	for _, lock := range locks {
		// A wait in the kernel could not be given up.
		for unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock) != nil {
			select {
			case <-ctx.Done():
				return nil, errors.Join(errors.New(whyLocked), file.Close())
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
	return file, nil
}
