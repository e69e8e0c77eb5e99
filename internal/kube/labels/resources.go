package labels

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// The values of nvidia.com/mig.strategy.
const (
	single = "single"
	mixed  = "mixed"
)

// sharing is how a GPU or a MIG device is in service.
type sharing struct {
	// replicas is 1 for a device that is not shared, and 0 for a GPU in MIG mode.
	replicas int
	// renamed is set if a pod must ask for it by another resource than the usual one.
	renamed bool
}

// sharingOf goes by our own offer. Where another program gives out the GPUs, it goes by the device plugin's config.
func sharingOf(s *published.Snapshot, gpu discovery.GPU, uuid, usualResource string) sharing {
	a, _ := s.Assignment(gpu.UUID)
	if a.Settings.Offer == "" {
		replicas := s.PluginConfig.Replicas[usualResource]
		return sharing{replicas: max(1, replicas), renamed: replicas > 0 && s.PluginConfig.Rename}
	}
	for _, offer := range a.Offers {
		if offer.UUID == uuid {
			return sharing{replicas: max(1, offer.Shares), renamed: offer.By == rules.Limit && offer.Resource != usualResource}
		}
	}
	return sharing{replicas: 1}
}

// device is a whole GPU, or one of its MIG devices.
type device struct {
	gpu discovery.GPU
	mig discovery.MIGDevice
	sharing
	// count is how many of its kind the node has.
	count int
}

// compareDevices puts first the device that the labels of a resource describe. That is one which the usual resource gives,
// so that a selector and a limit agree. A shared one comes before a whole one, so that a pod that selects whole ones never gets a share.
func compareDevices(a, b device) int {
	return cmp.Or(
		trueFirst(a.replicas > 0, b.replicas > 0),
		trueFirst(!a.renamed, !b.renamed),
		cmp.Compare(b.replicas, a.replicas),
		cmp.Compare(b.count, a.count),
		cmp.Compare(a.gpu.Name, b.gpu.Name),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func (l Labels) addResources(s *published.Snapshot, gpus []discovery.GPU) {
	var whole []device
	for _, gpu := range gpus {
		d := device{gpu: gpu, count: countOf(gpus, gpu.Name)}
		if !gpu.MIGMode {
			d.sharing = sharingOf(s, gpu, gpu.UUID, rules.GPUResource)
		}
		whole = append(whole, d)
	}
	l.addGPU(slices.MinFunc(whole, compareDevices))

	strategy := migStrategy(s, gpus)
	if strategy == "" {
		return
	}
	l.set("nvidia.com/mig.strategy", strategy)
	divided := slices.IndexFunc(gpus, func(gpu discovery.GPU) bool { return gpu.MIGMode })
	if strategy == single && divided >= 0 && !areCutAlike(gpus) {
		l.addInvalid(gpus[divided])
		return
	}
	for resource, devices := range migDevices(s, gpus, strategy) {
		first := slices.MinFunc(devices, compareDevices)
		first.count = len(devices)
		l.addMIG(resource, first)
	}
}

// migStrategy is that of the config. Without one, a rule or a claim offers MIG devices as mixed does.
func migStrategy(s *published.Snapshot, gpus []discovery.GPU) string {
	if strategy := s.PluginConfig.MIGStrategy; strategy == single || strategy == mixed {
		return strategy
	}
	for _, gpu := range gpus {
		if offersMIG(s, gpu) {
			return mixed
		}
	}
	return ""
}

func offersMIG(s *published.Snapshot, gpu discovery.GPU) bool {
	a, _ := s.Assignment(gpu.UUID)
	return slices.ContainsFunc(a.Offers, func(offer rules.Offer) bool { return offer.UUID != gpu.UUID })
}

// migDevices returns those that are in service, by their usual resource.
func migDevices(s *published.Snapshot, gpus []discovery.GPU, strategy string) map[string][]device {
	byResource := map[string][]device{}
	for _, gpu := range gpus {
		if s.PluginConfig.MIGStrategy != strategy && !offersMIG(s, gpu) {
			continue
		}
		for _, mig := range gpu.MIG {
			if mig.Profile == "" {
				continue
			}
			resource := rules.GPUResource
			if strategy == mixed {
				resource = rules.MIGResource(mig.Profile)
			}
			byResource[resource] = append(byResource[resource], device{gpu: gpu, mig: mig, sharing: sharingOf(s, gpu, mig.UUID, resource)})
		}
	}
	return byResource
}

// areCutAlike reports whether each GPU has MIG devices, and all have one profile. The strategy single needs that.
func areCutAlike(gpus []discovery.GPU) bool {
	profiles := map[string]bool{}
	for _, gpu := range gpus {
		if len(gpu.MIG) == 0 {
			return false
		}
		for _, mig := range gpu.MIG {
			profiles[mig.Profile] = true
		}
	}
	return len(profiles) == 1
}

// addDevice adds what every resource has. kind follows the model's name in the product.
func (l Labels) addDevice(resource string, d device, kind string) {
	strategy := "none"
	if d.replicas > 1 {
		strategy = "time-slicing"
	}
	if d.replicas > 1 && !d.renamed {
		kind += "-SHARED"
	}
	l[resource+".product"] = value(d.gpu.Name, kind)
	l.setNumber(resource+".count", d.count)
	l.setNumber(resource+".replicas", d.replicas)
	l.set(resource+".sharing-strategy", strategy)
}

func (l Labels) addGPU(d device) {
	l.addDevice(rules.GPUResource, d, "")
	if d.gpu.MemoryMiB > 0 {
		l.setNumber("nvidia.com/gpu.memory", d.gpu.MemoryMiB)
	}
	major, minor, isKnown := strings.Cut(d.gpu.ComputeCapability, ".")
	if !isKnown {
		return
	}
	l.set("nvidia.com/gpu.compute.major", major)
	l.set("nvidia.com/gpu.compute.minor", minor)
	l.set("nvidia.com/gpu.family", family(d.gpu.Architecture, major))
}

// family needs the compute capability only for a GPU that is newer than NVML's header, or a driver that is older than Ampere.
func family(architecture, computeMajor string) string {
	if architecture != "" && architecture != "Unknown" {
		return strings.ToLower(architecture)
	}
	byMajor := map[string]string{"3": "kepler", "5": "maxwell", "6": "pascal", "9": "hopper", "10": "blackwell", "12": "blackwell", "13": "rubin"}
	return cmp.Or(byMajor[computeMajor], "undefined")
}

func (l Labels) addMIG(resource string, d device) {
	l.addDevice(resource, d, "-MIG-"+strings.ReplaceAll(d.mig.Profile, "+", "."))
	a := d.mig.Attributes
	if a == (discovery.MIGAttributes{}) {
		return
	}
	l.setNumber(resource+".memory", a.MemoryMiB)
	l.setNumber(resource+".multiprocessors", a.Multiprocessors)
	l.setNumber(resource+".slices.gi", a.GPUSlices)
	l.setNumber(resource+".slices.ci", a.ComputeSlices)
	l.setNumber(resource+".engines.copy", a.CopyEngines)
	l.setNumber(resource+".engines.decoder", a.Decoders)
	l.setNumber(resource+".engines.encoder", a.Encoders)
	l.setNumber(resource+".engines.jpeg", a.JPEGEngines)
	l.setNumber(resource+".engines.ofa", a.OFAEngines)
}

// addInvalid is for a node that does not fit the strategy single, and so offers nothing.
func (l Labels) addInvalid(gpu discovery.GPU) {
	l.addDevice(rules.GPUResource, device{gpu: gpu}, "-MIG-INVALID")
	l.set("nvidia.com/gpu.sharing-strategy", "")
	l.setNumber("nvidia.com/gpu.memory", 0)
}
