package prepare

import (
	"context"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
)

// LoadModules loads those that are missing, if the node has a card. It reports whether that worked, and later passes say why not.
func (p *Preparer) LoadModules(ctx context.Context) (ok bool) {
	p.loadErr = nil
	var missing []config.Module
	for _, module := range p.config.Modules {
		if !kernel.IsLoaded(p.host, module.Name) {
			missing = append(missing, module)
		} else if len(module.Parameters) > 0 {
			p.config.Log.WithField("module", module.Name).Info("the module is already loaded, so --module-parameters does not apply to it now")
		}
	}
	if len(missing) == 0 {
		return true
	}
	if k, err := p.readKernel(ctx); err != nil || len(withoutPassedThrough(k.Cards)) == 0 {
		return true
	}
	for _, module := range missing {
		log := p.config.Log.WithField("module", module.Name)
		err := kernel.Load(p.host, module.Name, p.config.Modules)
		switch {
		case err == nil:
			log.Info("loaded a kernel module")
		case module.Required():
			p.loadErr = err
			return false
		default:
			log.WithError(err).Info("an optional kernel module is not loaded")
		}
	}
	return true
}

// readKernel has a deadline, because the module's files in proc block while the driver hangs.
func (p *Preparer) readKernel(ctx context.Context) (discovery.Kernel, error) {
	return probe.Within(ctx, &p.probe, func(context.Context) discovery.Kernel { return discovery.ReadKernel(string(p.host)) })
}

// IsPassedThrough reports whether a card is set aside for virtual machines.
func IsPassedThrough(card discovery.Card) bool { return strings.Contains(card.Driver, "vfio") }

func withoutPassedThrough(cards []discovery.Card) []discovery.Card {
	return slices.DeleteFunc(slices.Clone(cards), IsPassedThrough)
}

func (ps *pass) checkKernel(ctx context.Context) diagnose.Findings {
	k, err := ps.readKernel(ctx)
	if err != nil {
		return diagnose.Findings{explainNVML(err)}
	}
	s := ps.result
	s.Kernel = k
	s.DriverVersion = k.Version
	candidates := withoutPassedThrough(k.Cards)
	s.Cards = slices.DeleteFunc(slices.Clone(candidates), func(card discovery.Card) bool { return ps.config.Rules.Excludes(card.UUID, card.BusID) })
	if len(s.Cards) == 0 && len(candidates) > 0 {
		return diagnose.Findings{diagnose.AllExcluded.With()}
	}
	var findings diagnose.Findings
	if s.System.SELinuxDeniesUs {
		findings = append(findings, diagnose.SELinuxEnforcing.On(s.System))
	}
	return append(findings, ps.checkModules()...)
}

func (ps *pass) checkModules() diagnose.Findings {
	s := ps.result
	loaded := s.Kernel.Version != ""
	// A sandboxed kernel shows no PCI bus, so a loaded module is then left to speak for itself.
	if len(s.Cards) == 0 && (!loaded || ps.showsPCIBus()) {
		return diagnose.Findings{s.System.NoCard(len(s.Kernel.Cards) > 0)}
	}
	if loaded && s.Kernel.UVM {
		return nil
	}
	// The module does not load on a node with no card that it can run.
	if unfit := s.UnfitCards(s.System.InstalledModule); !loaded && unfit != nil {
		return unfit
	}
	return diagnose.Findings{s.System.ExplainModules(diagnose.MissingModules{
		Entries:          ps.missingModules(),
		NVIDIALoaded:     loaded,
		LoadErr:          ps.loadErr,
		NouveauHoldsCard: slices.ContainsFunc(s.Cards, func(card discovery.Card) bool { return card.Driver == "nouveau" }),
	})}
}

func (ps *pass) showsPCIBus() bool {
	return len(ps.result.Kernel.Cards) > 0 || len(ps.host.List("/sys/bus/pci/devices")) > 0
}

// missingModules counts nvidia and nvidia_uvm even if the settings leave them out.
func (ps *pass) missingModules() []diagnose.ModuleEntry {
	wanted := slices.Clone(ps.config.Modules)
	for i, name := range []string{"nvidia", "nvidia_uvm"} {
		if !slices.ContainsFunc(wanted, func(module config.Module) bool { return module.Name == name }) {
			wanted = slices.Insert(wanted, i, config.Module{Name: name})
		}
	}
	var missing []diagnose.ModuleEntry
	for _, module := range wanted {
		if !ps.isLoaded(module.Name) {
			missing = append(missing, diagnose.ModuleEntry(module))
		}
	}
	return missing
}

func (ps *pass) isLoaded(module string) bool {
	k := ps.result.Kernel
	switch module {
	case "nvidia":
		return k.Version != ""
	case "nvidia_uvm":
		return k.UVM
	default:
		return k.Version != "" && kernel.IsLoaded(ps.host, module)
	}
}

func (ps *pass) wantedNodes() []kernel.Node {
	var minors []int
	for _, card := range ps.result.Kernel.Cards {
		if card.Minor >= 0 {
			minors = append(minors, card.Minor)
		}
	}
	return kernel.WantedNodes(ps.host, ps.result.Kernel.Majors, minors)
}

func (ps *pass) makeNodes(context.Context) diagnose.Findings {
	made, err := kernel.EnsureNodes(ps.host, ps.wantedNodes())
	if len(made) > 0 {
		ps.config.Log.WithField("nodes", strings.Join(made, ",")).Info("made device nodes")
	}
	if err != nil {
		return diagnose.Findings{diagnose.DeviceNodesNotMade.With(err)}
	}
	return nil
}

func (ps *pass) checkNodes(context.Context) diagnose.Findings {
	var missing []string
	for _, node := range ps.wantedNodes() {
		if !node.Exists(ps.host) {
			missing = append(missing, node.Path)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	finding := diagnose.DeviceNodesMissing.With(missing)
	if !slices.Contains(missing, "/dev/nvidiactl") {
		finding = finding.AsWarning()
	}
	return diagnose.Findings{finding}
}
