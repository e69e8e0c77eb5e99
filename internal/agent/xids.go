package agent

import (
	"context"
	"strconv"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
)

const (
	reopenLogEvery = 8 * time.Second
	// switchErrorLasts is how long an NVSwitch's error is a finding. Nothing tells us that a switch is well again.
	switchErrorLasts = 24 * time.Hour
)

// xidReader passes the GPUs' errors from the kernel's log to the reconciler, and reports those of NVSwitches.
type xidReader struct {
	host   hostfs.Root
	count  func(busID string, xid kernel.Xid)
	events eventQueue
	// recorder gets each error too, if it has room.
	recorder chan<- loggedXid
	report   reportFunc
}

func (r xidReader) run(ctx context.Context, beat func()) error {
	for ctx.Err() == nil {
		beat()
		if err := r.read(ctx, beat); err != nil {
			r.report(diagnose.KernelLogUnreadable.With(err))
		}
		sleep(ctx, reopenLogEvery, nil)
	}
	return nil
}

func (r xidReader) read(ctx context.Context, beat func()) error {
	log, err := kernel.OpenLog(r.host)
	if err != nil {
		return err
	}
	defer log.Close()
	r.report()
	switches := switchErrors{report: r.report}
	found := func(line []byte) {
		r.noteXid(ctx, line)
		switches.note(line, time.Now())
	}
	lost := func() { r.events.send(ctx, reconcile.XidsLost{}) }
	idle := func() {
		beat()
		switches.expire(time.Now())
	}
	return kernel.FollowLog(ctx, log, found, lost, idle)
}

func (r xidReader) noteXid(ctx context.Context, line []byte) {
	busID, xid, isXid := kernel.ParseXid(line)
	if !isXid {
		return
	}
	r.count(busID, xid)
	if xid.HarmlessIn(line) {
		return
	}
	select {
	case r.recorder <- loggedXid{busID: busID, gpuInstance: kernel.GPUInstanceOf(line), xid: xid}:
	default:
	}
	r.events.send(ctx, reconcile.XidLogged{BusID: busID, Xid: xid})
}

// xidLabel keeps the metric's series few.
func xidLabel(xid kernel.Xid) string {
	if !xid.Known() {
		return "other"
	}
	return strconv.Itoa(int(xid))
}

// switchErrors reports the first fatal error of any NVSwitch, because one fault brings a flood of others.
// It withdraws no GPU: each one that the fault reaches gets an Xid of its own.
type switchErrors struct {
	report reportFunc
	// until is when the finding ends. It is the zero time while there is none.
	until time.Time
}

func (s *switchErrors) note(line []byte, now time.Time) {
	busID, sxid, isFatal := kernel.ParseFatalSXid(line)
	if !isFatal || !s.until.IsZero() {
		return
	}
	s.until = now.Add(switchErrorLasts)
	s.report(diagnose.NVSwitchFailed.With(busID, sxid, now.UTC().Format(time.RFC3339)))
}

func (s *switchErrors) expire(now time.Time) {
	if !s.until.IsZero() && now.After(s.until) {
		s.until = time.Time{}
		s.report()
	}
}
