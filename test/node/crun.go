package node

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// The values of Options.Crun, which are paths below the tools.
const (
	OldCrun = "crun-old/usr/bin/crun"
	NewCrun = "crun-new/bin/crun"
)

const crunHandler = `[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.crun]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = "/etc/cri/base-spec.json"
  options = {BinaryName = "/bin/crun"}
`

func (n *Node) installCrun() {
	n.copyLibraries(tools.Path(n.Crun), "LD_LIBRARY_PATH="+tools.Path("crun-old", Triplet))
	n.Host.Copy("bin/crun", tools.Path(n.Crun))
	// In a user namespace, an old crun must be able to enter containerd's folders.
	for _, dir := range []string{"/var/lib", "/var/lib/containerd", "/var/lib/containerd/io.containerd.grpc.v1.cri", "/run/containerd/io.containerd.grpc.v1.cri"} {
		n.Host.Dir(dir)
		tools.Check(os.Chmod(n.Host.Path(dir), 0o711))
	}
	if n.Crun == OldCrun {
		n.Host.Copy("bin/crun.real", tools.Path(n.Crun))
		n.Host.Copy("bin/crun", helper())
	}
}

// plainPodMounts stand in for containerd's own, which are idmapped in a user namespace. containerd does not trust an old crun with those.
func plainPodMounts() []*runtimeapi.Mount {
	return []*runtimeapi.Mount{
		{HostPath: "/etc/hosts", ContainerPath: "/etc/hosts"},
		{HostPath: "/etc/hosts", ContainerPath: "/etc/hostname"},
		{HostPath: "/etc/resolv.conf", ContainerPath: "/etc/resolv.conf"},
		{HostPath: "/dev/shm", ContainerPath: "/dev/shm"},
	}
}

// copyLibraries gives the host what a dynamic program needs, which Talos lacks.
func (n *Node) copyLibraries(program string, env ...string) {
	ldd := exec.Command("ldd", program)
	ldd.Env = env
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(tools.Must(ldd.Output())), -1) {
		if strings.HasPrefix(path.Base(library), "ld-") {
			n.Host.Copy(library, library)
		} else {
			n.Host.Copy(strings.TrimPrefix(Triplet, "/usr")+"/"+path.Base(library), library)
		}
	}
}
