package simgpu

import (
	"debug/elf"
	"maps"
	"os"
	"path"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// Layout is where one kind of host keeps a driver. It is written from the hosts, not from discovery's own table.
type Layout struct {
	Release                          string
	Libraries, Tools, Data, Firmware string
	// Links maps the host's links to their targets.
	Links map[string]string
}

const (
	nixDriver = "/nix/store/8f3kq1zv0h7w2m5c9d4b6n1x8s2r7p0a-nvidia-x11-VERSION-6.12.41"
	// NixGlibc is the glibc that a NixOS driver's files name.
	NixGlibc = "/nix/store/0c5m9w2k7x1d4f8h3j6l9n2q5r8s1v4z-glibc-2.40-66/lib"
)

var triplet = "/usr/lib/" + elffile.Native.Triplet

// Layouts holds the hosts by name. VERSION in a path stands for the driver's.
var Layouts = map[string]Layout{
	"talos-1.11": {"ID=talos\nVERSION_ID=v1.11.5\n", "/usr/local/glibc/usr/lib", "/usr/local/bin", "/usr/share", "/usr/lib", map[string]string{
		"/usr/local/glibc/lib": "usr/lib", "/usr/local/glibc/lib64": "usr/lib", "/lib": "usr/lib",
		"/lib64/ld-linux-x86-64.so.2": "/usr/local/glibc/usr/lib/ld-linux-x86-64.so.2",
	}},
	"talos-1.13": {"ID=talos\nVERSION_ID=v1.13.9\n", "/usr/local/lib", "/usr/local/bin", "/usr/local/share", "/usr/lib", map[string]string{
		"/usr/local/lib64": "lib", "/lib": "usr/lib", "/usr/bin/nvidia-smi": "/usr/local/bin/nvidia-smi",
		"/usr/local/lib/libglxserver_nvidia.so": "/rootfs/usr/local/lib/gone.so",
	}},
	"debian": {"ID=debian\n", triplet + "/nvidia/current", "/usr/lib/nvidia/current", "/usr/share", "/lib", map[string]string{
		"/usr/bin/nvidia-smi": "/etc/alternatives/nvidia--nvidia-smi", "/etc/alternatives/nvidia--nvidia-smi": "/usr/lib/nvidia/current/nvidia-smi",
		triplet + "/libcuda.so.1": "/etc/alternatives/nvidia--libcuda.so.1", "/etc/alternatives/nvidia--libcuda.so.1": triplet + "/nvidia/current/libcuda.so.1",
	}},
	"ubuntu": {"ID=ubuntu\n", triplet, "/usr/bin", "/usr/share", "/usr/lib", nil},
	"rhel":   {"ID=\"rhel\"\n", "/usr/lib64", "/usr/bin", "/usr/share", "/usr/lib", map[string]string{"/lib64": "usr/lib64"}},
	"nixos": {"ID=nixos\n", nixDriver + "/lib", nixDriver + "-bin/bin", nixDriver + "/share", nixDriver + "-firmware/lib", map[string]string{
		"/run/opengl-driver": "/nix/store/graphics-drivers", "/run/current-system": "/nix/store/system",
		"/nix/store/system/sw": "/nix/store/system-path", "/nix/store/system/firmware": nixDriver + "-firmware/lib/firmware",
		"/nix/store/graphics-drivers/share": nixDriver + "/share",
	}},
	"driver-container": {"ID=ubuntu\n", "/run/nvidia/driver" + triplet, "/run/nvidia/driver/usr/bin", "/run/nvidia/driver/usr/share", "/run/nvidia/driver/lib", nil},
	"gke-cos":          {"ID=cos\n", "/home/kubernetes/bin/nvidia/lib64", "/home/kubernetes/bin/nvidia/bin", "/home/kubernetes/bin/nvidia", "/home/kubernetes/bin/nvidia", nil},
	"flatcar": {"ID=flatcar\n", "/opt/nvidia/VERSION/4230.2.1/usr/lib64", "/opt/bin", "/usr/share", "/usr/lib", map[string]string{
		"/opt/nvidia/current": "VERSION/4230.2.1",
	}},
	"bottlerocket": {"ID=bottlerocket\n", "/usr/lib/nvidia/tesla", "/usr/bin", "/usr/share", "/usr/lib", nil},
}

// For returns the layout with a version filled in.
func (l Layout) For(version string) Layout {
	fill := func(s string) string { return strings.ReplaceAll(s, "VERSION", version) }
	l.Libraries, l.Tools, l.Data, l.Firmware, l.Links = fill(l.Libraries), fill(l.Tools), fill(l.Data), fill(l.Firmware), maps.Clone(l.Links)
	for link, target := range l.Links {
		l.Links[link] = fill(target)
	}
	return l
}

// Install puts a driver into a host, beside the host's own libc.
func (l Layout) Install(host tools.Tree, d *Driver) {
	l = l.For(d.Version)
	nix := strings.HasPrefix(l.Libraries, "/nix/")
	host.Write("/etc/os-release", l.Release)
	host.Copy(path.Join(l.Libraries, "libc.so.6"), Library("libc.so.6"))
	for name, source := range d.Tools {
		host.Copy(path.Join(l.Tools, name), source)
		if nix {
			host.Link("/nix/store/system-path/bin/"+name, path.Join(l.Tools, name))
		}
	}
	for name, source := range d.Data {
		switch {
		case strings.HasPrefix(name, "firmware/"):
			host.Copy(path.Join(l.Firmware, name), source)
		case nix && strings.HasSuffix(name, ".json"):
			host.Write(path.Join(l.Data, name), strings.ReplaceAll(string(tools.Must(os.ReadFile(source))), `"lib`+"GL", `"`+l.Libraries+"/libGL"))
		default:
			host.Copy(path.Join(l.Data, name), source)
		}
	}
	for name, source := range d.Libraries {
		dir := l.Libraries
		if strings.HasPrefix(name, "libvdpau") {
			dir += "/vdpau"
		}
		host.Copy(path.Join(dir, name), source)
		if soname := Soname(source); soname != "" && soname != name {
			host.Link(path.Join(dir, soname), name)
		}
	}
	if nix {
		for _, entry := range tools.Must(os.ReadDir(host.Path(l.Libraries))) {
			host.Link("/nix/store/graphics-drivers/lib/"+entry.Name(), path.Join(l.Libraries, entry.Name()))
		}
	}
	for link, target := range l.Links {
		if !host.Has(link) || nix {
			host.Link(link, target)
		}
	}
}

// Uninstall removes a driver's libraries.
func (l Layout) Uninstall(host tools.Tree, d *Driver) {
	for name := range d.Libraries {
		host.Remove(path.Join(l.For(d.Version).Libraries, name), path.Join(l.For(d.Version).Libraries, "vdpau", name))
	}
}

// Soname reads a library's SONAME with the standard library, which the product does not use.
func Soname(local string) string {
	file := tools.Must(elf.Open(local))
	defer file.Close()
	return strings.Join(tools.Must(file.DynString(elf.DT_SONAME)), "")
}
