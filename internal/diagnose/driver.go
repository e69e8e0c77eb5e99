package diagnose

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
)

const rebootLoop = "; a Talos node that has the NVIDIA extensions and no loaded driver never finishes booting, and reboots about every 70 minutes"

// Cards returns the cards that are meant for this driver: not those that are set aside for virtual machines.
func Cards(k discovery.Kernel) []discovery.Card {
	return slices.DeleteFunc(slices.Clone(k.Cards), func(c discovery.Card) bool { return strings.Contains(c.Driver, "vfio") })
}

// Kernel checks the cards and the modules. loadErr is why they could not be loaded, if that was tried.
func (h Host) Kernel(k discovery.Kernel, modules []config.Module, loadErr error) Findings {
	cards := Cards(k)
	// A sandboxed kernel shows no PCI bus, so a loaded module is then left to speak for itself.
	if len(cards) == 0 && (k.Version == "" || len(k.Cards) > 0 || len(h.root.List("/sys/bus/pci/devices")) > 0) {
		return Findings{h.noGPU(len(k.Cards))}
	}
	// The module does not load on a node with no card that it can run.
	if unfit := h.Unfit(h.installedModule(), cards); k.Version == "" && unfit != nil {
		return unfit
	}
	if k.Version == "" || !k.UVM {
		return Findings{h.modulesNotLoaded(k, modules, loadErr)}
	}
	return nil
}

func (h Host) noGPU(passedThrough int) Finding {
	f := Finding{NoGPU, Error, "this node has no NVIDIA GPU", "If it should have one, check the card's seating or the virtual machine's PCI passthrough"}
	if passedThrough > 0 {
		f.Message, f.Fix = "every NVIDIA GPU of this node is bound to vfio-pci", "To use one in containers, bind it to the nvidia driver"
	}
	if h.hasNVIDIAExtensions() {
		f.Message += rebootLoop
		f.Fix += "; otherwise upgrade this node to a schematic without the NVIDIA extensions"
	}
	return f
}

// AllExcluded is for a node whose every GPU is kept from pods.
func AllExcluded() Finding {
	return Finding{NoGPU, Error, "every NVIDIA GPU of this node is excluded", "To use one in containers, take it out of --exclude-gpus (Helm: excludeGPUs)"}
}

// KernelLog is for a kernel log that cannot be read.
func KernelLog(err error) Finding {
	return Finding{
		KernelLogUnreadable, Warning, "a GPU that fails is noticed only at the next NVML pass, because the kernel's log cannot be read: " + oneLine(err),
		"Run nri-gpu as root in a privileged container, with the host's /dev",
	}
}

func (h Host) modulesNotLoaded(k discovery.Kernel, modules []config.Module, loadErr error) Finding {
	f := Finding{
		ModulesNotLoaded, Error, "the kernel module nvidia is not loaded",
		"Run `nri-gpu init` as root, or `modprobe -a nvidia nvidia_uvm` on the host; if that fails, install the driver's modules for the running kernel",
	}
	if k.Version != "" {
		f.Message = "the kernel module nvidia_uvm is not loaded"
	}
	if loadErr != nil {
		f.Message += " (" + loadErr.Error() + ")"
	}
	if slices.ContainsFunc(k.Cards, heldByNouveau) {
		f.Message += "; nouveau holds the card, so blacklist it and reboot"
	}
	if h.Talos == "" {
		return f
	}
	if !h.hasNVIDIAExtensions() {
		f.Message += "; this node's schematic also lacks nvidia-container-toolkit-* and the NVIDIA module extension"
	} else if k.Version == "" {
		f.Message += rebootLoop
	}
	f.Fix = h.loadModules(modules, k)
	return f
}

// DriverFiles explains an error of discovery.FindDriver.
func (h Host) DriverFiles(err error, hints discovery.Hints) Finding {
	if notFound, ok := errors.AsType[*discovery.NotFoundError](err); ok && len(notFound.Others) > 0 {
		return Finding{VersionMismatch, Error, err.Error(), h.fix(
			"Take both NVIDIA extensions of the node's schematic from one branch, lts or production, and run `talosctl upgrade`",
			"Reboot to load the new module, or install the libraries of version "+notFound.Version)}
	}
	if len(hints.LibraryDirs) > 0 {
		return Finding{
			DriverFilesMissing, Error, err.Error(),
			"Correct the --library-dirs that `init` and `run` are given (libraryDirs in the chart), or leave it unset to have the host searched",
		}
	}
	return Finding{DriverFilesMissing, Error, err.Error(), h.fix(
		"Add nvidia-container-toolkit-lts or -production, whichever matches the module's extension, to the node's schematic, and run `talosctl upgrade`",
		"Install the driver's user-space libraries, or name their folder with --library-dirs")}
}

// NoTools is for a driver without nvidia-smi.
func NoTools() Finding {
	return Finding{
		DriverFilesMissing, Warning, "nvidia-smi was not found, so containers will lack it and the GPU Operator's validator will fail",
		"Install it on the host, or name its folder with --tool-dirs",
	}
}

// LeftOut is for files that look like the driver's, and that containers will lack.
func LeftOut(files []discovery.LeftOut) Findings {
	if len(files) == 0 {
		return nil
	}
	var list []string
	for _, file := range files {
		list = append(list, file.Source+" ("+file.Reason+")")
	}
	return Findings{{
		FilesLeftOut, Warning, "containers will lack these files of the driver: " + strings.Join(list, ", "),
		"If a workload needs one, install its package in the loaded module's version; if it is a leftover, remove it from the host",
	}}
}

// StateDir explains why the state folder cannot be used.
func StateDir(dir string, err error) Finding {
	return Finding{
		StateDirUnusable, Error, fmt.Sprintf("the state folder %s cannot be used: %s", dir, oneLine(err)),
		"Free some space there, or set --state-dir (Helm: stateDir) to a folder on a disk that is writable, executable and searchable by everyone",
	}
}

// ClosedFolder is for a state folder that only root can reach.
func (h Host) ClosedFolder(dir string) Finding {
	f := Finding{
		StateDirClosed, Warning, "only root may enter " + dir + ", so pods with hostUsers: false cannot run the hook, and fail",
		"Set --state-dir (Helm: stateDir) to a folder elsewhere, such as /var/nri-gpu",
	}
	if h.root.Text("/proc/sys/user/max_user_namespaces") == "0" {
		f.Fix += ". Such pods also need the sysctl user.max_user_namespaces above 0" + h.fix(", as in deploy/talos/user-namespaces.yaml", "")
	}
	return f
}

// InMemory is for a state folder on a tmpfs.
func InMemory(dir string) Finding {
	return Finding{
		StateDirInMemory, Warning, "the state folder " + dir + " is in memory (tmpfs), so each copy of the driver counts against nri-gpu's memory limit",
		"Set --state-dir (Helm: stateDir) to a folder on a disk",
	}
}

// Hook is for an installed hook that cannot be run.
func Hook(hookPath string) Finding {
	return Finding{
		HookDamaged, Error, "the hook " + hookPath + " is missing or damaged, so GPU containers cannot start",
		"`nri-gpu run` puts it back within seconds; if this stays, read its log",
	}
}

// RunDir is for a /run that cannot be written.
func RunDir(err error) Finding {
	return Finding{
		RunDirUnusable, Warning, "the host's /run cannot be written, so the CDI spec and the GPU Operator's files may be missing or stale: " + oneLine(err),
		"Free some space in /run, or reboot the node",
	}
}

// Persistence is for a confidential virtual machine whose GPUs nothing holds yet.
func Persistence() Finding {
	return Finding{
		PersistencedAbsent, Error, "this is a confidential virtual machine, whose GPUs can be initialized only once, and nvidia-persistenced has not opened them yet",
		"nri-gpu waits, and does not touch them. Start `nvidia-persistenced --uvm-persistence-mode` on the host",
	}
}

// DeviceNodes is for nodes that do not exist or could not be made.
func DeviceNodes(err error) Finding {
	return Finding{DeviceNodesMissing, Warning, oneLine(err), "`nri-gpu init` and `run` make the nodes; they need root, and the host's /dev mounted read-write"}
}

const checkXid = "Look for NVRM and Xid lines in the kernel's log (on Talos, `talosctl dmesg`), then drain and reboot the node"

// NVML explains an error of the probe.
func NVML(err error) Finding {
	switch {
	case errors.Is(err, probe.ErrUnresponsive):
		return Finding{NVMLUnresponsive, Error, err.Error(), checkXid + "; if many GPUs are merely slow to wake, raise --nvml-timeout"}
	case strings.Contains(err.Error(), "version mismatch"):
		return Finding{VersionMismatch, Error, err.Error(), "Reboot, so that the kernel module and the libraries are of one version"}
	}
	return Finding{NVMLFailed, Error, "NVML cannot be used: " + oneLine(err), checkXid}
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// Unloaded stands from the moment that the module goes until the next pass.
func Unloaded(version string) Finding {
	return Finding{ModulesNotLoaded, Error, "the kernel module nvidia " + version + " has just been unloaded", "Wait for the new driver"}
}
