//go:build modules

// Package modules holds the tests that need a kernel of their own: Debian's, under QEMU's software emulation.
package modules

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func kernelFile(t *testing.T, pattern string) string {
	t.Helper()
	tools.Need(t, tools.Path("kernel"))
	files := tools.Must(filepath.Glob(tools.Path("kernel", pattern)))
	require.Len(t, files, 1)
	return files[0]
}

func sh(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// boot runs a script as the first process of a machine with no network, and returns what it printed.
func boot(t *testing.T, root tools.Tree, script string, flags ...string) string {
	t.Helper()
	busybox := tools.NeedProgram(t, "busybox")
	root.Copy("/busybox/busybox", busybox)
	root.Dir("proc", "sys", "dev", "run")
	const start = "#!/busybox/busybox sh\n/busybox/busybox --install -s /busybox; export PATH=/busybox\n" +
		"mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev\n"
	require.NoError(t, os.WriteFile(root.Path("init"), []byte(start+script+"\npoweroff -f\n"), 0o755))
	initrd := filepath.Join(t.TempDir(), "initrd")
	sh(t, string(root), "find . | "+busybox+" cpio -o -H newc >"+initrd)
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	output, err := exec.CommandContext(ctx, tools.NeedProgram(t, "qemu-system-x86_64"), append([]string{
		"-nographic", "-no-reboot", "-nic", "none", "-m", "3G", "-cpu", "max", "-kernel", kernelFile(t, "boot/vmlinuz-*"), "-initrd", initrd,
		"-append", "console=ttyS0 quiet loglevel=1 panic=-1",
	}, flags...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.ReplaceAll(string(output), "\r", "")
}

func TestInitLoadsRealModules(t *testing.T) {
	release := strings.TrimPrefix(filepath.Base(kernelFile(t, "boot/vmlinuz-*")), "vmlinuz-")
	tools.NeedProgram(t, "zstd")
	build := tools.Tree(t.TempDir())
	for name, needs := range map[string]string{"nvidia": "", "nvidia-uvm": "nvidia", "nvidia-modeset": "nvidia", "nvidia-drm": "nvidia-modeset"} {
		symbol := func(module string) string { return strings.ReplaceAll(module, "-", "_") + "_symbol" }
		source := fmt.Sprintf("#define DEVICE %q\n#define GIVES %s\n", name, symbol(name))
		if needs != "" {
			source += "#define NEEDS " + symbol(needs) + "\n"
		}
		source += tools.Tree("testdata").Read("module.c")
		build.Write(name+".c", source)
	}
	build.Write("Kbuild", "obj-m := nvidia.o nvidia-uvm.o nvidia-modeset.o nvidia-drm.o\n")
	root := tools.Tree(t.TempDir())
	node.Distroless(node.Triplet).Fill(root)
	root.Copy("/usr/bin/nri-gpu", tools.Repo("bin/nri-gpu"))
	root.Copy("/usr/bin/nri-gpu-hook", tools.Repo("bin/nri-gpu-hook"))
	// The host has no shell and no modprobe, and its modules are behind an absolute link.
	dir := "/host/usr/lib/modules/" + release + "/"
	root.Dir(dir, "/host/proc", "/host/sys/module", "/host/dev")
	root.Link("/host/lib", "/usr/lib")
	sh(t, string(build), fmt.Sprintf(`make -s -C %s -f %s/Makefile M="$PWD" CONFIG_DEBUG_INFO_BTF_MODULES= modules
		xz nvidia.ko; zstd -q --rm nvidia-uvm.ko; gzip nvidia-modeset.ko; mv *.ko *.ko.* %s`,
		kernelFile(t, "usr/src/linux-headers-*-amd64"), kernelFile(t, "usr/src/linux-headers-*-common"), root.Path(dir)))
	root.Write(dir+"modules.dep", "nvidia.ko.xz:\nnvidia-uvm.ko.zst: nvidia.ko.xz\nnvidia-modeset.ko.gz: nvidia.ko.xz\nnvidia-drm.ko: nvidia-modeset.ko.gz nvidia.ko.xz\n")
	root.Write("/host/etc/modprobe.d/nvidia.conf", "options nvidia-drm modeset=1\n")
	root.Write("/host/etc/os-release", "ID=talos\nVERSION_ID=v1.11.5\n")
	root.Write("/host/sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
	root.Write("/host/sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n")

	// A user namespace has no CAP_SYS_MODULE, like a pod on Talos.
	output := boot(t, root, `mount --bind /proc /host/proc; mount --bind /sys/module /host/sys/module
		export NRI_GPU_HOST_ROOT=/host NRI_GPU_MODULE_PARAMETERS=NVreg_NvLinkDisable=1
		unshare -r /usr/bin/nri-gpu init; echo "refused: status $?, $(ls /sys/module | grep -c nvidia) modules"
		/usr/bin/nri-gpu init --modules nvidia_drm,absent,nvidia_uvm,nvidia
		echo loaded: $(cut -d' ' -f1 /proc/modules | sort)
		echo parameters: $(cat /sys/module/nvidia/parameters/NVreg_NvLinkDisable /sys/module/nvidia_drm/parameters/modeset /sys/module/nvidia_uvm/parameters/NVreg_NvLinkDisable)
		echo again: $(/usr/bin/nri-gpu init 2>&1 | grep -c "loaded a kernel module")`)
	for _, want := range []string{
		"operation not permitted", "\nmachine:\n  kernel:\n    modules:\n", "refused: status 1, 0 modules", "an optional kernel module is not loaded",
		"loaded: nvidia nvidia_drm nvidia_modeset nvidia_uvm\n", "parameters: 1 1 0\n", "again: 0\n",
	} {
		require.Contains(t, output, want)
	}
}

// The machine sees this one's files, read-only. The demo has run before, so it compiles nothing.
func TestTheDemoRunsUnderCgroupV2(t *testing.T) {
	tools.NeedRoot(t)
	tools.Need(t, tools.Repo(".cache/demo"))
	root := tools.Tree(t.TempDir())
	modules := kernelFile(t, "lib/modules/*")
	var script strings.Builder
	for _, name := range []string{
		"virtio", "virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci", "netfs", "fscache", "9pnet", "9pnet_virtio", "9p", "overlay",
	} {
		sh(t, string(root), fmt.Sprintf("find %s -name '%s.ko*' -exec cp {} . ';'", modules, name))
		script.WriteString("insmod /" + name + ".ko*\n")
	}
	output := boot(t, root, script.String()+`mkdir /new; mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 root /new
		mount -t proc proc /new/proc; mount -t sysfs sysfs /new/sys; mount -t devtmpfs dev /new/dev; mount -t tmpfs tmp /new/tmp
		mount -t cgroup2 cgroup2 /new/sys/fs/cgroup; cd /new/sys/fs/cgroup
		mkdir -p user/session; echo +cpu +pids >cgroup.subtree_control; echo 1 >user/session/cgroup.procs
		cp /busybox/busybox /new/tmp/
		exec switch_root /new /bin/sh -c 'export PATH=/usr/bin:/usr/sbin; for controller in pids cpu; do
			echo +$controller >/sys/fs/cgroup/user/cgroup.subtree_control; `+tools.Repo(".cache/demo")+`
			echo "with $controller: status $?, cgroups left: $(ls /sys/fs/cgroup/user | grep -c nri-gpu)"
		done; /tmp/busybox poweroff -f'`,
		"-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap")
	require.Equal(t, 2, strings.Count(output, "GPU 0: Simulated GPU"), output)
	require.Contains(t, output, "with pids: status 0, cgroups left: 0")
	require.Contains(t, output, "with cpu: status 0, cgroups left: 0")
}
