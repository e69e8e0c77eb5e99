package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// publishedDevice is one device of a ResourceSlice.
type publishedDevice struct {
	resourcev1.Device
	driver, pool string
	taken        bool
}

// deviceRequest is one request of a claim, or one of its alternatives.
type deviceRequest struct {
	name, class string
	selectors   []resourcev1.DeviceSelector
	tolerations []resourcev1.DeviceToleration
	// count is 0 for a request for all devices.
	count       int64
	adminAccess bool
}

// catalog is what the scheduler allocates from.
type catalog struct {
	classes []resourcev1.DeviceClass
	devices []publishedDevice
	// takenErr is why it is not known which devices are taken.
	takenErr error
}

// adviseOnClaims says why each claim of a pod with no node has no devices.
func (c *cluster) adviseOnClaims(ctx context.Context, pod *corev1.Pod) []string {
	var advice []string
	var unallocated []*resourcev1.ResourceClaim
	for _, entry := range pod.Spec.ResourceClaims {
		claim, problem := c.claimOf(ctx, pod, entry)
		switch {
		case problem != "":
			advice = append(advice, problem)
		case claim != nil && claim.Status.Allocation == nil:
			unallocated = append(unallocated, claim)
		}
	}
	if len(unallocated) == 0 {
		return advice
	}
	all, err := c.readCatalog(ctx)
	if err != nil {
		return append(advice, fmt.Sprintf("Which devices match its claims is not known: %v.", err))
	}
	for _, claim := range unallocated {
		for _, request := range requestsOf(claim) {
			advice = append(advice, fmt.Sprintf("Claim %s, request %s: %s", claim.Name, request.name, all.judge(ctx, request)))
		}
	}
	return advice
}

// claimOf returns neither a claim nor a problem for an entry that needs no claim.
func (c *cluster) claimOf(ctx context.Context, pod *corev1.Pod, entry corev1.PodResourceClaim) (_ *resourcev1.ResourceClaim, problem string) {
	name, _, err := resourceclaim.Name(pod, &entry)
	if err != nil {
		return nil, fmt.Sprintf("Its claim %s has not been made from its template. `kubectl get resourceclaimtemplates` must list that in the pod's namespace.", entry.Name)
	}
	if name == nil {
		return nil, ""
	}
	claim, err := c.resource.ResourceClaims(pod.Namespace).Get(ctx, *name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Sprintf("The namespace %s has no ResourceClaim %s.", pod.Namespace, *name)
	case err != nil:
		return nil, fmt.Sprintf("What its claim %s asks for is not known: %v.", *name, apiError("get", "resourceclaims", pod.Namespace, err))
	}
	return claim, ""
}

func requestsOf(claim *resourcev1.ResourceClaim) (requests []deviceRequest) {
	for _, request := range claim.Spec.Devices.Requests {
		if r := request.Exactly; r != nil {
			requests = append(requests, deviceRequest{
				name: request.Name, class: r.DeviceClassName, selectors: r.Selectors, tolerations: r.Tolerations, count: r.Count,
				adminAccess: r.AdminAccess != nil && *r.AdminAccess,
			})
		}
		for _, r := range request.FirstAvailable {
			requests = append(requests, deviceRequest{
				name: request.Name + "/" + r.Name, class: r.DeviceClassName, selectors: r.Selectors, tolerations: r.Tolerations, count: r.Count,
			})
		}
	}
	return requests
}

func (c *cluster) readCatalog(ctx context.Context) (catalog, error) {
	classes, err := c.resource.DeviceClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return catalog{}, apiError("list", "deviceclasses", "", err)
	}
	published, err := c.resource.ResourceSlices().List(ctx, metav1.ListOptions{})
	if err != nil {
		return catalog{}, apiError("list", "resourceslices", "", err)
	}
	taken, takenErr := c.takenDevices(ctx)
	all := catalog{classes: classes.Items, takenErr: takenErr}
	for _, slice := range published.Items {
		for _, device := range slice.Spec.Devices {
			id := deviceID{driver: slice.Spec.Driver, pool: slice.Spec.Pool.Name, name: device.Name}
			all.devices = append(all.devices, publishedDevice{Device: device, driver: id.driver, pool: id.pool, taken: taken[id]})
		}
	}
	return all, nil
}

type deviceID struct{ driver, pool, name string }

func (c *cluster) takenDevices(ctx context.Context) (map[deviceID]bool, error) {
	claims, err := c.resource.ResourceClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, apiError("list", "resourceclaims", "", err)
	}
	taken := map[deviceID]bool{}
	for _, claim := range claims.Items {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			leavesItToOthers := result.ShareID != nil || (result.AdminAccess != nil && *result.AdminAccess)
			if !leavesItToOthers {
				taken[deviceID{driver: result.Driver, pool: result.Pool, name: result.Device}] = true
			}
		}
	}
	return taken, nil
}

// judge narrows the devices down as the scheduler does, and names the step that leaves none.
func (all catalog) judge(ctx context.Context, request deviceRequest) string {
	i := slices.IndexFunc(all.classes, func(class resourcev1.DeviceClass) bool { return class.Name == request.class })
	ours := strings.Replace(request.class, "nvidia.com", "nri-gpu.io", 1)
	if i < 0 && slices.ContainsFunc(all.classes, func(class resourcev1.DeviceClass) bool { return class.Name == ours }) {
		return fmt.Sprintf("there is no DeviceClass %s. Write %s in its place, in the class and in each selector.", request.class, ours)
	}
	if i < 0 {
		return fmt.Sprintf("there is no DeviceClass %s. `kubectl get deviceclasses` lists them; nri-gpu's come with the Helm value dra.enabled.", request.class)
	}
	devices := all.devices
	for _, selector := range all.classes[i].Spec.Selectors {
		var err error
		devices, err = selectDevices(ctx, selector, devices)
		if err != nil {
			return fmt.Sprintf("the selector %s of the class %s fails: %v.", quoteSelector(selector), request.class, err)
		}
	}
	if len(devices) == 0 {
		return fmt.Sprintf("no node publishes a device of the class %s. `kubectl nri-gpu status -o wide` shows what each GPU is for, and `kubectl nri-gpu doctor` any fault.", request.class)
	}
	for _, selector := range request.selectors {
		selected, err := selectDevices(ctx, selector, devices)
		if err != nil {
			return fmt.Sprintf("the selector %s fails: %v.%s", quoteSelector(selector), err, adviseOnFailure(selector, devices[0]))
		}
		if len(selected) == 0 {
			return fmt.Sprintf("the selector %s matches none of the %s left.%s", quoteSelector(selector), countDevices(len(devices)), describeValues(selector, devices))
		}
		devices = selected
	}
	return all.judgeSupply(request, devices)
}

// judgeSupply is for the devices that match every selector.
func (all catalog) judgeSupply(request deviceRequest, devices []publishedDevice) string {
	var taken, tainted, mostFree int
	freeIn := map[string]int{}
	for _, device := range devices {
		switch {
		case !tolerates(request.tolerations, device.Taints):
			tainted++
		case device.taken && !request.adminAccess:
			taken++
		default:
			freeIn[device.pool]++
			mostFree = max(mostFree, freeIn[device.pool])
		}
	}
	facts := []string{"its selectors match " + countDevices(len(devices))}
	if tainted > 0 {
		facts = append(facts, fmt.Sprintf("%d tainted, as a failed GPU is", tainted))
	}
	if taken > 0 {
		facts = append(facts, fmt.Sprintf("%d taken by other claims", taken))
	}
	supply := strings.Join(facts, "; ")
	switch {
	case int64(mostFree) < max(request.count, 1):
		return fmt.Sprintf("%s. It needs %d on one node, and the most that one has free is %d.", supply, max(request.count, 1), mostFree)
	case all.takenErr != nil:
		return fmt.Sprintf("%s. How many are taken is not known: %v.", supply, all.takenErr)
	case request.count == 0:
		return supply + ". It needs a node on which all of them are free."
	}
	return supply + ". A node has enough free, so the cause is another request, a constraint, or the pod's own placement."
}

func tolerates(tolerations []resourcev1.DeviceToleration, taints []resourcev1.DeviceTaint) bool {
	for _, taint := range taints {
		isTolerated := slices.ContainsFunc(tolerations, func(t resourcev1.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) })
		if !isTolerated && taint.Effect != resourcev1.DeviceTaintEffectNone {
			return false
		}
	}
	return true
}

func countDevices(count int) string {
	if count == 1 {
		return "1 device"
	}
	return fmt.Sprintf("%d devices", count)
}
