package agent

import (
	"maps"
	"sync"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
	"github.com/nri-gpu/nri-gpu/internal/usage"
)

// useMetrics is the part of a scrape that --gpu-metrics adds.
type useMetrics struct {
	nodeName string
	role     latest.Reader[rundir.Role]
	monitor  *usage.Monitor
	exporter *usage.Exporter

	mu sync.Mutex
	// lastXids is by PCI address.
	lastXids map[string]kernel.Xid
}

// newUseMetrics returns nil without --gpu-metrics.
func newUseMetrics(c *config.Config, s latest.Reader[*snapshot.Snapshot], role latest.Reader[rundir.Role], report reportFunc) *useMetrics {
	if !c.GPUMetrics {
		return nil
	}
	return &useMetrics{
		nodeName: c.NodeName,
		role:     role,
		monitor:  usage.NewMonitor(c, s, role, report),
		exporter: usage.NewExporter(),
		lastXids: map[string]kernel.Xid{},
	}
}

func (u *useMetrics) noteXid(busID string, xid kernel.Xid) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.lastXids[busID] = xid
}

func (u *useMetrics) copyXids() map[string]kernel.Xid {
	u.mu.Lock()
	defer u.mu.Unlock()
	return maps.Clone(u.lastXids)
}

func (u *useMetrics) collect(out scrape, s *snapshot.Snapshot, devices []report.Device, containers usage.Containers, findings diagnose.Findings) {
	// A standby's scrape counts too, so that it samples as soon as it has the node.
	sample := u.monitor.Scrape()
	if u.role.Get() == rundir.Standby {
		return
	}
	u.exporter.Export(out, usage.Node{
		Name:          u.nodeName,
		DriverVersion: s.DriverVersion,
		GPUs:          s.GPUs,
		Devices:       devices,
		Containers:    containers,
		Sample:        sample,
		LastXids:      u.copyXids(),
		KnowsXids:     !findings.Has(diagnose.KernelLogUnreadable.Code),
	})
}
