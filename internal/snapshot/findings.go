package snapshot

import (
	"slices"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
)

// gpuCodes holds the codes of the findings that checkGPUs gives.
var gpuCodes = []string{
	diagnose.NoGPU.Code, diagnose.CardTooOld.Code, diagnose.CardNeedsOpenModules.Code, diagnose.CardNotBound.Code,
	diagnose.GPULost.Code, diagnose.GPUUnhealthy.Code, diagnose.GPUResetting.Code, diagnose.FabricNotReady.Code, diagnose.IMEXDomainBroken.Code,
}

// checkGPUs accounts for each card that should serve pods, and each GPU that NVML listed. Faults are errors only if no GPU is left.
func (s *Snapshot) checkGPUs() diagnose.Findings {
	findings, explained := s.checkCards()
	for _, gpu := range s.GPUs {
		if gpu.HasFault() && !slices.Contains(explained, gpu.BusID) {
			findings = append(findings, s.explainGPU(gpu))
		}
	}
	switch {
	case s.HasGPU(discovery.Healthy):
		for i := range findings {
			findings[i] = findings[i].AsWarning()
		}
		if slices.ContainsFunc(s.GPUs, func(gpu discovery.GPU) bool { return gpu.IMEXDomainBroken }) {
			findings = append(findings, diagnose.IMEXDomainBroken.With())
		}
		return findings
	case len(findings) > 0:
		return findings
	case len(s.GPUs) > 0:
		return diagnose.Findings{diagnose.AllExcluded.With()}
	case len(s.Cards) == 0:
		return diagnose.Findings{s.System.NoCard(false)}
	default:
		return diagnose.Findings{diagnose.NoGPUListed.With()}
	}
}

// checkCards explains the cards that NVML does not list, where it can, and returns their addresses too.
func (s *Snapshot) checkCards() (findings diagnose.Findings, explained []string) {
	var working []diagnose.Card
	for _, card := range s.Cards {
		if gpu, found := s.gpuAt(card.BusID); found && gpu.State() == discovery.Healthy {
			working = append(working, factsOf(card))
		}
	}
	for _, card := range s.Cards {
		gpu, found := s.gpuAt(card.BusID)
		if found && gpu.Index >= 0 {
			continue
		}
		finding, isUnfit := s.System.Unfit(diagnose.Module(s.Kernel.Module), factsOf(card), working)
		switch {
		case isUnfit:
		case found || card.Driver == "nvidia":
			continue
		case card.Driver == "":
			finding = diagnose.CardNotBound.On(s.System, factsOf(card))
		default:
			finding = diagnose.CardHeldByOtherDriver.With(factsOf(card), card.Driver)
		}
		findings = append(findings, finding)
		explained = append(explained, card.BusID)
	}
	return findings, explained
}

func (s *Snapshot) explainGPU(gpu discovery.GPU) diagnose.Finding {
	switch {
	case s.Resetting != "" && gpu.BusID == s.Resetting:
		return diagnose.GPUResetting.With(gpu)
	case gpu.NeedsAction() && gpu.Xid != int(kernel.FellOffTheBus):
		return diagnose.GPUUnhealthy.With(gpu, gpu.Fault, gpu.Action)
	case gpu.OutsideFabric():
		return diagnose.FabricNotReady.On(s.System, gpu, gpu.Fault)
	default:
		return diagnose.GPULost.With(gpu, gpu.Fault)
	}
}

// UnfitCards returns a finding for each card if the module can run none of them, and else nil.
func (s *Snapshot) UnfitCards(module diagnose.Module) diagnose.Findings {
	var cards []diagnose.Card
	for _, card := range s.Cards {
		cards = append(cards, factsOf(card))
	}
	return s.System.AllUnfit(module, cards)
}

func factsOf(card discovery.Card) diagnose.Card {
	return diagnose.Card{BusID: card.BusID, DeviceID: card.DeviceID}
}
