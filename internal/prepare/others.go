package prepare

import (
	"context"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

// CheckSpecs checks other programs' CDI specs against the node. It changes nothing, and is safe beside a pass.
func (p *Preparer) CheckSpecs(s *Status) diagnose.Findings {
	return p.Host.Specs(s.Kernel.Version, p.Store.DriverRoot(), p.Store.HookPath())
}

// CheckOthers is like CheckSpecs, for the GPU Operator's files and for those who else give out the GPUs.
func (p *Preparer) CheckOthers(ctx context.Context, s *Status) (findings diagnose.Findings) {
	c := p.config
	if theirs := p.Validator.OtherRoot(); theirs != "" && c.ValidatorFiles {
		findings = append(findings, diagnose.Clash(theirs, p.Store.DriverRoot()))
	}
	if p.Validator.namedRoot() == "/" && s.Driver != nil {
		findings = append(findings, p.Host.OperatorOnHostRoot(s.Driver.LibraryDir)...)
	}
	var plugins []string
	if dir, err := p.root.Local(kubelet.PluginDir); err == nil {
		plugins = kubelet.NVIDIAsPlugins(dir)
	}
	if kubelet.HasDRADriver(p.root, c.KubeletDir) {
		offered, _ := kubelet.Offered(ctx, p.root, c.KubeletDir)
		if len(offered) > 0 || len(plugins) > 0 {
			findings = append(findings, diagnose.DRAAndDevicePlugin(c.DevicePlugin || c.ExpectDevicePlugin))
		}
	}
	if len(plugins) > 0 && c.DevicePlugin && !c.ExpectDevicePlugin {
		findings = append(findings, diagnose.TwoDevicePlugins(plugins))
	}
	return findings
}
