package kubelet

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// askResources calls the kubelet's pod-resources API.
func askResources(ctx context.Context, host hostfs.Root, dir string, ask func(context.Context, podresources.PodResourcesListerClient) error) error {
	socket, err := host.Local(path.Join(dir, "pod-resources/kubelet.sock"))
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxRecordSize)))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return ask(ctx, podresources.NewPodResourcesListerClient(conn))
}

// Offered returns the IDs of the healthy GPUs and MIG devices that the kubelet has from device plugins, by resource.
func Offered(ctx context.Context, host hostfs.Root, dir string) (map[string][]string, error) {
	offered := map[string][]string{}
	err := askResources(ctx, host, dir, func(ctx context.Context, client podresources.PodResourcesListerClient) error {
		reply, err := client.GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
		for _, devices := range reply.GetDevices() {
			if name := devices.GetResourceName(); areGPUs(devices) {
				offered[name] = append(offered[name], devices.GetDeviceIds()...)
			}
		}
		return err
	})
	return offered, err
}

// Admitted is what the kubelet keeps for a pod that has not ended.
type Admitted struct {
	Namespace, Name string
	Allocations     []Allocation
	Claims          []Claim
}

// ListAdmitted knows also a pod that has no sandbox, of which the records have only the UID.
// It has the kubelet's own device IDs, and no init containers, so the records are better for all other pods.
func (r *Records) ListAdmitted(ctx context.Context) ([]Admitted, error) {
	listed, err := r.listPods(ctx)
	var pods []Admitted
	for _, resources := range listed {
		pod := Admitted{Namespace: resources.GetNamespace(), Name: resources.GetName()}
		for _, ctr := range resources.GetContainers() {
			pod.add(ctr)
		}
		pods = append(pods, pod)
	}
	return pods, err
}

func (r *Records) listPods(ctx context.Context) ([]*podresources.PodResources, error) {
	var pods []*podresources.PodResources
	err := askResources(ctx, r.host, r.dir, func(ctx context.Context, client podresources.PodResourcesListerClient) error {
		reply, err := client.List(ctx, &podresources.ListPodResourcesRequest{})
		pods = reply.GetPodResources()
		return err
	})
	return pods, err
}

func (pod *Admitted) add(ctr *podresources.ContainerResources) {
	for _, devices := range ctr.GetDevices() {
		for _, id := range devices.GetDeviceIds() {
			if areGPUs(devices) {
				pod.Allocations = append(pod.Allocations, Allocation{Container: ctr.GetName(), Devices: []string{withoutReplica(id)}})
			}
		}
	}
	for _, dynamic := range ctr.GetDynamicResources() {
		claim := Claim{Name: dynamic.GetClaimName()}
		for _, resource := range dynamic.GetClaimResources() {
			if resource.GetDriverName() == names.OurDRADriver {
				claim.Devices = append(claim.Devices, resource.GetDeviceName())
			}
			for _, device := range resource.GetCdiDevices() {
				claim.CDIDevices = append(claim.CDIDevices, device.GetName())
			}
		}
		pod.Claims = append(pod.Claims, claim)
	}
}

// HasOtherPods reports whether a pod other than these is in the records, and still has its folder.
func (r *Records) HasOtherPods(uids []string) bool {
	devices, _ := r.devices.load()
	claims, _ := r.claims.load()
	recorded := slices.Collect(maps.Keys(devices))
	recorded = slices.AppendSeq(recorded, maps.Keys(claims))
	return slices.ContainsFunc(recorded, func(uid string) bool {
		return !slices.Contains(uids, uid) && r.HasFolder(uid)
	})
}

// HasFolder reports whether a pod has its folder, as it does from its admission until it is deleted.
func (r *Records) HasFolder(podUID string) bool {
	return r.host.Exists(path.Join(r.dir, "pods", podUID))
}
