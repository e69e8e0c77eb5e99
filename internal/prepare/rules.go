package prepare

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// rulesToCheck returns nil if no rule has mig or powerLimitWatts.
func (ps *pass) rulesToCheck() *rules.Set {
	if !slices.ContainsFunc(ps.config.Rules.Rules, func(rule rules.Rule) bool { return probe.ChangesGPU(rule.Settings) }) {
		return nil
	}
	return &ps.config.Rules
}

// rulesKey is the rules' part of the key of an answer. It tells an owner's answer from a standby's, which has set no power limit.
func (ps *pass) rulesKey() string {
	set := ps.rulesToCheck()
	if set == nil {
		return ""
	}
	// Rules are plain data, so this cannot fail.
	data, _ := json.Marshal(set)
	return fmt.Sprintf(" rules %x owner %t", sha256.Sum256(data), ps.Owner)
}

// isWithheldByRules reports whether the reconciler has withheld a GPU of a published snapshot, which hides what NVML said of it.
func (ps *pass) isWithheldByRules(gpu discovery.GPU) bool {
	return gpu.State() == discovery.Withheld && !ps.config.Rules.Excludes(gpu.UUID, gpu.BusID)
}

// change has a child of its own make one change, so that a crash costs no other GPU its change, and the pass no answer.
func (ps *pass) change(ctx context.Context, change probe.Change) (probe.Result, error) {
	return ps.askNVML(ctx, probe.Request{HostRoot: string(ps.host), Library: ps.nvmlPath(), Change: &change})
}

// setPowerLimits makes the changes that an answer calls for, and notes in its checks those that fail.
func (ps *pass) setPowerLimits(ctx context.Context, answer probe.Result) {
	var unresponsive error
	for _, change := range answer.PowerChanges {
		err := unresponsive
		if err == nil {
			_, err = ps.change(ctx, change)
		}
		if err == nil {
			ps.config.Log.WithFields(logrus.Fields{"gpu": change.UUID, "watts": change.Watts}).Info("set the power limit")
			continue
		}
		if errors.Is(err, probe.ErrUnresponsive) {
			unresponsive = err
		}
		check := answer.Checks[change.UUID]
		check.PowerFailure = err.Error()
		answer.Checks[change.UUID] = check
	}
}

// migChanges returns what the rules want of the GPUs that the reconciler has withdrawn for this pass.
func (ps *pass) migChanges() (changes []probe.Change) {
	if !ps.Owner || ps.Previous == nil {
		return nil
	}
	var smi string
	if ps.result.Driver.SourceOf(discovery.StagedSMI) != "" {
		smi = filepath.Join(ps.result.Generation.Local, discovery.StagedSMI)
	}
	for _, gpu := range ps.Previous.GPUs {
		settings, _ := ps.config.Rules.For(snapshot.ForRules(gpu))
		if slices.Contains(ps.ChangeMIG, gpu.UUID) && settings.MIG != nil {
			changes = append(changes, probe.Change{UUID: gpu.UUID, BusID: gpu.BusID, MIG: settings.MIG, SMI: smi})
		}
	}
	return changes
}

// changeMIG does not fail the pass when a GPU fails: that one is described as it is, and the others serve.
func (ps *pass) changeMIG(ctx context.Context) diagnose.Findings {
	changes := ps.migChanges()
	if len(changes) == 0 {
		return nil
	}
	ps.AskNVML = true
	ps.migFailures = map[string]rules.Failure{}
	samplers, err := ps.excludeSamplers(ctx)
	if err != nil {
		for _, change := range changes {
			ps.migFailures[change.UUID] = passingFailure(err.Error())
		}
		return nil
	}
	defer samplers.Close()
	for _, change := range changes {
		err := ps.changeMIGOf(ctx, change)
		// The other GPUs would only wait for the same driver. The reconciler asks for their change again.
		if errors.Is(err, probe.ErrUnresponsive) || ctx.Err() != nil {
			break
		}
	}

	// New MIG devices need nodes, and a change of mode can give a GPU another minor.
	k, err := ps.readKernel(ctx)
	if err != nil {
		return diagnose.Findings{explainNVML(err)}
	}
	ps.result.Kernel = k
	return ps.makeNodes(ctx)
}

// excludeSamplers keeps out our own processes that measure the GPUs' use, because a GPU that is open cannot change its mode.
func (ps *pass) excludeSamplers(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, ps.config.NVMLTimeout)
	defer cancel()
	return rundir.At(ps.config.HostRoot).ExcludeSamplers(ctx)
}

func passingFailure(reason string) rules.Failure {
	return rules.Failure{Reason: reason, Fix: "The change is tried again by itself. If this stays, drain and reboot the node", MayPass: true}
}

// changeMIGOf notes how a change has ended. It returns an error if the child gave no answer.
func (ps *pass) changeMIGOf(ctx context.Context, change probe.Change) error {
	log := ps.config.Log.WithFields(logrus.Fields{"gpu": change.UUID, "mig": "[" + strings.Join(change.MIG, ",") + "]"})
	log.Info("changing the MIG devices")
	result, err := ps.change(ctx, change)
	switch {
	case err != nil:
		ps.migFailures[change.UUID] = passingFailure("NVML failed during the change: " + err.Error())
	case result.MIGFailure != nil:
		ps.migFailures[change.UUID] = *result.MIGFailure
	default:
		log.Info("changed the MIG devices")
		ps.migChanged = append(ps.migChanged, change)
	}
	return err
}

// confirmMIG takes a change that NVML does not show for a failure. The reconciler would otherwise ask for it for ever, with the GPU withdrawn.
func (ps *pass) confirmMIG() {
	for _, change := range ps.migChanged {
		isUnchanged := slices.ContainsFunc(ps.result.GPUs, func(gpu discovery.GPU) bool {
			return gpu.UUID == change.UUID && gpu.State() == discovery.Healthy && !snapshot.ForRules(gpu).HasProfiles(change.MIG)
		})
		if isUnchanged {
			ps.migFailures[change.UUID] = rules.Failure{
				Reason: "the driver accepted the change, and then listed other MIG devices",
				Fix:    "Stop any other program that manages MIG on this node, and then restart nri-gpu's pod there",
			}
		}
	}
}
