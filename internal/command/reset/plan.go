package reset

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/command/smi"
	"github.com/nri-gpu/nri-gpu/internal/command/status"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/host/kernel"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

// The codes of a reset's errors.
const (
	codeNoSuchGPU  = "no-such-gpu"
	codeHeld       = "gpu-held"
	codeImpossible = "reset-impossible"
	codeNotNow     = "reset-not-now"
	codeFailed     = "reset-failed"
)

func refuse(code, format string, args ...any) error {
	return &report.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Plan is a reset that nothing is known to stand against. Its JSON is the result of a dry run.
type Plan struct {
	UUID  string `json:"uuid"`
	BusID string `json:"busID"`
	Index int    `json:"index"`
	Name  string `json:"name"`
	// Warning says what the reset will destroy, and who else can reach the GPU.
	Warning string `json:"warning,omitempty"`

	config *config.Config
	dir    rundir.Dir
	smi    *smi.Program
	gpu    discovery.GPU
	modes  modes
}

// String says what would be done.
func (p *Plan) String() string {
	return strings.TrimSpace(fmt.Sprintf("This resets %s. Pods cannot get it meanwhile. %s", p.gpu, p.Warning))
}

// NewPlan finds the GPU that has this UUID, PCI address or index, and checks that it can be reset. It changes nothing.
func NewPlan(ctx context.Context, c *config.Config, name string) (*Plan, error) {
	dir := rundir.At(c.HostRoot)
	node, err := readNode(dir)
	if err != nil {
		return nil, err
	}
	gpu, err := findGPU(node.GPUs, name)
	if err != nil {
		return nil, err
	}
	if hasLeftBus(gpu) {
		return nil, refuse(codeImpossible, "%s has left the PCI bus, where no reset reaches it; %s. If it stays away, cut the node's power, and check the card's seat and cables", gpu, rebootNode)
	}
	program, err := smi.Find(c)
	if err != nil {
		return nil, refuse(codeImpossible, "%v", err)
	}
	p := &Plan{UUID: gpu.UUID, BusID: gpu.BusID, Index: gpu.Index, Name: gpu.Name, config: c, dir: dir, smi: program, gpu: gpu}
	managers, err := p.checkHolders(ctx)
	if err != nil {
		return nil, err
	}
	p.Warning = warningOf(gpu, ruleThatCuts(node, gpu), managers)
	p.modes = p.readModes(ctx)
	if p.modes.isVGPU() {
		return nil, refuse(codeImpossible, "%s is a vGPU, which a virtual machine cannot reset; %s", gpu, restartMachine)
	}
	return p, ctx.Err()
}

// ruleThatCuts returns the rule under which the instance makes a GPU's MIG devices, or turns MIG off. It returns "" if that is left to the operator.
func ruleThatCuts(node *snapshot.Snapshot, gpu discovery.GPU) string {
	if node.RuleChecks[gpu.UUID].MIGImpossible != "" {
		return ""
	}
	return node.AssignmentOf(gpu.UUID).Sources["mig"]
}

func warningOf(gpu discovery.GPU, migRule string, managers []string) string {
	var warnings []string
	switch {
	case len(gpu.MIG) == 0:
	case migRule != "":
		warnings = append(warnings, fmt.Sprintf("Its %d MIG devices will be gone. nri-gpu then sets MIG up again, as %s says.", len(gpu.MIG), migRule))
	default:
		warnings = append(warnings, fmt.Sprintf("Its %d MIG devices will be gone, and must be made again.", len(gpu.MIG)))
	}
	if len(managers) > 0 {
		warnings = append(warnings, "These pods have all of the node's GPUs without a limit, and the driver refuses the reset while one has this GPU open: "+list(managers)+".")
	}
	return strings.Join(warnings, " ")
}

// readNode returns the snapshot of the running instance, without which nothing could keep pods away from the GPU.
func readNode(dir rundir.Dir) (*snapshot.Snapshot, error) {
	node := snapshot.Load(dir)
	_, phase := dir.LastReset()
	switch {
	case node == nil || !dir.HasInstance():
		return nil, refuse(codeNotNow, "nri-gpu is not running on this node, so nothing would keep pods away from the GPU; start it first")
	case node.Resetting != "" || phase != rundir.NoReset:
		return nil, refuse(codeNotNow, "%v", rundir.ErrResetUnderWay)
	case len(node.GPUs) == 0:
		return nil, refuse(codeImpossible, "the driver lists no GPU that could be reset: %v", node.Findings.Blocker())
	default:
		return node, nil
	}
}

func findGPU(gpus []discovery.GPU, typed string) (discovery.GPU, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	var known []string
	for _, gpu := range gpus {
		if slices.Contains(namesOf(gpu), name) || (gpu.BusID != "" && gpu.BusID == names.BusID(name)) {
			return gpu, nil
		}
		for _, mig := range gpu.MIG {
			if name == strings.ToLower(mig.UUID) || name == fmt.Sprintf("%d:%d", gpu.Index, mig.Index) {
				return gpu, refuse(codeNoSuchGPU, "%q is a MIG device, and only a whole GPU can be reset; it is a part of %s", typed, gpu)
			}
		}
		known = append(known, gpu.String())
	}
	return discovery.GPU{}, refuse(codeNoSuchGPU, "no GPU of this node has the UUID, PCI address or index %.80q; it has %s", typed, strings.Join(known, ", "))
}

// namesOf returns a GPU's UUID, with and without its prefix, and its index, in lower case.
func namesOf(gpu discovery.GPU) (all []string) {
	if uuid := strings.ToLower(gpu.UUID); uuid != "" {
		all = append(all, uuid, strings.TrimPrefix(uuid, "gpu-"))
	}
	if gpu.Index >= 0 {
		all = append(all, strconv.Itoa(gpu.Index))
	}
	return all
}

func hasLeftBus(gpu discovery.GPU) bool {
	nvmlHasLostIt := gpu.Index < 0 || strings.Contains(gpu.Fault, "GPU is lost")
	return nvmlHasLostIt || gpu.Xid == int(kernel.FellOffTheBus)
}

// checkHolders fails if a container uses the GPU or a part of it, or if that is not known.
// It returns the containers that only manage the GPU. Those stand in the way only while they have it open, which the driver sees.
func (p *Plan) checkHolders(ctx context.Context) (managers []string, _ error) {
	node, err := status.Read(ctx, p.config)
	if err != nil {
		return nil, err
	}
	var users []string
	for _, device := range node.Devices {
		if device.BusID != p.BusID {
			continue
		}
		for _, holder := range device.Holders {
			if holder.Manages {
				managers = append(managers, holder.Namespace+"/"+holder.Pod)
			} else {
				users = append(users, holder.String())
			}
		}
	}
	if len(users) > 0 {
		return nil, refuse(codeHeld, "%s is held by %s; end those pods first, and cordon the node so that they do not come back", p.gpu, list(users))
	}
	if node.HoldersError != "" {
		return nil, refuse(codeNotNow, "it is not known who holds %s: %s", p.gpu, node.HoldersError)
	}
	return managers, nil
}

func list(items []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ")
}
