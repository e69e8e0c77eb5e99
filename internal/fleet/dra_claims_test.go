package fleet

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nri-gpu/nri-gpu/internal/names"
)

func selectors(expressions ...string) (all []resourcev1.DeviceSelector) {
	for _, expression := range expressions {
		all = append(all, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return all
}

// claimsCluster has one node with a free L4, a T4 that another claim has, and a failed A10.
func claimsCluster() *fake.Clientset {
	gpu := func(name, memory string, taints ...resourcev1.DeviceTaint) resourcev1.Device {
		return resourcev1.Device{
			Name:       strings.ToLower(name),
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"type": {StringValue: new("gpu")}, "productName": {StringValue: &name}},
			Capacity:   map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse(memory)}},
			Taints:     taints,
		}
	}
	class := func(kind string) *resourcev1.DeviceClass {
		return &resourcev1.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: kind + ".nri-gpu.io"},
			Spec:       resourcev1.DeviceClassSpec{Selectors: selectors("device.attributes['gpu.nri-gpu.io'].type == '" + kind + "'")},
		}
	}
	failed := resourcev1.DeviceTaint{Key: "gpu.nri-gpu.io/unhealthy", Effect: resourcev1.DeviceTaintEffectNoSchedule}
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: resourcev1.ResourceSliceSpec{
		Driver:  names.OurDRADriver,
		Pool:    resourcev1.ResourcePool{Name: "a"},
		Devices: []resourcev1.Device{gpu("L4", "24Gi"), gpu("T4", "16Gi"), gpu("A10", "24Gi", failed)},
	}}
	other := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "web", Name: "other"}}
	other.Status.Allocation = &resourcev1.AllocationResult{}
	other.Status.Allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{{Driver: names.OurDRADriver, Pool: "a", Device: "t4"}}
	return fake.NewSimpleClientset(class("gpu"), class("mig"), slice, other)
}

func TestAdviceOnAClaim(t *testing.T) {
	const (
		class = "gpu.nri-gpu.io"
		large = "device.capacity['gpu.nri-gpu.io'].memory.compareTo(quantity('40Gi')) >= 0"
	)
	model := func(comparison string) string { return "device.attributes['gpu.nri-gpu.io'].productName " + comparison }
	for name, c := range map[string]struct {
		request   resourcev1.ExactDeviceRequest
		forbidden string
		want      string
	}{
		"the second selector leaves none": {
			request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 1, Selectors: selectors(model("!= 'A10'"), large)},
			want:    "Claim mine, request gpu: the selector `" + large + "` matches none of the 2 devices left. For memory they have 16Gi, 24Gi.",
		},
		"NVIDIA's domain": {
			request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 1, Selectors: selectors("device.attributes['gpu.nvidia.com'].productName == 'L4'")},
			want:    "fails: no such key: productName, for the device l4 of a. In the selector, write gpu.nri-gpu.io in place of gpu.nvidia.com.",
		},
		"an attribute that no device has": {
			request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 1, Selectors: selectors("device.attributes['gpu.nri-gpu.io'].model == 'L4'")},
			want:    "The device l4 has the attributes [productName type], and the capacities [memory].",
		},
		"NVIDIA's class":     {request: resourcev1.ExactDeviceRequest{DeviceClassName: "gpu.nvidia.com", Count: 1}, want: "Write gpu.nri-gpu.io in its place"},
		"no such class":      {request: resourcev1.ExactDeviceRequest{DeviceClassName: "gpu", Count: 1}, want: "there is no DeviceClass gpu."},
		"a class of nothing": {request: resourcev1.ExactDeviceRequest{DeviceClassName: "mig.nri-gpu.io", Count: 1}, want: "no node publishes a device of the class mig.nri-gpu.io."},
		"too few are free": {
			request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 2},
			want:    "match 3 devices; 1 tainted, as a failed GPU is; 1 taken by other claims. It needs 2 on one node, and the most that one has free is 1.",
		},
		"admin access": {request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 2, AdminAccess: new(true)}, want: "A node has enough free"},
		"a user who may not see slices": {
			request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 1}, forbidden: "resourceslices",
			want: "not known: you lack the permission to list resourceslices",
		},
		"a user who may not see others' claims": {
			request: resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: 1, Selectors: selectors(model("== 'T4'"))}, forbidden: "resourceclaims",
			want: "match 1 device. How many are taken is not known",
		},
	} {
		t.Run(name, func(t *testing.T) {
			client := claimsCluster()
			claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "mine"}}
			claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "gpu", Exactly: &c.request}}
			require.NoError(t, client.Tracker().Add(claim))
			client.PrependReactor("list", c.forbidden, func(action clienttesting.Action) (bool, runtime.Object, error) {
				return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no"))
			})
			pod := workload("", 0)
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("mine")}}
			advice := (&cluster{resource: client.ResourceV1()}).adviseOnClaims(t.Context(), &pod)
			require.Len(t, advice, 1)
			require.Contains(t, advice[0], c.want)
		})
	}
}

func TestAdviceOnAClaimThatDoesNotExist(t *testing.T) {
	pod := workload("", 0)
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "a", ResourceClaimName: new("typo")}, {Name: "b", ResourceClaimTemplateName: new("typo")}}
	advice := (&cluster{resource: claimsCluster().ResourceV1()}).adviseOnClaims(t.Context(), &pod)
	require.Len(t, advice, 2)
	require.Equal(t, "The namespace ml has no ResourceClaim typo.", advice[0])
	require.Contains(t, advice[1], "Its claim b has not been made from its template")
}
