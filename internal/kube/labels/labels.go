// Package labels says which labels a node should have. The names and values are those of NVIDIA's GPU Feature Discovery.
//
// The chart's admission policy lists each key too. nvidia.com/gpu.present is not among them, because nri-gpu's own pods are placed by it.
package labels

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// modelPrefix goes before the name of each model. nvidia.com/gpu.product can name only one.
const modelPrefix = "product.nri-gpu.io/"

// Labels holds values by key.
type Labels map[string]string

// For returns the labels of a node whose firmware calls it machine. If they are not known, those that the node has should stay:
// a label that goes for a moment evicts the pods of each DaemonSet that selects it.
func For(s *published.Snapshot, machine string) (labels Labels, known bool) {
	switch {
	case !s.OfRun():
		return nil, false
	case s.NoCard():
		return Labels{}, true
	case !s.Usable() || slices.ContainsFunc(s.GPUs, func(gpu discovery.GPU) bool { return isAboutToBeCut(s, gpu) }):
		return nil, false
	}
	labels = Labels{}
	gpus := inService(s)
	if len(gpus) == 0 {
		return labels, true
	}
	labels.addDriver(s.DriverVersion, gpus)
	labels.addMachine(machine, gpus)
	labels.addResources(s, gpus)
	// One bad key would make the API server refuse them all.
	maps.DeleteFunc(labels, func(key, _ string) bool { return len(validation.IsQualifiedName(key)) > 0 })
	return labels, true
}

// isAboutToBeCut reports a GPU whose MIG devices change within seconds, as they do after each reboot.
func isAboutToBeCut(s *published.Snapshot, gpu discovery.GPU) bool {
	a, _ := s.Assignment(gpu.UUID)
	isFree := len(a.Holders) == 0 && a.HoldersError == ""
	return a.IsBeingCut() || (a.ChangesMIG && isFree && gpu.State() == discovery.Healthy)
}

// inService returns the GPUs that are meant for pods, whatever their health. One that has never given its name is left out.
func inService(s *published.Snapshot) []discovery.GPU {
	return slices.DeleteFunc(slices.Clone(s.GPUs), func(gpu discovery.GPU) bool {
		a, _ := s.Assignment(gpu.UUID)
		return gpu.Name == "" || gpu.State() == discovery.Withheld || a.Settings.Offer == rules.None
	})
}

func (l Labels) set(key, text string) { l[key] = value(text, "") }

func (l Labels) setNumber(key string, number int) { l[key] = strconv.Itoa(number) }

func (l Labels) addDriver(version string, gpus []discovery.GPU) {
	major, rest, _ := strings.Cut(version, ".")
	minor, revision, _ := strings.Cut(rest, ".")
	l.set("nvidia.com/cuda.driver-version.full", version)
	l.set("nvidia.com/cuda.driver-version.major", major)
	l.set("nvidia.com/cuda.driver-version.minor", minor)
	l.set("nvidia.com/cuda.driver-version.revision", revision)
	l.set("nvidia.com/cuda.driver.major", major)
	l.set("nvidia.com/cuda.driver.minor", minor)
	l.set("nvidia.com/cuda.driver.rev", revision)

	cuda := sole(gpus, func(gpu discovery.GPU) string { return gpu.CUDAVersion })
	if cuda == "" {
		return
	}
	major, minor, _ = strings.Cut(cuda, ".")
	l.set("nvidia.com/cuda.runtime-version.full", cuda)
	l.set("nvidia.com/cuda.runtime-version.major", major)
	l.set("nvidia.com/cuda.runtime-version.minor", minor)
	l.set("nvidia.com/cuda.runtime.major", major)
	l.set("nvidia.com/cuda.runtime.minor", minor)
}

// addMachine adds what holds for all of the GPUs together.
func (l Labels) addMachine(machine string, gpus []discovery.GPU) {
	migCapable := slices.ContainsFunc(gpus, func(gpu discovery.GPU) bool { return gpu.MIGCapable })
	virtual := slices.ContainsFunc(gpus, func(gpu discovery.GPU) bool { return gpu.Virtual })
	l.set("nvidia.com/gpu.machine", machine)
	l.set("nvidia.com/gpu.mode", mode(sole(gpus, func(gpu discovery.GPU) string { return gpu.PCIClass })))
	l.set("nvidia.com/mig.capable", strconv.FormatBool(migCapable))
	l.set("nvidia.com/vgpu.present", strconv.FormatBool(virtual))
	// The label says that the device plugin's config asks for MPS, which the chart refuses.
	l.set("nvidia.com/mps.capable", "false")
	if clique := sole(gpus, func(gpu discovery.GPU) string { return gpu.Clique }); clique != "" {
		l.set("nvidia.com/gpu.clique", clique)
	}
	for _, gpu := range gpus {
		l.setNumber(modelPrefix+value(gpu.Name, ""), countOf(gpus, gpu.Name))
	}
}

func mode(pciClass string) string {
	switch pciClass {
	case "0x030000":
		return "graphics"
	case "0x030200":
		return "compute"
	default:
		return "unknown"
	}
}

// sole returns the fact on which all GPUs that have one agree, or "".
func sole(gpus []discovery.GPU, factOf func(discovery.GPU) string) string {
	found := ""
	for _, gpu := range gpus {
		switch fact := factOf(gpu); {
		case fact == "":
		case found != "" && fact != found:
			return ""
		default:
			found = fact
		}
	}
	return found
}

func countOf(gpus []discovery.GPU, model string) int {
	count := 0
	for _, gpu := range gpus {
		if gpu.Name == model {
			count++
		}
	}
	return count
}
