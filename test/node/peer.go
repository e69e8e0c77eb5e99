package node

import (
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// NVIDIAHook is where WriteNVIDIASpec puts NVIDIA's own hook in the host.
const NVIDIAHook = "/opt/nvidia/nvidia-cdi-hook"

// WriteNVIDIASpec has NVIDIA's nvidia-ctk write a spec for the staged driver
// root, with the given hook. Its devices are named KIND=0, KIND=all and so on.
func (n *Node) WriteNVIDIASpec(kind, hook string) {
	n.WriteNVIDIASpecFor("/var/nri-gpu/driver", kind, hook)
}

// WriteNVIDIASpecFor is WriteNVIDIASpec for any driver root. That of a host with a usual layout is "".
func (n *Node) WriteNVIDIASpecFor(driverRoot, kind, hook string) {
	if hook == NVIDIAHook {
		// NVIDIA's hooks need the glibc and the ldconfig that Talos lacks.
		n.Host.Copy(NVIDIAHook, tools.Path("nvidia/nvidia-cdi-hook"))
		n.Host.Copy("/sbin/ldconfig", LdconfigPath())
		n.copyLibraries(n.Host.Path(NVIDIAHook))
	}
	vendor, class, _ := strings.Cut(kind, "/")
	file := n.Dir.Path("generated.json")
	ctk := exec.Command(tools.Path("nvidia/nvidia-ctk"), "cdi", "generate", "--mode=nvml", "--vendor", vendor, "--class", class, "--output", file,
		"--driver-root", n.Root+driverRoot, "--dev-root", "/", "--nvidia-cdi-hook-path", hook)
	// It reads its own /dev, /proc and /sys.
	tools.Check(n.space.inside(n.space.beside, func() error {
		tools.Check(unix.Unshare(unix.CLONE_NEWNS))
		mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, "")
		for _, dir := range []string{"/proc/driver", "/sys", "/dev"} {
			bind(n.Root+dir, dir)
		}
		output, err := ctk.CombinedOutput()
		n.Dir.Write("logs/nvidia-ctk", string(output))
		return err
	}))
	n.Host.Write("/run/cdi/"+vendor+".json", strings.ReplaceAll(string(tools.Must(os.ReadFile(file))), n.Root, ""))
}
