// Package cri lists and stops containers through containerd's CRI socket.
//
// NRI could list them too, but each NRI registration waits for every running
// StopContainer, with its grace period, and holds up all other containers
// meanwhile. During a RemovePodSandbox it can deadlock containerd. So only the
// plugin itself registers. NRI's own eviction does nothing.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/nri/pkg/api"
	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
)

const callWithin = 20 * time.Second

// Runtime is containerd, by the host path of its socket.
type Runtime struct {
	Host   hostfs.Root
	Socket string
}

// At returns the runtime that the settings name.
func At(c *config.Config) Runtime { return Runtime{hostfs.Root(c.HostRoot), c.CRISocket} }

// DefaultSocket stands for the places of k3s and RKE2, k0s and MicroK8s too.
const DefaultSocket = "/run/containerd/containerd.sock"

// find prefers a distribution's own containerd, beside which the host may have Docker's.
func (r Runtime) find() string {
	if r.Socket != DefaultSocket {
		return r.Socket
	}
	for _, socket := range []string{"/run/k3s/containerd/containerd.sock", "/run/k0s/containerd.sock", "/var/snap/microk8s/common/run/containerd.sock"} {
		if local, err := r.Host.Local(socket); err == nil && kubelet.Listens(local) {
			return socket
		}
	}
	return DefaultSocket
}

// call gives each request of do a deadline of its own.
func (r Runtime) call(do func(runtimeapi.RuntimeServiceClient) error) error {
	r.Socket = r.find()
	socket, err := r.Host.Local(r.Socket)
	if err != nil {
		return err
	}
	limit := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, callWithin)
		defer cancel()
		return invoke(ctx, method, request, reply, conn, opts...)
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)), grpc.WithUnaryInterceptor(limit))
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := do(runtimeapi.NewRuntimeServiceClient(conn)); err != nil {
		return fmt.Errorf("ask containerd at %s: %w", r.Socket, err)
	}
	return nil
}

// IsAbsent reports whether an error means that containerd is not running.
func IsAbsent(err error) bool { return status.Code(err) == codes.Unavailable }

// Kill ends a container. It gives no grace period: a container that left with status 0
// would count as done, and an init container or a Job's would not be run again.
func (r Runtime) Kill(ctx context.Context, id string) error {
	return r.call(func(client runtimeapi.RuntimeServiceClient) error {
		_, err := client.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id})
		return err
	})
}

// Container is a container as NRI would show it, with only the variables that start with NVIDIA_.
type Container struct {
	Pod *api.PodSandbox
	// Ctr has only its ID, name, state and time of creation, unless the container is Described.
	Ctr       *api.Container
	Described bool
	// Size is about how many bytes of it containerd sends to an NRI plugin that connects.
	Size int
}

// String names the container. A pod's text is quoted.
func (c Container) String() string {
	return strconv.Quote(c.Pod.GetNamespace() + "/" + c.Pod.GetName() + "/" + c.Ctr.GetName())
}

// Live reports whether the container is running or has yet to start.
func (c Container) Live() bool { return c.Ctr.GetState() != api.ContainerState_CONTAINER_STOPPED }

// Running reports whether the container has started and has not ended.
func (c Container) Running() bool { return c.Ctr.GetState() == api.ContainerState_CONTAINER_RUNNING }

// Listing is containerd's state at one moment.
type Listing struct {
	PodUIDs []string
	// LivePods holds the pods whose sandbox runs. The kubelet stops that when a pod has ended.
	LivePods []*api.PodSandbox
	// Containers has the newest first.
	Containers []Container
}

// MountSources returns the host path of every mount of the live containers.
func (r Runtime) MountSources(ctx context.Context) ([]string, error) {
	listing, err := r.List(ctx, Container.Live)
	var sources []string
	for _, c := range listing.Containers {
		for _, mount := range c.Ctr.GetMounts() {
			sources = append(sources, mount.GetSource())
		}
	}
	return sources, err
}

// List returns all pods and containers. Describing one takes a request of its own, so only the wanted ones are.
func (r Runtime) List(ctx context.Context, wanted func(Container) bool) (*Listing, error) {
	listing := &Listing{}
	return listing, r.call(func(client runtimeapi.RuntimeServiceClient) error {
		ctrs, err := client.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
		if err != nil {
			return err
		}
		sandboxes, err := client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
		if err != nil {
			return err
		}
		pods := map[string]*api.PodSandbox{}
		for _, s := range sandboxes.GetItems() {
			listing.PodUIDs = append(listing.PodUIDs, s.GetMetadata().GetUid())
			pods[s.GetId()] = &api.PodSandbox{
				Uid: s.GetMetadata().GetUid(), Namespace: s.GetMetadata().GetNamespace(), Name: s.GetMetadata().GetName(),
				Labels: s.GetLabels(), Annotations: s.GetAnnotations(), RuntimeHandler: s.GetRuntimeHandler(),
			}
			if s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
				listing.LivePods = append(listing.LivePods, pods[s.GetId()])
			}
		}
		slices.SortFunc(ctrs.GetContainers(), func(a, b *runtimeapi.Container) int { return cmp.Compare(b.GetCreatedAt(), a.GetCreatedAt()) })
		for _, listed := range ctrs.GetContainers() {
			c := Container{Pod: pods[listed.GetPodSandboxId()], Ctr: &api.Container{
				Id: listed.GetId(), PodSandboxId: listed.GetPodSandboxId(), Name: listed.GetMetadata().GetName(),
				State: states[listed.GetState()], CreatedAt: listed.GetCreatedAt(),
			}}
			if wanted(c) {
				if err = describe(ctx, client, &c); status.Code(err) == codes.NotFound {
					continue
				} else if err != nil {
					return err
				}
				if followsLostSandbox(listed, ctrs.GetContainers()) {
					c.Ctr.Annotations[cameBackKey] = listed.GetId()
				}
			}
			listing.Containers = append(listing.Containers, c)
		}
		return nil
	})
}

// cameBackKey is an annotation that List adds to its own copy of a container. Its value is the ID, which a pod's author cannot know.
const cameBackKey = "nri-gpu.io/came-back"

// CameBack reports whether the kubelet created this container in place of one whose sandbox was lost.
func CameBack(ctr *api.Container) bool {
	return ctr.GetId() != "" && ctr.GetAnnotations()[cameBackKey] == ctr.GetId()
}

// followsLostSandbox looks at the container before this one, which the kubelet keeps. all has the newest first.
func followsLostSandbox(ctr *runtimeapi.Container, all []*runtimeapi.Container) bool {
	const podUID = "io.kubernetes.pod.uid"
	for _, other := range all {
		isNamesake := other.GetMetadata().GetName() == ctr.GetMetadata().GetName() && other.GetLabels()[podUID] == ctr.GetLabels()[podUID]
		if isNamesake && other.GetCreatedAt() < ctr.GetCreatedAt() {
			return ctr.GetLabels()[podUID] != "" && other.GetPodSandboxId() != ctr.GetPodSandboxId()
		}
	}
	return false
}

var states = map[runtimeapi.ContainerState]api.ContainerState{
	runtimeapi.ContainerState_CONTAINER_CREATED: api.ContainerState_CONTAINER_CREATED,
	runtimeapi.ContainerState_CONTAINER_RUNNING: api.ContainerState_CONTAINER_RUNNING,
	runtimeapi.ContainerState_CONTAINER_EXITED:  api.ContainerState_CONTAINER_STOPPED,
}

func describe(ctx context.Context, client runtimeapi.RuntimeServiceClient, c *Container) error {
	reply, err := client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.Ctr.GetId(), Verbose: true})
	if err != nil {
		return err
	}
	var info struct {
		Pid    uint32
		Config struct {
			CDIDevices []*api.CDIDevice `json:"CDI_devices"`
		}
		RuntimeSpec oci.Spec
	}
	spec := &info.RuntimeSpec
	if err := json.Unmarshal([]byte(reply.GetInfo()["info"]), &info); err != nil || spec.Process == nil || spec.Linux == nil {
		return errors.Join(fmt.Errorf("its answer has no spec for the container %s", c.Ctr.GetId()), err)
	}
	ctr := c.Ctr
	ctr.Pid, ctr.State, ctr.CDIDevices = info.Pid, states[reply.GetStatus().GetState()], info.Config.CDIDevices
	ctr.Env, ctr.Mounts, ctr.Hooks = spec.Process.Env, api.FromOCIMounts(spec.Mounts), api.FromOCIHooks(spec.Hooks)
	ctr.Linux = &api.LinuxContainer{Devices: api.FromOCILinuxDevices(spec.Linux.Devices), Resources: api.FromOCILinuxResources(spec.Linux.Resources, nil)}
	ctr.Annotations = map[string]string{}
	maps.Copy(ctr.GetAnnotations(), spec.Annotations)
	maps.Copy(ctr.GetAnnotations(), reply.GetStatus().GetAnnotations())
	c.Described, c.Size = true, proto.Size(ctr)
	ctr.Env = slices.Clone(slices.DeleteFunc(ctr.GetEnv(), func(variable string) bool { return !strings.HasPrefix(variable, "NVIDIA_") }))
	return nil
}
