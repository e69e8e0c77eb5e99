package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// Socket is the host path of containerd's socket.
const Socket = "/run/containerd/containerd.sock"

// "other" is a handler that is not ours, with runc under a name that stands for any program. The pod annotation lets a test try to forge the marker.
const containerdConfig = `version = 3
disabled_plugins = ["io.containerd.internal.v1.opt"]
[debug]
  level = "warn"
[plugins."io.containerd.nri.v1.nri"]
  disable = %t
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "localhost/pause:test"
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
  disable_apparmor = true
  %s
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = "/etc/cri/base-spec.json"
  pod_annotations = ["nri-gpu.io/*"]
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.other]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "/bin/other-runtime"}
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/24"}], "dataDir": "/run/cni"}}
]}`

func (n *Node) writeContainerdConfig(host tools.Tree) {
	cdi := cmp.Or(n.CDIConfig, `cdi_spec_dirs = ["/etc/cdi", "/var/run/cdi"]`)
	host.Write("etc/containerd/config.toml", fmt.Sprintf(containerdConfig, n.NoNRI, cdi)+crunHandler+n.ContainerdConfig)
}

// ReconfigureContainerd restarts containerd with the config that the node's options give now.
func (n *Node) ReconfigureContainerd() {
	n.StopContainerd(syscall.SIGTERM)
	n.writeContainerdConfig(n.Host)
	n.StartContainerd()
}

func (n *Node) configureContainerd(host tools.Tree) {
	n.writeContainerdConfig(host)
	host.Link("bin/other-runtime", "runc")
	host.Write("etc/cni/net.d/10-pods.conflist", cniConfig)
	for _, name := range []string{"loopback", "ptp", "host-local"} {
		host.Copy("opt/cni/bin/"+name, tools.Path("cni", name))
	}
	var base oci.Spec
	tools.Check(json.Unmarshal(tools.Must(exec.Command(tools.Path("containerd/ctr"), "oci", "spec").Output()), &base))
	base.Process.Rlimits = nil
	if !n.RealGPU {
		// Without a timeout of its own, this hook leaves an old crun a pending SIGCHLD, and that can make it miss the next hook's end.
		base.Hooks = &oci.Hooks{CreateContainer: []oci.Hook{{Path: "/bin/helper", Args: []string{"helper", "show-driver"}, Timeout: new(30)}}}
	}
	host.Write("etc/cri/base-spec.json", string(tools.Must(json.Marshal(base))))
}

// SpawnContainerd starts containerd, and does not wait for it.
func (n *Node) SpawnContainerd() {
	n.containerd = n.start(n.space.host, exec.Command("/bin/containerd"))
}

// StartContainerd starts containerd, and waits until it answers.
func (n *Node) StartContainerd() {
	n.SpawnContainerd()
	n.AwaitContainerd()
}

// AwaitContainerd waits until containerd answers.
func (n *Node) AwaitContainerd() {
	if n.conn == nil {
		n.conn = tools.Must(grpc.NewClient("unix://"+n.Host.Path(Socket), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, MaxDelay: 10 * time.Millisecond}, MinConnectTimeout: time.Minute})))
		n.CRI = runtimeapi.NewRuntimeServiceClient(n.conn)
	}
	tools.Check(Await(time.Minute, func() error {
		_, err := n.CRI.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
		return err
	}))
}

// WaitForContainerdsEnd waits up to a minute for containerd to end by itself.
func (n *Node) WaitForContainerdsEnd() {
	select {
	case <-n.containerd.done:
	case <-time.After(time.Minute):
		panic("containerd still runs")
	}
}

// SignalContainerd sends containerd a signal.
func (n *Node) SignalContainerd(signal syscall.Signal) { n.containerd.Signal(signal) }

// StopContainerd ends containerd. Its containers go on.
func (n *Node) StopContainerd(signal syscall.Signal) { n.containerd.Stop(signal) }
