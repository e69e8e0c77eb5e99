// Package inspect looks at the programs around nri-gpu, and turns what it sees into findings. It changes nothing.
// The running instance and the doctor both use it, so they agree.
package inspect

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/hostspec"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/internal/host/validator"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// Others looks at the other programs that give out the GPUs, or use our driver root.
type Others struct {
	config  *config.Config
	host    hostfs.Root
	store   *stage.Store
	records *kubelet.Records
}

// NewOthers does no I/O.
func NewOthers(c *config.Config, store *stage.Store) Others {
	host := hostfs.Root(c.HostRoot)
	return Others{config: c, host: host, store: store, records: kubelet.NewRecords(host, c.KubeletDir)}
}

// Specs checks their CDI specs for NVIDIA devices. Parsing each takes milliseconds.
func (o Others) Specs(s *snapshot.Snapshot) diagnose.Findings {
	var findings diagnose.Findings
	for _, file := range hostspec.Files(o.host, s.CDIDirs()...) {
		isOurs := path.Base(file) == path.Base(cdi.SpecPath)
		if isOurs || !strings.Contains(o.host.Text(file), "nvidia") {
			continue
		}
		spec, err := hostspec.Read(o.host, file)
		if err == nil {
			err = hostspec.CheckSpec(o.host, spec, s.DriverVersion)
		}
		if err != nil {
			cause := fmt.Errorf("%.400w", err)
			findings = append(findings, diagnose.CDISpecBroken.With(file, cause, o.store.DriverRoot(), o.store.HookPath()))
		}
	}
	return findings
}

// SpecsStamp changes whenever a CDI spec of the node does.
func (o Others) SpecsStamp() string { return hostspec.Stamp(o.host) }

// Operator checks the driver root that the GPU Operator's validator has named.
func (o Others) Operator(s *snapshot.Snapshot) diagnose.Findings {
	files := validator.Files{Host: o.host, DriverRoot: o.store.DriverRoot()}
	if theirs := files.OtherRoot(); theirs != "" && o.config.ValidatorFiles {
		return diagnose.Findings{diagnose.ValidatorClash.With(fmt.Sprintf("%q", theirs), files.DriverRoot)}
	}
	// In its own DRA mode the operator names "/" wherever the host's nvidia-smi runs, whatever its values say.
	if s.Driver == nil || isUsualLibraryDir(s.Driver.LibraryDir) {
		return nil
	}
	if files.NamedRoot() == "/" && o.operatorRunsDRA() {
		return diagnose.Findings{diagnose.OperatorOnHostRoot.With(s.Driver.LibraryDir)}
	}
	return nil
}

func isUsualLibraryDir(dir string) bool {
	return slices.Contains([]string{"/usr/lib64", "/lib64"}, dir) || strings.Contains(dir, "/lib/"+elffile.Native.Triplet)
}

func (o Others) operatorRunsDRA() bool {
	validators := o.host.Glob("/var/log/pods/*_nvidia-dra-validator-*")
	drivers := o.host.Glob("/var/log/pods/*_nvidia-dra-driver-kubelet-plugin-*")
	return len(validators) > 0 || len(drivers) > 0
}

// Allocators finds two programs that give out the same GPUs.
func (o Others) Allocators(ctx context.Context) diagnose.Findings {
	c := o.config
	var otherPlugins []string
	if dir, err := o.host.Local(kubelet.PluginDir); err == nil {
		otherPlugins = kubelet.NVIDIAsPlugins(dir)
	}
	var findings diagnose.Findings
	hasDevicePlugin := func() bool { return len(otherPlugins) > 0 || o.KubeletsOffer(ctx) == Offered }
	if o.HasDRADriver() && hasDevicePlugin() {
		chart := "the chart that runs that device plugin, such as the GPU Operator's"
		if o.ExpectsOffer() {
			chart = "nri-gpu's chart"
		}
		findings = append(findings, diagnose.DRAAndDevicePlugin.With(chart))
	}
	if c.DRA && (o.HasDRADriver() || o.records.HasNVIDIAsClaims()) {
		findings = append(findings, diagnose.TwoDRADrivers.With())
	}
	if c.DRA && len(otherPlugins) > 0 {
		findings = append(findings, diagnose.DRAAndOtherPlugin.With(fmt.Sprintf("%.200q", otherPlugins)))
	}
	onlyBuiltin := c.DevicePlugin && !c.ExpectDevicePlugin
	if onlyBuiltin && len(otherPlugins) > 0 {
		findings = append(findings, diagnose.TwoDevicePlugins.With(fmt.Sprintf("%.200q", otherPlugins)))
	}
	return findings
}

// HasDRADriver reports whether NVIDIA's DRA driver gives out the node's GPUs. The kubelet counts none of those among its devices.
func (o Others) HasDRADriver() bool { return kubelet.HasDRADriver(o.host, o.config.KubeletDir) }

// OurDRADriver finds a built-in DRA driver that should run, and does not.
func (o Others) OurDRADriver() diagnose.Findings {
	if !o.config.DRA || kubelet.HasOurDRADriver(o.host, o.config.KubeletDir) {
		return nil
	}
	return diagnose.Findings{diagnose.DRADriverAbsent.With(o.config.KubeletDir)}
}

// Offer is whether the kubelet has a healthy GPU from any device plugin.
type Offer int

// OfferUnknown is for a kubelet that does not answer, which shows nothing.
const (
	OfferUnknown Offer = iota
	Offered
	NotOffered
)

// ExpectsOffer reports whether the settings say that a device plugin should offer the GPUs.
func (o Others) ExpectsOffer() bool { return o.config.DevicePlugin || o.config.ExpectDevicePlugin }

// KubeletsOffer asks the kubelet.
func (o Others) KubeletsOffer(ctx context.Context) Offer {
	offered, err := kubelet.Offered(ctx, o.host, o.config.KubeletDir)
	switch {
	case err != nil:
		return OfferUnknown
	case len(offered) == 0:
		return NotOffered
	default:
		return Offered
	}
}

// ExplainNoOffer is the finding for NotOffered.
func (o Others) ExplainNoOffer() diagnose.Finding {
	switch {
	// To repair the device plugin here would make two allocators.
	case o.HasDRADriver():
		return diagnose.OnlyDRAOffers.With()
	case o.config.DevicePlugin:
		return diagnose.BuiltinPluginDropped.With()
	default:
		return diagnose.GPUsNotOffered.With()
	}
}
