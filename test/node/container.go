package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// PodSpec describes a pod. Its namespace is "default" if it names none.
type PodSpec struct {
	Namespace, Name, Handler  string
	Annotations, Labels       map[string]string
	Privileged, UserNamespace bool
}

// Pod is a running sandbox.
type Pod struct {
	ID, UID, Name string

	node   *Node
	config *runtimeapi.PodSandboxConfig
}

// RunPod starts a sandbox.
func (n *Node) RunPod(spec PodSpec) *Pod {
	p := &Pod{node: n, UID: fmt.Sprint("uid-", n.next())}
	if n.Crun != "" {
		spec.Handler = cmp.Or(spec.Handler, "crun")
	}
	p.Name = cmp.Or(spec.Name, "pod-"+p.UID)
	namespaces := &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE, Pid: runtimeapi.NamespaceMode_CONTAINER}
	if spec.UserNamespace {
		ids := []*runtimeapi.IDMapping{{HostId: 1 << 20, Length: 1 << 16}}
		namespaces.Network, namespaces.UsernsOptions = runtimeapi.NamespaceMode_POD, &runtimeapi.UserNamespace{Uids: ids, Gids: ids}
	}
	p.config = &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: p.Name, Uid: p.UID, Namespace: cmp.Or(spec.Namespace, "default")},
		LogDirectory: "/var/log/pods", Annotations: spec.Annotations, Labels: spec.Labels,
		Linux: &runtimeapi.LinuxPodSandboxConfig{SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
			NamespaceOptions: namespaces, Privileged: spec.Privileged,
			Seccomp: &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined},
		}},
	}
	p.ID = tools.Must(n.CRI.RunPodSandbox(context.Background(), &runtimeapi.RunPodSandboxRequest{Config: p.config, RuntimeHandler: spec.Handler})).GetPodSandboxId()
	return p
}

// Remove ends the pod and its containers.
func (p *Pod) Remove() {
	tools.Must(p.node.CRI.RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.ID}))
}

// ContainerSpec describes a container.
type ContainerSpec struct {
	Name, Image string
	// Ask holds the witness's questions:
	//
	//	open:PATH, mknod:MAJOR:MINOR  ENXIO for a granted device, EPERM for a forbidden one, or ENOENT
	//	load:LIBRARY                  the file that the loader takes, or "not loaded"
	//	run:COMMAND ARGS              its output, then "exit N" if it fails
	//	real:PATH, read:PATH, env:NAME
	//	all                           a line for each variable, and for each path outside /proc and /sys
	//	clearenv, stay                empty the environment; keep running
	Ask, Env, CDIDevices []string
	Annotations          map[string]string
	Mounts               []*runtimeapi.Mount
	// Devices holds the paths of host devices, as a device plugin would pass them.
	Devices []string
	// Restricted is the Pod Security profile of that name, with a read-only root.
	Restricted bool
}

// Container is a created container.
type Container struct {
	ID string

	node *Node
	log  string
}

// Create creates a container, which is when NRI is asked.
func (p *Pod) Create(spec ContainerSpec) (*Container, error) {
	serial := p.node.next()
	security := &runtimeapi.LinuxContainerSecurityContext{
		NamespaceOptions: p.config.GetLinux().GetSecurityContext().GetNamespaceOptions(), Privileged: p.config.GetLinux().GetSecurityContext().GetPrivileged(),
	}
	if spec.Restricted {
		security.RunAsUser, security.ReadonlyRootfs, security.NoNewPrivs = &runtimeapi.Int64Value{Value: 1000}, true, true
		security.Capabilities = &runtimeapi.Capability{DropCapabilities: []string{"ALL"}}
	}
	config := &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: cmp.Or(spec.Name, fmt.Sprint("ctr-", serial)), Attempt: uint32(serial)},
		Image:    &runtimeapi.ImageSpec{Image: ImageName(cmp.Or(spec.Image, DefaultImage))},
		Args:     spec.Ask, Annotations: spec.Annotations, Mounts: spec.Mounts, LogPath: fmt.Sprint(serial, ".log"),
		Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: security},
	}
	if p.node.Crun != "" && security.GetNamespaceOptions().GetUsernsOptions() != nil {
		config.Mounts = append(plainPodMounts(), config.GetMounts()...)
	}
	for _, variable := range spec.Env {
		name, value, _ := strings.Cut(variable, "=")
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: name, Value: []byte(value)})
	}
	for _, name := range spec.CDIDevices {
		config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: name})
	}
	for _, device := range spec.Devices {
		config.Devices = append(config.Devices, &runtimeapi.Device{HostPath: device, ContainerPath: device, Permissions: "rw"})
	}
	created, err := p.node.CRI.CreateContainer(context.Background(), &runtimeapi.CreateContainerRequest{PodSandboxId: p.ID, Config: config, SandboxConfig: p.config})
	if err != nil {
		return nil, err
	}
	return &Container{created.GetContainerId(), p.node, "/var/log/pods/" + config.GetLogPath()}, nil
}

// Start starts the container.
func (c *Container) Start() error {
	_, err := c.node.CRI.StartContainer(context.Background(), &runtimeapi.StartContainerRequest{ContainerId: c.ID})
	return err
}

// Start creates and starts a container.
func (p *Pod) Start(spec ContainerSpec) (*Container, error) {
	c, err := p.Create(spec)
	if err != nil {
		return nil, err
	}
	return c, c.Start()
}

// Run starts a container, and returns the witness's answers.
func (p *Pod) Run(spec ContainerSpec) (Answers, error) {
	c, err := p.Start(spec)
	if err != nil {
		return nil, err
	}
	return c.Answers()
}

// Answers holds the witness's answers by question.
type Answers map[string]string

var criLogPrefix = regexp.MustCompile(`(?m)^\S+ std(out|err) F ?`)

// Answers waits for the witness.
func (c *Container) Answers() (answers Answers, err error) {
	err = Await(30*time.Second, func() error {
		answers, err = ParseAnswers(criLogPrefix.ReplaceAllString(c.node.Host.Read(c.log), ""))
		return err
	})
	return answers, err
}

// ParseAnswers reads the witness's output.
func ParseAnswers(output string) (Answers, error) {
	if !strings.Contains(output, "@@ end") {
		return nil, errors.New("the witness has not finished: " + output)
	}
	answers := Answers{}
	for _, part := range strings.Split("\n"+output, "\n@@ ")[1:] {
		question, answer, _ := strings.Cut(part, "\n")
		answers[question] = strings.TrimSpace(answer)
	}
	return answers, nil
}

// ListGPUs is the question whose answer GPUs reads.
const ListGPUs = "run:nvidia-smi -L"

var uuidInList = regexp.MustCompile(`UUID: ([^)]+)\)`)

// GPUs returns the UUIDs that nvidia-smi listed, sorted.
func (a Answers) GPUs() []string {
	var uuids []string
	for _, match := range uuidInList.FindAllStringSubmatch(a[ListGPUs], -1) {
		uuids = append(uuids, match[1])
	}
	slices.Sort(uuids)
	return uuids
}

// Exec asks a running container's witness more questions.
func (c *Container) Exec(ask ...string) Answers {
	reply := tools.Must(c.node.CRI.ExecSync(context.Background(), &runtimeapi.ExecSyncRequest{ContainerId: c.ID, Cmd: append([]string{"/witness"}, ask...)}))
	return tools.Must(ParseAnswers(string(reply.GetStdout())))
}

// Status is what containerd knows of a container.
type Status struct {
	Running bool
	// Pid is the ID of its process on the node.
	Pid         int
	RuntimeSpec oci.Spec
}

// Status asks containerd.
func (c *Container) Status() Status {
	reply := tools.Must(c.node.CRI.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: c.ID, Verbose: true}))
	status := Status{Running: reply.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING}
	tools.Check(json.Unmarshal([]byte(reply.GetInfo()["info"]), &status))
	return status
}

// Remove ends and removes the container.
func (c *Container) Remove() {
	tools.Check(Await(30*time.Second, func() error {
		_, err := c.node.CRI.RemoveContainer(context.Background(), &runtimeapi.RemoveContainerRequest{ContainerId: c.ID})
		return err
	}))
	c.node.Host.Remove(c.log)
}
