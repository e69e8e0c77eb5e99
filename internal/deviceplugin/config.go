package deviceplugin

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

const (
	configVersion = "v1"

	resourcePrefix        = "nvidia.com/"
	maxResourceNameLength = 63
	gpuResource           = rules.GPUResource
	migPrefix             = rules.MIGPrefix

	useNVIDIA = "the built-in device plugin cannot do that; set devicePlugin.provider: nvidia"
)

var dnsSubdomain = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// Config is what we use of the config file of NVIDIA's device plugin. The zero value offers whole GPUs.
type Config struct {
	// MIGStrategy is "single", "mixed", or anything else for none.
	MIGStrategy string
	// Replicas is by resource. Rename adds ".shared" to the name of such a resource, and OnlyOne refuses a request for more.
	Replicas        map[string]int
	Rename, OnlyOne bool
	// Packed fills one GPU's replicas before the next GPU's.
	Packed bool
	// IMEX gives channel 0 to each container if the node has it. NeedIMEX offers nothing if it has not.
	IMEX, NeedIMEX bool
	// Extras names devices of the spec, such as "gds".
	Extras []string
	// IndexIDs changes nothing here. It would for NVIDIA's plugin, which may be given the same file.
	IndexIDs bool
}

// LoadConfig reads a file as NVIDIA's plugin does, or takes the defaults for "". The findings name all that has no effect.
func LoadConfig(file string) (Config, diagnose.Findings, error) {
	if file == "" {
		return Config{}, nil, nil
	}
	data, err := yamlfile.Read(file)
	if err != nil {
		return Config{}, nil, err
	}
	return parseConfig(data, false)
}

// CheckNVIDIAsConfig names what has no effect in a file that NVIDIA's plugin serves. We can do without that file, so no fault in it is an error.
func CheckNVIDIAsConfig(file string) (findings diagnose.Findings) {
	if file == "" {
		return nil
	}
	data, err := yamlfile.Read(file)
	if err == nil {
		_, findings, err = parseConfig(data, true)
	}
	if err != nil {
		return diagnose.Findings{diagnose.NVIDIAsConfigWrong.With(err)}
	}
	return findings
}

func parseConfig(data []byte, forNVIDIA bool) (Config, diagnose.Findings, error) {
	roots, err := yamlfile.Documents(data)
	if err != nil {
		return Config{}, nil, err
	}
	r := &reader{forNVIDIA: forNVIDIA}
	return r.read(roots)
}

func (r *reader) read(roots []entry) (Config, diagnose.Findings, error) {
	r.unknown = entries{}
	all := entries{}
	for i, document := range roots {
		if i == 0 {
			r.collect(document, all)
		} else if !document.IsBlank() {
			r.ignore(fmt.Sprintf("line %d: only the first YAML document counts, so this one has no effect", document.Line), "Remove the line of three dashes before it")
		}
	}
	var c Config
	r.readVersion(all["version"])
	r.readFlags(all, &c)
	r.readIMEX(all, &c)
	r.readSharing(all, &c)
	r.reportNamesByModel(all["resources"])
	r.readPolicy(all[pluginKey+".sharedDevicesAllocationPolicy"], &c)
	if r.err != nil {
		return Config{}, nil, r.err
	}
	return c, r.findings, nil
}

func (r *reader) isTrue(e entry) bool {
	value, err := e.Bool()
	r.fail(err)
	return value
}

// oneOf takes the first that is allowed as the default.
func (r *reader) oneOf(e entry, allowed ...string) string {
	if e.IsBlank() {
		return allowed[0]
	}
	value, _ := e.Text()
	if !slices.Contains(allowed, value) {
		r.fail(e.IsNot("one of " + strings.Join(allowed, ", ")))
	}
	return value
}

func (r *reader) readVersion(e entry) {
	version, err := e.Text()
	if err != nil || !slices.Contains([]string{"", configVersion}, version) {
		r.fail(e.IsNot(configVersion))
	}
}

func (r *reader) readFlags(all entries, c *Config) {
	c.MIGStrategy = r.oneOf(all["flags.migStrategy"], "none", "single", "mixed")
	c.IndexIDs = r.oneOf(all[pluginKey+".deviceIDStrategy"], "uuid", "index") == "index"
	discovery := all["flags.deviceDiscoveryStrategy"]
	isTegra := r.oneOf(discovery, "auto", "nvml", "tegra") == "tegra"
	if isTegra && !r.forNVIDIA {
		r.fail(fmt.Errorf("%s: tegra: %s", discovery, useNVIDIA))
	}
	for _, name := range []string{"gdrcopy", "gds", "mofed"} {
		if r.isTrue(all["flags."+name+"Enabled"]) {
			c.Extras = append(c.Extras, name)
		}
	}
}

func (r *reader) readIMEX(all entries, c *Config) {
	channels, err := all["imex.channelIDs"].List()
	r.fail(err)
	for i, channel := range channels {
		id, err := channel.Int()
		r.fail(err)
		if id != 0 || i > 0 {
			r.fail(fmt.Errorf("%s must be [] or [0]", channel))
		}
	}
	required := r.isTrue(all[requiredKey])
	c.IMEX = len(channels) > 0
	c.NeedIMEX = c.IMEX && required
	if required && !c.IMEX {
		r.ignore(fmt.Sprintf("%s has no effect without a channel", all[requiredKey]), "Add imex.channelIDs: [0], or remove it")
	}
}

func (r *reader) readSharing(all entries, c *Config) {
	if mps := all["sharing.mps"]; !mps.IsBlank() && !r.forNVIDIA {
		r.fail(fmt.Errorf("%s: %s, under the GPU Operator", mps, useNVIDIA))
	}
	c.Rename = r.isTrue(all[renameKey])
	c.OnlyOne = r.isTrue(all[slicingKey+".failRequestsGreaterThanOne"])
	c.Replicas = map[string]int{}
	resources, err := all[resourcesKey].List()
	r.fail(err)
	if slicing := all[slicingKey]; !slicing.IsAbsent() && len(resources) == 0 {
		r.fail(r.lacks(slicing, "resources", "write resources: [{name: nvidia.com/gpu, replicas: 4}], or remove timeSlicing to share nothing"))
	}
	for _, resource := range resources {
		r.readResource(resource, c)
	}
}

func (r *reader) readResource(resource entry, c *Config) {
	delete(r.unknown, resourcesKey)
	keys := entries{}
	r.collect(resource, keys)
	for _, needed := range []string{"name", "replicas"} {
		if keys[resourcesKey+"."+needed].IsBlank() {
			r.fail(r.lacks(resource, needed, "write each entry as {name: nvidia.com/gpu, replicas: 4}"))
			return
		}
	}
	nameEntry := keys[resourcesKey+".name"]
	name := r.resourceName(nameEntry)
	replicas := r.replicas(keys[resourcesKey+".replicas"])

	r.reportDevicesAndRename(keys, name, replicas, *c)
	isOfferedMIG := c.MIGStrategy == "mixed" && strings.HasPrefix(name, migPrefix)
	if name != gpuResource && !isOfferedMIG {
		r.ignore(fmt.Sprintf("%s is %s, which no node offers, so nothing is shared by it", nameEntry, name),
			"Write nvidia.com/gpu. A name such as nvidia.com/mig-1g.10gb needs flags.migStrategy: mixed")
	}
	if c.Replicas[name] > 0 {
		r.ignore(fmt.Sprintf("%s names %s twice, and all of its devices get the higher number of replicas", resource, name), "Keep one entry")
	}
	c.Replicas[name] = max(c.Replicas[name], replicas)
}

// resourceName adds the prefix, which the file may leave out.
func (r *reader) resourceName(e entry) string {
	given, _ := e.Text()
	short := strings.TrimPrefix(given, resourcePrefix)
	name := resourcePrefix + short
	if len(name) > maxResourceNameLength || !dnsSubdomain.MatchString(short) {
		r.fail(e.IsNot(fmt.Sprintf("a name such as %s, in lower case and of at most %d characters", gpuResource, maxResourceNameLength)))
	}
	return name
}

func (r *reader) replicas(e entry) int {
	replicas, err := e.Int()
	switch {
	case err != nil:
		r.fail(err)
	case replicas < 2:
		r.fail(fmt.Errorf("%s must be 2 or more; to share nothing, remove timeSlicing", e))
	case replicas > maxReplicas:
		r.fail(fmt.Errorf("%s is too high even for one GPU: %s, which is under %d replicas", e, listLimit, maxReplicas))
	}
	return replicas
}

// readPolicy follows the rest, because the policy chooses only among replicas and MIG devices.
func (r *reader) readPolicy(e entry, c *Config) {
	c.Packed = r.oneOf(e, "distributed", "packed") == "packed"
	onlyWholeGPUs := len(c.Replicas) == 0 && c.MIGStrategy == "none"
	if c.Packed && onlyWholeGPUs {
		r.ignore(fmt.Sprintf("%s has no effect while no GPU is shared or divided", e), "Add sharing.timeSlicing, or remove it")
	}
}
