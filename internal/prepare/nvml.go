package prepare

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

func (ps *pass) checkPersistence(context.Context) diagnose.Findings {
	if discovery.AwaitsPersistenced(string(ps.host)) {
		return diagnose.Findings{diagnose.PersistencedAbsent.With()}
	}
	return nil
}

// describeGPUs reuses NVML's last answer while that holds, also across a restart: starting NVML can take seconds.
func (ps *pass) describeGPUs(ctx context.Context) diagnose.Findings {
	s := ps.result
	s.Key = fmt.Sprint(ps.config.Version, " ", s.Generation.HostPath, " ", ps.kernelFingerprint(), ps.config.ExcludedGPUs, ps.config.DevicePlugin) + ps.rulesKey()
	if !ps.mayReuseAnswer() {
		return ps.ask(ctx, &cdi.Options{Root: s.Generation.Local, HostRoot: s.Generation.HostPath, HookPath: ps.Store.HookPath()})
	}
	ps.reusedAnswer = true
	// A time from a file has no monotonic part, and this gives it one.
	s.AskedAt = time.Now().Add(-time.Since(ps.Previous.AskedAt))
	ps.takeAnswer(probe.Result{GPUs: ps.Previous.GPUs, Spec: ps.Previous.Spec, Links: ps.Previous.Links, Checks: ps.Previous.RuleChecks})
	return nil
}

func (ps *pass) mayReuseAnswer() bool {
	previous := ps.Previous
	if ps.AskNVML || previous == nil || previous.Key != ps.result.Key {
		return false
	}
	// The age is negative if the clock has been set back.
	age := time.Since(previous.AskedAt)
	isRecent := age >= 0 && age < ps.config.NVMLInterval
	return isRecent && previous.Settled() && !slices.ContainsFunc(previous.GPUs, ps.isWithheldByRules)
}

func (ps *pass) listGPUs(ctx context.Context) diagnose.Findings { return ps.ask(ctx, nil) }

// ask lists the GPUs. With options it makes their spec too.
func (ps *pass) ask(ctx context.Context, spec *cdi.Options) diagnose.Findings {
	s := ps.result
	s.AskedAt = time.Now()
	answer, err := ps.askNVML(ctx, probe.Request{
		HostRoot:       string(ps.host),
		Library:        ps.nvmlPath(),
		Cards:          s.Kernel.Cards,
		FabricOnDemand: discovery.FabricOnDemand(string(ps.host)),
		Links:          ps.config.DevicePlugin && spec != nil,
		Spec:           spec,
		Rules:          ps.rulesToCheck(),
	})
	if err == nil {
		if ps.Owner {
			ps.setPowerLimits(ctx, answer)
		}
		ps.takeAnswer(answer)
		return nil
	}
	// The table of cards may only explain a failure, and a driver that is slow has not failed.
	unfit := s.UnfitCards(diagnose.Module(s.Kernel.Module))
	if unfit != nil && !errors.Is(err, probe.ErrUnresponsive) {
		return unfit
	}
	return diagnose.Findings{explainNVML(err)}
}

func (ps *pass) takeAnswer(answer probe.Result) {
	ps.result.Spec = answer.Spec
	ps.result.Links = answer.Links
	ps.result.RuleChecks = answer.Checks
	gpus := snapshot.KeepMIGDevices(answer.GPUs, ps.Previous)
	gpus = snapshot.KeepModels(gpus, ps.Previous)
	ps.result = ps.result.WithGPUs(snapshot.Withhold(gpus, ps.config.Rules.Excludes))
}

func explainNVML(err error) diagnose.Finding {
	switch {
	case errors.Is(err, probe.ErrUnresponsive):
		return diagnose.NVMLUnresponsive.With(err)
	case strings.Contains(err.Error(), "version mismatch"):
		return diagnose.NVMLVersionMismatch.With(err)
	default:
		return diagnose.NVMLFailed.With(err)
	}
}

// nvmlPath returns the staged library, or the host's own for an inspection of a node that has not been prepared.
func (ps *pass) nvmlPath() string {
	s := ps.result
	if s.Generation != nil {
		return filepath.Join(s.Generation.Local, s.Driver.StagedNVML())
	}
	return filepath.Join(string(ps.host), s.Driver.SourceOf(s.Driver.StagedNVML()))
}
