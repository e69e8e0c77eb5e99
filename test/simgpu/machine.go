package simgpu

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// These majors are set aside for local use, so that no test can open a real device.
const (
	Major     = 120
	UVMMajor  = 121
	CapsMajor = 122
	DRMMajor  = 123
	IMEXMajor = 124
)

// ClusterUUID names the NVLink fabric of each GPU that has a Clique.
const ClusterUUID = "5e1fc105-0000-4000-8000-00000000abcd"

// The power limit of every GPU, in watts.
const (
	DefaultWatts = 700
	LeastWatts   = 200
	MostWatts    = 700
)

// GPU is one simulated card.
type GPU struct {
	UUID  string
	Minor int
	// MIG holds the UUIDs of its MIG devices.
	MIG []string
	// Profiles holds the profile of each of those, such as 3g.40gb. One that is missing is the smallest.
	Profiles []string
	// Name is "Simulated GPU" if it is empty.
	Name string
	// MemoryMiB is 80 GiB if it is zero. The names of the MIG profiles follow it.
	MemoryMiB int
	// Architecture is Hopper if it is zero. On Ampere a change of MIG mode is pending until a reset, and the mode outlives a reboot.
	Architecture nvml.DeviceArchitecture
	// ComputeCapability is the major and the minor number, and 9.0 if it is zero.
	ComputeCapability [2]int
	// Clique, unless it is zero, is the clique of the NVLink fabric ClusterUUID that the GPU has joined.
	Clique int
	// NoMIG is a card without MIG. HidesProfiles is one that lists no profiles while the mode is off.
	NoMIG, HidesProfiles bool
	// RefusedProfile is one that the driver lists, and then does not create.
	RefusedProfile string
	// CannotReset is a GPU that is passed through to a virtual machine.
	CannotReset bool
	// FixedPower is a card whose power limit cannot be set.
	FixedPower bool
	// InUse holds the UUIDs that a process of the host has open: the GPU's own, or those of MIG devices.
	InUse []string
	// DeviceID is an H100's if it is zero.
	DeviceID uint16
	// Driver is the kernel driver that holds the card, if that is not nvidia.
	Driver                                  string
	Consumer, Lost, Unlisted, FabricPending bool
	// Action is the recovery action that the driver asks for, if it is one that NamesActions.
	Action nvml.DeviceGpuRecoveryAction
	// Island puts it on that NUMA node, less one, and joins it by NVLink to the other GPUs there.
	Island int
}

// Node returns the path of the GPU's device node.
func (g GPU) Node() string { return fmt.Sprintf("/dev/nvidia%d", g.Minor) }

// BusID returns the GPU's PCI address.
func (g GPU) BusID() string { return fmt.Sprintf("0000:%02x:00.0", g.bus()) }

func (g GPU) bus() int { return 0xb0 - g.Minor }

// DRM returns the paths of the GPU's card and render nodes.
func (g GPU) DRM() (card, render string) {
	return fmt.Sprintf("/dev/dri/card%d", g.Minor), fmt.Sprintf("/dev/dri/renderD%d", 128+g.Minor)
}

// Caps returns the minors of the capability nodes of one of its MIG devices.
func (g GPU) Caps(mig int) (gi, ci int) {
	gi = capMinor(g.Minor, mig+1)
	return gi, gi + 1
}

// capMinor is the minor of a GPU instance's capability node. Those of its 8 compute instances follow it.
func capMinor(gpuMinor, instance int) int { return 3 + 135*gpuMinor + 9*instance }

func (g GPU) name() string { return cmp.Or(g.Name, "Simulated GPU") }

func (g GPU) memoryMiB() int { return cmp.Or(g.MemoryMiB, 80<<10) }

// Machine is the kernel's side of the driver.
type Machine struct {
	// Version is that of the loaded module, which is not loaded if this is empty.
	Version                   string
	Open, NoUVM, NamesActions bool
	// UVMMajor replaces the usual one.
	UVMMajor     int
	GPUs         []GPU
	IMEXChannels int
	// Hang and Crash are faults of nvmlInit.
	Hang  time.Duration
	Crash bool
	// CrashAfter ends each process when it has made so many changes to GPUs.
	CrashAfter int
	// Product is the machine's name in its firmware. The kernel shows none if this is empty.
	Product string
}

// NewMachine returns a machine whose GPUs' minors run against their indices.
func NewMachine(gpus int) Machine {
	m := Machine{Version: Version}
	for i := range gpus {
		m.GPUs = append(m.GPUs, GPU{UUID: UUID("GPU", i), Minor: gpus - 1 - i})
	}
	return m
}

// UUID returns a GPU's or a MIG device's UUID.
func UUID(kind string, n int) string {
	return fmt.Sprintf("%s-5e1f00%02x-0000-4000-8000-00000000abcd", kind, n)
}

// Write makes a tree's proc and sys describe the machine. A file that is already right is left alone.
func (m Machine) Write(host tools.Tree) {
	files := map[string]string{"sys/bus/pci/devices/0000:00:00.0/vendor": "0x8086\n"}
	devices := "Character devices:\n  1 mem\n"
	if m.Version != "" {
		m.describeDriver(files)
		for _, gpu := range m.GPUs {
			gpu.describeState(host, files)
		}
		devices += fmt.Sprintf("%[1]d nvidia\n%[1]d nvidia-modeset\n%[1]d nvidiactl\n%[2]d nvidia-caps\n", Major, CapsMajor)
		if !m.NoUVM {
			files["sys/module/nvidia_uvm/initstate"] = "live\n"
			devices += fmt.Sprintf("%d nvidia-uvm\n", cmp.Or(m.UVMMajor, UVMMajor))
		}
	}
	for _, gpu := range m.GPUs {
		dir := "sys/bus/pci/devices/" + gpu.BusID()
		files[dir+"/vendor"], files[dir+"/class"], files[dir+"/numa_node"] = "0x10de\n", "0x030200\n", fmt.Sprintln(gpu.Island-1)
		files[dir+"/device"] = fmt.Sprintf("%#x\n", cmp.Or(gpu.DeviceID, 0x2330))
		card, render := gpu.DRM()
		files[dir+"/drm/"+filepath.Base(card)], files[dir+"/drm/"+filepath.Base(render)] = "", ""
		if !host.Has(dir + "/driver") {
			host.Link(dir+"/driver", "../../drivers/"+cmp.Or(gpu.Driver, "nvidia"))
		}
	}
	if m.Product != "" {
		files["sys/class/dmi/id/product_name"] = m.Product + "\n"
	}
	host.Dir("proc/driver", "sys/module")
	// The test node mounts this file, so it must stay the same file.
	if devices += "\nBlock devices:\n  7 loop\n"; host.Read("proc/devices") != devices {
		tools.Check(os.WriteFile(host.Path("proc/devices"), []byte(devices), 0o644))
	}
	const last = "proc/driver/nvidia/version"
	if host.Read(last) != files[last] {
		host.Remove(last)
	}
	for name, content := range files {
		if name != last && (!host.Has(name) || host.Read(name) != content) {
			host.Write(name, content)
		}
	}
	for _, dir := range []string{"proc/driver", "sys/module", "sys/bus/pci/devices"} {
		removeOthers(host, dir, files)
	}
	if m.Version != "" && !host.Has(last) {
		host.Write(last, files[last])
	}
}

func removeOthers(host tools.Tree, dir string, files map[string]string) {
	for _, entry := range tools.Must(os.ReadDir(host.Path(dir))) {
		name, wanted := dir+"/"+entry.Name(), entry.Type() == fs.ModeSymlink
		for file := range files {
			wanted = wanted || strings.HasPrefix(file+"/", name+"/")
		}
		if !wanted {
			host.Remove(name)
		} else if entry.IsDir() {
			removeOthers(host, name, files)
		}
	}
}

func (m Machine) describeDriver(files map[string]string) {
	const proc = "proc/driver/nvidia/"
	files[proc+"version"] = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + m.Version + "  Tue Jul  8 18:31:33 UTC 2025\nGCC version:  gcc version 15.1.0\n"
	if m.Open {
		files[proc+"version"] = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " + m.Version + "  Release Build  (root@builder)\n"
	}
	files[proc+"params"] = "ResmanDebugLevel: 4294967295\nModifyDeviceFiles: 1\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n"
	for _, module := range []string{"nvidia", "nvidia_modeset", "nvidia_drm"} {
		files["sys/module/"+module+"/initstate"] = "live\n"
	}
	files[proc+"capabilities/mig/config"] = capability(1)
	files[proc+"capabilities/mig/monitor"] = capability(2)
	var simulation, minors strings.Builder
	minors.WriteString("config 1\nmonitor 2\n")
	fmt.Fprintln(&simulation, "hang", m.Hang.Milliseconds())
	fmt.Fprintln(&simulation, "crash-after", m.CrashAfter)
	if m.Crash {
		fmt.Fprintln(&simulation, "crash")
	}
	for _, gpu := range m.GPUs {
		if gpu.Driver != "" {
			continue
		}
		files[proc+"gpus/"+gpu.BusID()+"/information"] = fmt.Sprintf("Model: \t\t %s\nGPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %d\n", gpu.name(), gpu.UUID, gpu.BusID(), gpu.Minor)
		if !gpu.Unlisted {
			m.describeGPU(&simulation, gpu)
		}
		// The driver lists every instance that there could be.
		for gi := range 15 {
			fmt.Fprintf(&minors, "gpu%d/gi%d/access %d\n", gpu.Minor, gi, capMinor(gpu.Minor, gi))
			for ci := range 8 {
				fmt.Fprintf(&minors, "gpu%d/gi%d/ci%d/access %d\n", gpu.Minor, gi, ci, capMinor(gpu.Minor, gi)+1+ci)
			}
		}
	}
	files[proc+"simulation"], files["proc/driver/nvidia-caps/mig-minors"] = simulation.String(), minors.String()
}

func capability(minor int) string {
	return fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: 292\nDeviceFileModify: 1\n", minor)
}

// describeGPU writes the lines that load reads in c/nvml.c.
func (m Machine) describeGPU(w io.Writer, gpu GPU) {
	number := map[bool]int{true: 1}
	brand := map[bool]nvml.BrandType{false: nvml.BRAND_NVIDIA, true: nvml.BRAND_GEFORCE}[gpu.Consumer]
	action := map[bool]int{true: int(gpu.Action), false: -1}[m.NamesActions]
	fabric := nvml.GPU_FABRIC_STATE_NOT_SUPPORTED
	if gpu.FabricPending {
		fabric = nvml.GPU_FABRIC_STATE_IN_PROGRESS
	} else if gpu.Clique != 0 {
		fabric = nvml.GPU_FABRIC_STATE_COMPLETED
	}
	fmt.Fprintln(w, "gpu", gpu.UUID, gpu.Minor, gpu.bus(), int(brand), fabric, number[gpu.Lost], action, gpu.Island)

	compute := cmp.Or(gpu.ComputeCapability, [2]int{9, 0})
	fmt.Fprintln(w, "model", gpu.memoryMiB(), int(cmp.Or(gpu.Architecture, nvml.DEVICE_ARCH_HOPPER)), compute[0], compute[1], gpu.Clique, gpu.name())
	if !gpu.FixedPower {
		fmt.Fprintln(w, "watts", DefaultWatts, LeastWatts, MostWatts)
	}
	refused := -1
	for _, p := range gpu.profiles() {
		fmt.Fprintln(w, p.line())
		if p.name == gpu.RefusedProfile {
			refused = p.id
		}
	}
	fmt.Fprintln(w, "quirks", number[gpu.HidesProfiles], refused, number[gpu.CannotReset])
	for _, uuid := range gpu.InUse {
		fmt.Fprintln(w, "in-use", uuid)
	}
}

// WriteDev makes the nodes that the kernel and udev would. The driver's own are left to the product.
func (m Machine) WriteDev(host tools.Tree) {
	if !host.Has(KernelLog) {
		tools.Check(unix.Mkfifo(host.Place(KernelLog), 0o644))
	}
	for _, gpu := range m.GPUs {
		card, render := gpu.DRM()
		if !host.Has(card) {
			Mknod(host, card, DRMMajor, gpu.Minor)
			Mknod(host, render, DRMMajor, 128+gpu.Minor)
			host.Link("/dev/dri/by-path/pci-"+gpu.BusID()+"-card", "../"+filepath.Base(card))
			host.Link("/dev/dri/by-path/pci-"+gpu.BusID()+"-render", "../"+filepath.Base(render))
		}
	}
	for i := range m.IMEXChannels {
		if name := fmt.Sprintf("/dev/nvidia-caps-imex-channels/channel%d", i); !host.Has(name) {
			Mknod(host, name, IMEXMajor, i)
		}
	}
}

// KernelLog is the host path of the kernel's log, which is a FIFO here.
const KernelLog = "/dev/kmsg"

// XidLine returns the record that the kernel's log gets for an error of the GPU.
func (g GPU) XidLine(xid int) string {
	return fmt.Sprintf("4,1042,93764210,-;NVRM: Xid (PCI:%s): %d, pid='<unknown>', name=<unknown>, simulated\n", strings.TrimSuffix(g.BusID(), ".0"), xid)
}

// Mknod makes a character device that anyone may open.
func Mknod(host tools.Tree, name string, major, minor int) {
	tools.Check(unix.Mknod(host.Place(name), unix.S_IFCHR, int(unix.Mkdev(uint32(major), uint32(minor)))))
	tools.Check(os.Chmod(host.Path(name), 0o666))
}
