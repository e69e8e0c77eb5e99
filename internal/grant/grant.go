// Package grant holds every rule of who gets what.
//
// [Decide] is the whole decision about a new container, and [Review] that about one that we did not see created.
// Neither keeps state, and each learns of the host only by asking its [Node].
package grant

import (
	"fmt"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

// Settings is what the operator decides.
type Settings struct {
	// TrustedNamespaces may name GPUs that their pods do not hold.
	TrustedNamespaces []string
	// RuntimeHandlers are served besides the default handler.
	RuntimeHandlers []string
}

func (s Settings) serves(r *Request) bool {
	handler := r.Pod.GetRuntimeHandler()
	return handler == "" || slices.Contains(s.RuntimeHandlers, handler)
}

// Decision is what a container gets, and why.
type Decision struct {
	Outcome         Outcome
	Reason, Message string
	// GPUs holds the UUIDs of the GPUs and MIG devices that the container gets, or has been given by others.
	GPUs []string
	// Nodes holds the device nodes of those GPUs.
	Nodes []string
	// Edits may hold what the container has already.
	Edits []specs.ContainerEdits
	// Provisional is set if the container is left untouched only because its allocation could not be looked up.
	Provisional bool
	// ByName is set if the runtime has injected it all, from the CDI names of the built-in device plugin or DRA driver.
	ByName bool
	// Restartable is set for a missed container that may be killed.
	Restartable bool
}

// Decide says what a new container gets. inv is nil until the host has been looked at.
func Decide(r Request, node Node, inv *Inventory, settings Settings) Decision {
	if !r.ShowsAnySign() {
		return Decision{Outcome: Untouched, Reason: ReasonNoRequest, Message: asksForNothing}
	}
	return newGrant(&r, node, inv, settings).decide()
}

const asksForNothing = "it asks for no GPU"

// grant is a decision in the making.
type grant struct {
	r    *Request
	node Node
	inv  *Inventory
	// trusted and served are what the settings say of the pod's namespace and of its runtime handler.
	trusted, served bool
	// exists is set for a container that has been created, and so can no longer be refused what it has.
	exists bool
	// predatesUs is set for one that is older than nri-gpu's first run on the node.
	predatesUs bool

	// held is what the kubelet has given to the pod, and own is this container's part of it.
	held Holdings
	own  []kubelet.Allocation

	reason   string
	messages []string
	devices  []*device
	// managed holds the further devices of a pod that manages GPUs.
	managed []*device
	// extras holds what comes with the devices: IMEX channels, a claim's own edits, and the like.
	extras []specs.ContainerEdits
}

func newGrant(r *Request, node Node, inv *Inventory, settings Settings) *grant {
	return &grant{
		r:       r,
		node:    node,
		inv:     inv,
		trusted: slices.Contains(settings.TrustedNamespaces, r.Pod.GetNamespace()),
		served:  settings.serves(r),
	}
}

func (g *grant) decide() (d Decision) {
	defer func() {
		if cause := recover(); cause != nil {
			d = g.cannotTell(refuse(ReasonPanic, "internal error, please report it: %v", cause))
		}
	}()
	if !g.served && !g.r.hasOurHook() {
		return g.otherRuntime()
	}
	g.held = g.node.Holdings(g.r.Pod.GetUid(), g.r.needs())
	g.own = g.held.of(g.r.Ctr.GetName())

	d = g.chooseGPUs()
	if d.Outcome == Refused || d.Reason == ReasonOtherRuntime {
		return d
	}
	for _, rule := range []func(*Decision) *refusal{g.nameOwnGPUs, g.applyKeepProc, g.checkFiles, g.checkOthersSpec, g.spareGraphicsVolume} {
		if refused := rule(&d); refused != nil {
			return refused.decision()
		}
	}
	return d
}

func (g *grant) chooseGPUs() Decision {
	r := g.r
	if !g.served {
		if g.byName() {
			return g.alreadyServed()
		}
		return g.otherRuntime()
	}
	if r.annotationErr != nil {
		return refuse(ReasonMalformed, "annotation %s: %v%s", r.annotationKey, r.annotationErr, g.inv.hint()).decision()
	}

	annotated := !r.annotated.empty()
	allocatedWithoutCDI := slices.ContainsFunc(g.own, func(a kubelet.Allocation) bool { return !a.ByCDI })
	hasEverything := r.hasGPUNodes() && r.hasDriver() && !annotated && !allocatedWithoutCDI
	onlySetsVariable := len(g.own) == 0 && !r.hasGPUNodes() && !annotated
	switch {
	case hasEverything:
		return g.alreadyServed()
	case g.held.Err != nil && r.AsksForGPU():
		return unreadable(g.held.Err).decision()
	case onlySetsVariable:
		return g.byVariable()
	case annotated && !g.trusted && g.held.surelyEmpty():
		return g.notHeld("a GPU", nil).decision()
	default:
		return g.inject(g.addHeld())
	}
}

func (g *grant) otherRuntime() Decision {
	return leave(ReasonOtherRuntime, "it runs under the runtime handler %q, which is not in --runtime-handlers", g.r.Pod.GetRuntimeHandler())
}

// cannotTell refuses only a container that itself names a GPU. A fault of ours must not stop any other.
func (g *grant) cannotTell(refused *refusal) Decision {
	d := refused.decision()
	if !g.r.AsksForGPU() {
		d.Outcome = Untouched
		d.Provisional = true
	}
	return d
}

// requireDriver is called once the container is known to need the driver. Only then is the first snapshot worth a wait.
func (g *grant) requireDriver() *refusal {
	if g.inv == nil {
		g.inv = g.node.AwaitInventory()
	}
	if g.inv != nil && g.inv.forManagers != nil && g.seesFailedGPUs() {
		g.inv = g.inv.forManagers
	}
	return g.inv.checkUsable()
}

// because keeps the first reason as the label, and every message.
func (g *grant) because(reason, format string, args ...any) {
	if g.reason == "" {
		g.reason = reason
	}
	g.messages = append(g.messages, fmt.Sprintf(format, args...))
}

func (g *grant) injected() Decision {
	return Decision{Outcome: Injected, Reason: g.reason, Message: strings.Join(g.messages, "; ")}
}

func (d Decision) with(devices []*device) Decision {
	for _, device := range devices {
		// A GPU that was lost early has no known UUID.
		if device.uuid != "" {
			d.GPUs = append(d.GPUs, device.uuid)
		}
		d.Nodes = appendNew(d.Nodes, device.node)
	}
	return d
}

// inject turns the devices that have been chosen into edits, unless their choice ended in a refusal.
func (g *grant) inject(refused *refusal) Decision {
	if refused != nil {
		return refused.decision()
	}
	devices := appendNew(slices.Clone(g.devices), g.managed...)
	d := g.injected().with(devices)
	common := g.inv.spec.ContainerEdits
	d.Edits = []specs.ContainerEdits{{DeviceNodes: common.DeviceNodes, Env: common.Env}}
	for _, device := range devices {
		d.Edits = append(d.Edits, device.edits)
	}
	d.Edits = append(d.Edits, g.extras...)
	if g.r.hasDriver() || slices.ContainsFunc(g.extras, bringsDriver) {
		return d
	}
	driver, refused := g.driverEdits()
	if refused != nil {
		return refused.decision()
	}
	d.Edits = append(d.Edits, driver)
	return d
}

// alreadyServed is for a container to which a CDI spec has given its GPUs and the driver.
func (g *grant) alreadyServed() Decision {
	usable := g.inv.reachedThrough(g.r.givenNodes())
	if !g.exists && !g.managesGPUs(usable) {
		if refused := g.inv.checkNodes(g.r.gpuNodes); refused != nil {
			return refused.decision()
		}
	}
	if !g.byName() {
		return leave(ReasonAlreadyServed, "a CDI spec has already given it the GPU and the driver").with(usable)
	}
	if refused := checkVolumeBelowDriver(g.r.Ctr); refused != nil && !g.exists {
		return refused.decision()
	}
	var uuids []string
	for _, allocation := range g.own {
		g.becauseOf(allocation)
		uuids = append(uuids, allocation.Devices...)
	}
	claimed := g.claimedDevices()
	if len(claimed) > 0 {
		g.becauseOfClaims()
	}
	for _, device := range claimed {
		uuids = append(uuids, device.uuid)
	}
	d := g.injected()
	d.GPUs = uuids
	d.ByName = true
	return d
}

// byName reports whether the runtime has served the container from the CDI names of the built-in device plugin or DRA driver.
func (g *grant) byName() bool {
	byDevicePlugin := slices.ContainsFunc(g.own, func(a kubelet.Allocation) bool { return a.Builtin })
	return g.r.hasOurHook() && (byDevicePlugin || len(g.claimedDevices()) > 0)
}

// IsSandboxed reports a container that has our CDI spec's edits under a handler that may not be able to use them.
// NVIDIA's handlers end in runc, and can.
func IsSandboxed(r Request, settings Settings) bool {
	endsInRunc := settings.serves(&r) || strings.HasPrefix(r.Pod.GetRuntimeHandler(), "nvidia")
	return r.hasOurHook() && !endsInRunc
}

func (g *grant) becauseOf(allocation kubelet.Allocation) {
	g.because(ReasonAllocation, "the kubelet allocated %s to this container", allocation.Resource)
}

// addHeld gives a container what the kubelet gave it, and what it is annotated for.
func (g *grant) addHeld() *refusal {
	if refused := g.requireDriver(); refused != nil {
		return refused
	}
	for _, allocation := range g.own {
		g.becauseOf(allocation)
		devices, refused := g.inv.resolveAllocation(allocation)
		if refused != nil {
			return refused
		}
		g.devices = appendNew(g.devices, devices...)
		if refused := g.addExtras(allocation.Rest.Env, allocation.Channels); refused != nil {
			return refused
		}
	}
	hasClaimedDevice := len(g.claimedDevices()) > 0
	if hasClaimedDevice || (g.r.hasGPUNodes() && len(g.own) == 0) {
		if refused := g.addGivenNodes(); refused != nil {
			return refused
		}
	}
	if g.r.annotated.empty() {
		return nil
	}
	return g.addAnnotated(g.r.annotated)
}

// addGivenNodes is for a container that has GPUs' device nodes from elsewhere, and no driver.
func (g *grant) addGivenNodes() *refusal {
	usable := g.inv.reachedThrough(g.r.givenNodes())
	isManager := g.seesFailedGPUs() && g.managesGPUs(usable)
	if refused := g.inv.checkNodes(g.r.gpuNodes); refused != nil && !isManager {
		return refused
	}
	if len(g.held.Claims) > 0 {
		g.becauseOfClaims()
	} else {
		g.because(ReasonClaim, "a CDI spec or a device plugin brought the GPU's device nodes")
	}
	g.devices = appendNew(g.devices, usable...)
	return nil
}
