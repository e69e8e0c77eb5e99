package node

import (
	"fmt"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// DiscoverFeatures returns the labels that NVIDIA's GPU Feature Discovery gives the node under a config of the device plugin.
// It loads the staged driver, so nri-gpu must have prepared the node.
func (n *Node) DiscoverFeatures(configFile string) map[string]string {
	// It reads more of each card than nri-gpu does. An empty config space is that of a card that is no vGPU.
	for _, gpu := range n.Machine.GPUs {
		card := "sys/bus/pci/devices/" + gpu.BusID()
		n.kernel().Write(card+"/config", string(make([]byte, 256)))
		n.kernel().Write(card+"/resource", "0x0 0x0 0x0\n")
		n.kernel().Dir("sys/bus/pci/drivers/nvidia")
	}
	gfd := exec.Command(tools.Path("nvidia/gpu-feature-discovery"), "--oneshot", "--no-timestamp", "--use-node-feature-api=false",
		"--device-discovery-strategy=nvml", "--config-file", configFile, "--output-file", n.Dir.Path("features"))
	gfd.Env = []string{"LD_LIBRARY_PATH=" + n.Root + "/var/nri-gpu/driver/usr/lib64"}
	tools.Check(n.space.inside(n.space.beside, func() error {
		tools.Check(unix.Unshare(unix.CLONE_NEWNS))
		mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, "")
		for _, dir := range []string{"/proc/driver", "/sys", "/dev"} {
			bind(n.Root+dir, dir)
		}
		if output, err := gfd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}))
	labels := map[string]string{}
	for line := range strings.FieldsSeq(n.Dir.Read("features")) {
		key, value, _ := strings.Cut(line, "=")
		labels[key] = value
	}
	return labels
}
