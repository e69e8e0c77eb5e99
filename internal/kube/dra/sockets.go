package dra

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/names"
)

func (d *Driver) registryDir() string { return filepath.Join(d.config.KubeletDir, "plugins_registry") }

func (d *Driver) socketDir() string {
	return filepath.Join(d.config.KubeletDir, "plugins", names.OurDRADriver)
}

// hasNVIDIAsDriver reports whether that gives out the node's GPUs. Its compute domains go by another name.
func (d *Driver) hasNVIDIAsDriver() bool {
	return slices.ContainsFunc(socketsIn(d.registryDir(), names.NVIDIAsDRADriver), listens)
}

// removeDeadSockets removes what killed instances have left, which the kubelet would dial for ever.
func (d *Driver) removeDeadSockets() {
	// A younger socket may be that of an instance that is about to listen.
	const minAge = 10 * time.Second
	for _, socket := range slices.Concat(socketsIn(d.registryDir(), names.OurDRADriver+"-"), socketsIn(d.socketDir(), "dra-")) {
		info, err := os.Lstat(socket)
		if err == nil && time.Since(info.ModTime()) > minAge && !listens(socket) {
			_ = os.Remove(socket)
		}
	}
}

func socketsIn(dir, prefix string) (sockets []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			sockets = append(sockets, filepath.Join(dir, entry.Name()))
		}
	}
	return sockets
}

func listens(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	return err == nil && conn.Close() == nil
}
