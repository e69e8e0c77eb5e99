package kubelet

import (
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
)

// Listens reports whether a program accepts connections at a socket's local path. A killed one leaves its socket behind.
func Listens(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	return err == nil && conn.Close() == nil
}

// PluginDir is where the kubelet looks for device plugins, whatever its --root-dir.
const PluginDir = "/var/lib/kubelet/device-plugins"

// NVIDIAsPrefix starts the socket names of NVIDIA's device plugin, and of those that are made from it, as HAMi's is.
const NVIDIAsPrefix = "nvidia-"

func listening(localDir, prefix string) (names []string) {
	entries, _ := os.ReadDir(localDir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && Listens(filepath.Join(localDir, entry.Name())) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// NVIDIAsPlugins takes the local path of PluginDir, and returns the names of the sockets at which such a plugin listens.
func NVIDIAsPlugins(localDir string) []string { return listening(localDir, NVIDIAsPrefix) }

// HasDRADriver reports whether NVIDIA's DRA driver gives out GPUs. Its compute domains go by another name.
func HasDRADriver(host hostfs.Root, dir string) bool {
	registry, err := host.Local(path.Join(dir, "plugins_registry"))
	return err == nil && len(listening(registry, "gpu.nvidia.com")) > 0
}

// FindDir returns the folder of the kubelet of k0s or MicroK8s if that is the one in use, and else DefaultDir.
func FindDir(host hostfs.Root) string {
	for _, dir := range []string{DefaultDir, "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"} {
		if len(host.List(path.Join(dir, "pods"))) > 0 {
			return dir
		}
	}
	return DefaultDir
}
