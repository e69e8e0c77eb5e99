package plugin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/internal/kubelet"
)

// grant is what a container gets.
type grant struct {
	reason, message string
	devices         []*device
	// edits holds what comes with the devices: IMEX channels, a claim's own edits, and the like.
	edits []specs.ContainerEdits
	// untouched is set if the container gets nothing from us.
	untouched bool
}

// because keeps the first reason as the label, and every message.
func (g *grant) because(reason, format string, args ...any) {
	if g.reason == "" {
		g.reason = reason
	} else {
		g.message += "; "
	}
	g.message += fmt.Sprintf(format, args...)
}

func leave(reason, format string, args ...any) *grant {
	return &grant{reason: reason, message: fmt.Sprintf(format, args...), untouched: true}
}

// decide holds the rules of who gets what. It does no I/O. inv is nil until the host has been looked at.
func decide(r *request, h holdings, inv *inventory) (*grant, *refusal) {
	annotated, err := parseValue(r.annotation)
	if err != nil {
		return nil, refuse(reasonMalformed, "annotation %s: %v%s", r.annotationKey, err, offer(inv))
	}
	own := slices.DeleteFunc(slices.Clone(h.allocations), func(a kubelet.Allocation) bool { return a.Container != r.ctr.GetName() })
	complete := len(r.gpuNodes) > 0 && r.hasDriver() && annotated.empty()
	if complete && !slices.ContainsFunc(own, func(a kubelet.Allocation) bool { return !a.ByCDI }) {
		return alreadyServed(r, inv), nil
	}
	if h.err != nil && r.appearsToWantGPU() {
		return nil, refuse(reasonRecords, "%v", h.err)
	}
	if len(own) == 0 && len(r.gpuNodes) == 0 && annotated.empty() {
		return decideByVariable(r, inv)
	}
	if !annotated.empty() && !r.trusted && len(h.allocations) == 0 && len(h.claims) == 0 && h.claimsErr == nil {
		return nil, notHeld(r, "a GPU", nil)
	}
	if no := checkUsable(inv); no != nil {
		return nil, no
	}
	g := &grant{}
	for _, allocation := range own {
		g.because(reasonAllocation, "the kubelet allocated %s to this container", allocation.Resource)
		if no := g.addAllocation(allocation, inv); no != nil {
			return nil, no
		}
	}
	if len(r.gpuNodes) > 0 && len(own) == 0 {
		g.because(reasonClaim, "%s brought the GPU's device nodes", giver(h))
		g.devices = appendNew(g.devices, inv.behind(givenNodes(r))...)
	}
	if !annotated.empty() {
		return g, g.addAnnotated(r, annotated, h, inv)
	}
	return g, nil
}

func alreadyServed(r *request, inv *inventory) *grant {
	g := leave(reasonAlreadyServed, "a CDI spec has already given it the GPU and the driver")
	if inv != nil {
		g.devices = inv.behind(givenNodes(r))
	}
	return g
}

func giver(h holdings) string {
	if len(h.claims) > 0 {
		return "a DRA claim of this pod (" + strings.Join(h.claimNames(), ", ") + ")"
	}
	return "a CDI spec or a device plugin"
}

func givenNodes(r *request) []string {
	var nodes []string
	for _, device := range r.ctr.GetLinux().GetDevices() {
		if wasGiven(r.ctr, device) {
			nodes = append(nodes, device.GetPath())
		}
	}
	return nodes
}

func checkUsable(inv *inventory) *refusal {
	switch {
	case inv == nil:
		return refuse(reasonStillStarting, "the driver is still being prepared on this node; the kubelet will try again")
	case inv.Spec == nil:
		return refuse(reasonDriverUnusable, "the NVIDIA driver on this node is not usable: %s", inv.Problem)
	}
	return nil
}

func offer(inv *inventory) string {
	if checkUsable(inv) != nil {
		return ""
	}
	return ". This node has " + inv.describe()
}

// decideByVariable is for a container that holds nothing. CUDA images all set the variable, so it is no permission.
func decideByVariable(r *request, inv *inventory) (*grant, *refusal) {
	value := strings.TrimSpace(r.variable)
	switch {
	case r.annotationKey != "":
		return leave(reasonNoRequest, "its annotation names no device"), nil
	case r.hasVFIO || len(r.cdiNames) > 0:
		return leave(reasonNoRequest, "it was given another kind of device, and no GPU of this driver"), nil
	case value == "" || strings.EqualFold(value, "void"):
		return leave(reasonNoRequest, "it asks for no GPU"), nil
	case !r.trusted:
		return leave(reasonNoAllocation, "the variable is no permission outside the trusted namespaces, and the kubelet allocated no GPU to this container; "+
			"add `nvidia.com/gpu: 1` to its resources.limits"), nil
	}
	s, err := parseValue(value)
	if err == nil && (s.allocated || len(s.claims) > 0) {
		err = fmt.Errorf("allocated and claim=NAME belong in the annotation %s", annotationKeys[0])
	}
	if err != nil {
		return nil, refuse(reasonMalformed, "%s: %v%s", kubelet.DevicesVariable, err, offer(inv))
	}
	if s.empty() && !s.none {
		return leave(reasonNoRequest, "it asks for no GPU"), nil
	}
	if no := checkUsable(inv); no != nil {
		return nil, no
	}
	g := &grant{}
	g.because(reasonVariable, "it sets the variable in a trusted namespace")
	return g, g.addTrusted(r, s, inv)
}

func (g *grant) addAllocation(a kubelet.Allocation, inv *inventory) *refusal {
	devices, no := inv.resolve(a.Devices, false, false)
	if no != nil {
		return no
	}
	g.devices = appendNew(g.devices, devices...)
	return g.addExtras(a.Rest.Env, a.Channels, inv)
}

func (g *grant) addAnnotated(r *request, s selection, h holdings, inv *inventory) *refusal {
	if h.claimsErr != nil && (s.allocated || len(s.claims) > 0) {
		return refuse(reasonRecords, "%v", h.claimsErr)
	}
	for _, name := range s.claims {
		if no := g.addNamedClaim(r, name, h, inv); no != nil {
			return no
		}
	}
	asked, no := inv.resolve(s.devices, s.all, false)
	if no != nil {
		return no
	}
	// A GPU comes with what its allocation or claim brought, such as the MPS pipe.
	var held []*device
	wanted := func(devices []*device) bool {
		held = appendNew(held, devices...)
		return s.allocated || slices.ContainsFunc(devices, func(d *device) bool { return slices.Contains(asked, d) })
	}
	for _, a := range h.allocations {
		devices, no := inv.resolve(a.Devices, false, false)
		if !wanted(devices) {
			continue
		}
		if no == nil {
			no = g.addExtras(a.Rest.Env, a.Channels, inv)
		}
		if no != nil {
			return no
		}
		g.edits = append(g.edits, a.Rest)
	}
	for _, c := range h.claims {
		if wanted(inv.behind(c.nodes())) && s.allocated && c.hasGPU() {
			g.edits = append(g.edits, c.edits...)
		}
	}
	if s.allocated {
		if len(held) == 0 {
			return notHeld(r, "the GPUs that its pod holds", nil)
		}
		g.devices = appendNew(g.devices, held...)
	}
	if r.trusted && (s.all || len(s.devices) > 0) {
		g.because(reasonAnnotation, "it is annotated in a trusted namespace")
		return g.addTrusted(r, s, inv)
	}
	for _, d := range asked {
		if slices.Contains(held, d) {
			continue
		}
		if h.claimsErr != nil {
			return refuse(reasonRecords, "%v", h.claimsErr)
		}
		return notHeld(r, "GPU "+describe([]*device{d}), held)
	}
	g.devices = appendNew(g.devices, asked...)
	g.because(reasonAnnotation, "it is annotated for what its own pod holds")
	return nil
}

func (g *grant) addNamedClaim(r *request, name string, h holdings, inv *inventory) *refusal {
	matches := slices.DeleteFunc(slices.Clone(h.claims), func(c claim) bool { return c.Name != name })
	if len(matches) == 0 {
		matches = slices.DeleteFunc(slices.Clone(h.claims), func(c claim) bool { return !c.IsNamed(r.pod.GetName(), name) })
	}
	if len(matches) != 1 || !matches[0].hasGPU() {
		return refuse(reasonNotAllowed, "annotation %s: claim=%.80s does not name exactly one GPU claim of this pod, whose claims are %q",
			r.annotationKey, name, h.claimNames())
	}
	g.devices = appendNew(g.devices, inv.behind(matches[0].nodes())...)
	g.edits = append(g.edits, matches[0].edits...)
	return nil
}

func notHeld(r *request, what string, held []*device) *refusal {
	why := ""
	if !r.trusted {
		why = fmt.Sprintf(", and the namespace %q is not trusted", r.pod.GetNamespace())
	}
	return refuse(reasonNotAllowed, "annotation %s asks for %s, but this pod holds %s%s. Add `nvidia.com/gpu: 1` to a container's resources.limits, "+
		"or, for a pod that manages GPUs, add its namespace to --trusted-namespaces", r.annotationKey, what, describe(held), why)
}

// addTrusted takes a container's own word for what it needs.
func (g *grant) addTrusted(r *request, s selection, inv *inventory) *refusal {
	devices, no := inv.resolve(s.devices, s.all, true)
	if no != nil {
		return no
	}
	g.devices = appendNew(g.devices, devices...)
	env := r.ctr.GetEnv()
	for variable, name := range map[string]string{"NVIDIA_MIG_CONFIG_DEVICES": "mig-config", "NVIDIA_MIG_MONITOR_DEVICES": "mig-monitor"} {
		if value, _ := lookupEnv(env, variable); strings.EqualFold(strings.TrimSpace(value), "all") {
			g.edits = append(g.edits, inv.edits[name])
		}
	}
	channels, _ := lookupEnv(env, kubelet.ChannelsVariable)
	return g.addExtras(env, strings.FieldsFunc(strings.ToLower(channels), func(r rune) bool { return r == ',' || r == ' ' }), inv)
}

// addExtras adds IMEX channels, and the devices that variables such as NVIDIA_GDS=enabled switch on where the node has them.
func (g *grant) addExtras(env, channels []string, inv *inventory) *refusal {
	for _, name := range []string{"gds", "gdrcopy", "mofed", "nvswitch"} {
		if value, _ := lookupEnv(env, "NVIDIA_"+strings.ToUpper(name)); value == "enabled" {
			g.edits = append(g.edits, inv.edits[name])
		}
	}
	for _, channel := range channels {
		names := []string{"imex-" + channel}
		if channel == "all" {
			names = slices.DeleteFunc(slices.Sorted(maps.Keys(inv.edits)), func(name string) bool { return !strings.HasPrefix(name, "imex-") })
		}
		for _, name := range names {
			edits, ok := inv.edits[name]
			if !ok {
				return refuse(reasonUnknownGPU, "IMEX channel %.20q is not in /dev/nvidia-caps-imex-channels on this node", channel)
			}
			g.edits = append(g.edits, edits)
		}
	}
	return nil
}
