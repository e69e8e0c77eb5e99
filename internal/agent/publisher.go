package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/dirwatch"
	"github.com/nri-gpu/nri-gpu/internal/idle"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/publish"
	"github.com/nri-gpu/nri-gpu/internal/reconcile"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// A lock gives no event when it is taken or released, and neither does a full /run.
const (
	// standbyEvery is short because no GPU is on offer between one owner and the next.
	standbyEvery = 50 * time.Millisecond
	ownerEvery   = 10 * time.Second
)

// publisher takes the lock of the node when it can. While this instance is the owner, it keeps the files in /run true.
type publisher struct {
	log      logrus.FieldLogger
	dir      rundir.Dir
	presence *rundir.Presence
	files    *publish.Files
	// pluginConfig is published with each snapshot, for the node's labels.
	pluginConfig *rules.PluginConfig

	snapshot  latest.Reader[*snapshot.Snapshot]
	xids      latest.Reader[snapshot.Xids]
	connected latest.Reader[bool]
	settings  latest.Reader[*config.Config]
	findings  latest.Reader[diagnose.Findings]
	// recorded reads the kubelet's records.
	recorded func() rules.Holds
	// canOffer fails if the built-in device plugin would have nothing for the kubelet.
	canOffer func() error
	// blockOffer gets the reason why containerd lacks its copy of the spec, or nil.
	blockOffer func(*diagnose.Finding)

	role   *latest.Value[rundir.Role]
	events eventQueue
	report reportFunc
}

// takeFirstRole is for before the loops start. If it fails, so will the first round of run, which reports that.
func (p *publisher) takeFirstRole() {
	role, _ := p.presence.Update(rundir.Standing{})
	p.role.Set(role)
}

func (p *publisher) run(ctx context.Context, beat func()) error {
	watcher := dirwatch.New(ctx)
	var folderChanged <-chan struct{}
	// upToDate is set while the files are known to say what the inputs do.
	upToDate := false
	var runDirFindings, copyFindings diagnose.Findings
	_, snapshotChanged := p.snapshot.Watch()
	_, xidsChanged := p.xids.Watch()
	_, connectedChanged := p.connected.Watch()
	_, findingsChanged := p.findings.Watch()
	for {
		beat()
		s := p.snapshot.Get()
		standing := rundir.Standing{Prepared: s.Proven() && p.canOffer() == nil, Serving: s.Usable() && p.connected.Get()}
		// The connection also ends when we shut down, and that must not withdraw what the next owner will keep.
		select {
		case <-ctx.Done():
			return nil
		default:
		}
		role, err := p.presence.Update(standing)
		p.setRole(ctx, role)

		wait := ownerEvery
		switch {
		case role != rundir.Owner:
			wait = standbyEvery
			folderChanged = nil
			copyFindings = nil
			upToDate = false
		case s != nil && s.Standby:
			// The reconciler has yet to take over what is in service.
		case !upToDate:
			folderChanged = watcher.Watch(p.files.Folders(s))
			err = errors.Join(err, p.write(s, standing.Serving))
			// Each failure would name another temporary file, so the first one stands.
			if failure := p.writeSpecCopy(s); failure == nil || copyFindings == nil {
				copyFindings = failure
			}
			upToDate = err == nil && copyFindings == nil
		}
		// Each failed write would name another temporary file, so only the first is reported.
		err = cmp.Or(p.dir.CheckSpace(), err)
		if err == nil {
			runDirFindings = nil
		} else if runDirFindings == nil {
			runDirFindings = diagnose.Findings{diagnose.RunDirUnusable.With(err)}
		}
		p.report(slices.Concat(runDirFindings, copyFindings)...)
		p.blockOffer(copyFindings.Blocker())

		select {
		case <-idle.After(wait):
			continue
		case <-ctx.Done():
		case <-folderChanged:
		case <-snapshotChanged:
			_, snapshotChanged = p.snapshot.Watch()
		case <-xidsChanged:
			_, xidsChanged = p.xids.Watch()
		case <-connectedChanged:
			_, connectedChanged = p.connected.Watch()
		case <-findingsChanged:
			_, findingsChanged = p.findings.Watch()
		}
		upToDate = false
	}
}

func (p *publisher) setRole(ctx context.Context, role rundir.Role) {
	if role == p.role.Get() {
		return
	}
	p.log.WithField("role", role.String()).Info("this instance's role on the node has changed")
	p.role.Set(role)
	p.events.send(ctx, reconcile.OwnerChanged{Owner: role == rundir.Owner, Handover: p.handover()})
}

// handover reads what the last holder of the lock has left, and so must come before our first write. It returns nil for a standby.
func (p *publisher) handover() *reconcile.Handover {
	if p.role.Get() == rundir.Standby {
		return nil
	}
	handover := &reconcile.Handover{Holds: p.recorded()}
	if last := snapshot.Load(p.dir); last != nil {
		handover.Assignments = last.Assignments
	}
	return handover
}

// write leaves the files of the snapshot as they are until there is one.
func (p *publisher) write(s *snapshot.Snapshot, serving bool) error {
	var errs []error
	if s != nil {
		published := *s
		published.PluginConfig = p.pluginConfig
		errs = append(errs, p.files.Snapshot(&published), p.files.ToolkitReady(serving))
	}
	errs = append(errs,
		p.dir.Save(rundir.XidsFile, p.xids.Get()),
		p.dir.Save(rundir.FindingsFile, p.findings.Get()),
		p.dir.SaveSettings(p.settings.Get()),
	)
	return errors.Join(errs...)
}

func (p *publisher) writeSpecCopy(s *snapshot.Snapshot) diagnose.Findings {
	if s == nil {
		return nil
	}
	err := p.files.SpecCopy(s)
	if err == nil {
		return nil
	}
	finding := diagnose.SpecCopyFailed.With(err)
	if !p.settings.Get().GivesCDINames() {
		finding = finding.AsWarning()
	}
	return diagnose.Findings{finding}
}

// leave saves the last Xids, and withdraws toolkit-ready unless another instance serves. The spec and driver-ready stay true without us.
func (p *publisher) leave() {
	role, _ := p.presence.Update(rundir.Standing{})
	if role != rundir.Owner {
		return
	}
	err := p.dir.Save(rundir.XidsFile, p.xids.Get())
	if !p.presence.Others(rundir.Serving) {
		err = errors.Join(err, p.files.ToolkitReady(false))
	}
	if err != nil {
		p.log.WithError(err).Error("cannot leave the node's files in order")
	}
}
