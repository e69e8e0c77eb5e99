package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/internal/names"
)

// driverOf holds the DeviceClasses of our chart and of NVIDIA's whose devices go to containers, each with its driver.
var driverOf = map[string]string{
	"gpu.nri-gpu.io": names.OurDRADriver,
	"mig.nri-gpu.io": names.OurDRADriver,
	"gpu.nvidia.com": names.NVIDIAsDRADriver,
	"mig.nvidia.com": names.NVIDIAsDRADriver,
}

// isClassResource reports a limit that names one of those classes itself, which no device plugin can serve.
func isClassResource(resource string) bool {
	class, found := strings.CutPrefix(resource, resourcev1.ResourceDeviceClassPrefix)
	return found && driverOf[class] != ""
}

// draOffer is what DRA has for a limit such as nvidia.com/gpu. No node's allocatable resources show it.
// The scheduler turns such a limit into a claim, on each node where no device plugin offers the resource.
type draOffer struct {
	// classOf holds the DeviceClass that serves each GPU resource.
	classOf map[string]string
	// nodes holds those on which either driver has published a device, each with that driver.
	nodes map[string]string
	// err is why the rest is not known.
	err error
}

func (c *cluster) readDRAOffer(ctx context.Context) draOffer {
	classes, err := c.resource.DeviceClasses().List(ctx, metav1.ListOptions{})
	// Kubernetes has this API from 1.34.
	if apierrors.IsNotFound(err) {
		return draOffer{}
	}
	if err != nil {
		return draOffer{err: apiError("list", "deviceclasses", "", err)}
	}
	offer := draOffer{classOf: classesByResource(classes.Items), nodes: map[string]string{}}
	if len(offer.classOf) == 0 {
		return offer
	}
	for _, driver := range []string{names.OurDRADriver, names.NVIDIAsDRADriver} {
		ofDriver := metav1.ListOptions{FieldSelector: resourcev1.ResourceSliceSelectorDriver + "=" + driver}
		published, err := c.resource.ResourceSlices().List(ctx, ofDriver)
		if err != nil {
			return draOffer{err: apiError("list", "resourceslices", "", err)}
		}
		for _, slice := range published.Items {
			if slice.Spec.NodeName != nil && len(slice.Spec.Devices) > 0 {
				offer.nodes[*slice.Spec.NodeName] = slice.Spec.Driver
			}
		}
	}
	return offer
}

// classesByResource need not know the feature gate: while that is off, the API server drops a class's resource name.
func classesByResource(classes []resourcev1.DeviceClass) map[string]string {
	// Of two classes with one resource name, the scheduler takes the newer.
	slices.SortStableFunc(classes, func(a, b resourcev1.DeviceClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	classOf := map[string]string{}
	for _, class := range classes {
		if driverOf[class.Name] != "" {
			classOf[resourcev1.ResourceDeviceClassPrefix+class.Name] = class.Name
		}
		if resource := class.Spec.ExtendedResourceName; resource != nil && names.IsGPUResource(*resource) {
			classOf[*resource] = class.Name
		}
	}
	return classOf
}

// servedOn returns the resources that a DRA driver serves on a node, in place of a device plugin.
func (d draOffer) servedOn(n *node) []string {
	if n.object == nil || d.nodes[n.name] == "" {
		return nil
	}
	byDevicePlugin := gpuResources(n.object.Status.Allocatable)
	var served []string
	for _, resource := range slices.Sorted(maps.Keys(d.classOf)) {
		// A class of the operator's own may select the devices of either driver.
		driver := cmp.Or(driverOf[d.classOf[resource]], d.nodes[n.name])
		if driver == d.nodes[n.name] && !isClassResource(resource) && byDevicePlugin[resource] == 0 {
			served = append(served, resource)
		}
	}
	return served
}

// mayServe reports whether DRA is the answer to a limit that no device plugin can meet. It takes their largest offer.
// A class whose driver has published nothing is the answer only if no device plugin has the resource at all.
func (d draOffer) mayServe(resource string, byDevicePlugin int64) bool {
	return d.classOf[resource] != "" && (len(d.nodes) > 0 || byDevicePlugin == 0)
}

// adviseOn is for a resource that has a class. It gives no amounts, since only the scheduler knows which devices a class selects.
func (d draOffer) adviseOn(resource string) string {
	served := fmt.Sprintf("The DeviceClass %s serves %s through DRA", d.classOf[resource], resource)
	if len(d.nodes) == 0 {
		return served + ", but its driver has published no GPU. Check the driver's pods, and `kubectl get resourceslices`."
	}
	return served + ", on each node where no device plugin offers it. `kubectl get resourceclaims -A` lists what is taken."
}

// claimFor returns the claim that the scheduler has made for a container's limit, or "".
func claimFor(pod *corev1.Pod, container, resource string) string {
	status := pod.Status.ExtendedResourceClaimStatus
	if status == nil {
		return ""
	}
	for _, request := range status.RequestMappings {
		if request.ContainerName == container && request.ResourceName == resource {
			return status.ResourceClaimName
		}
	}
	return ""
}
