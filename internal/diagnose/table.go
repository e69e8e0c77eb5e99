package diagnose

// This file is the table of faults. Several rows can share a code, and each code has an entry in docs/troubleshooting.md.

const (
	checkXid     = "Look for NVRM and Xid lines in the kernel's log (on Talos, `talosctl dmesg`), then drain and reboot the node"
	resetCommand = "`kubectl nri-gpu reset NODE GPU`"
	rebootLoop   = "; a Talos node that has the NVIDIA extensions and no loaded driver never finishes booting, and reboots about every 70 minutes"
	excludeFlag  = "--exclude-gpus (Helm: excludeGPUs)"
	orExclude    = ". If it is not meant for pods, name it in " + excludeFlag
	andUpgrade   = ", and upgrade " + withOwnInstaller

	useClosedOnTalos = "In the node's schematic, use nonfree-kmod-nvidia-lts with nvidia-container-toolkit-lts" + andUpgrade
	lowerServiceSize = "Set enableServiceLinks: false in the pods, since each Service adds seven variables to each container, or run fewer pods on the node"
	checkNodeLoad    = "Check containerd's log and the node's load"
	notOffered       = "no device plugin offers this node's GPUs to the kubelet, so pods that ask for one stay Pending"
	checkBuiltin     = "Check that the kubelet runs, that the host's /var/lib/kubelet/device-plugins is mounted read-write, and that devicePlugin.config fits this node"
	freeStateDir     = "Free some space there, or set --state-dir (Helm: stateDir) to a folder on a disk that is writable, executable and searchable by everyone"
	makeNodes        = "`nri-gpu init` and `run` make the nodes; they need root, and the host's /dev mounted read-write"

	noGPUOffered    = ", so the built-in device plugin and DRA driver offer no GPU"
	orUseNRI        = ". Or set devicePlugin.provider: nvidia, which needs NRI and no CDI"
	thenRestart     = " in containerd's config, and restart containerd"
	inMachineConfig = " in the machine config, with `talosctl edit machineconfig --nodes NODE`. Before Talos 1.14, that reboots the node"
)

// Faults of the cards and the kernel modules.
var (
	NoGPU = Fault{
		Code: "no-gpu", Severity: Error,
		Message: "this node has no NVIDIA GPU",
		Fix:     "If it should have one, check the card's seating or the virtual machine's PCI passthrough",
	}
	AllPassedThrough = Fault{
		Code: "no-gpu", Severity: Error,
		Message: "every NVIDIA GPU of this node is bound to vfio-pci",
		Fix:     "To use one in containers, bind it to the nvidia driver",
	}
	AllExcluded = Fault{
		Code: "no-gpu", Severity: Error,
		Message: "every NVIDIA GPU of this node is excluded",
		Fix:     "To use one in containers, take it out of " + excludeFlag + ", or out of its rule with offer: none",
	}
	CardTooOld = Fault{
		Code: "card-unsupported", Severity: Error,
		Message:  "{card} is too old for this driver: the last branch that runs it is {branch}",
		Fix:      "Install the proprietary kernel modules of branch {branch} or older, and reboot",
		TalosFix: useClosedOnTalos,
	}
	CardTooOldForTalos = Fault{
		Code: "card-unsupported", Severity: Error,
		Message: "{card} is too old for this driver: the last branch that runs it is {branch}",
		Fix:     "No Talos extension has that branch. Replace the card, or name it in " + excludeFlag,
	}
	CardNeedsClosedModules = Fault{
		Code: "card-unsupported", Severity: Error,
		Message:  "{card} works only with NVIDIA's proprietary kernel modules, of branch {branch} or older, and this node has the open ones",
		Fix:      "Install the proprietary kernel modules of branch {branch} or older, and reboot",
		TalosFix: useClosedOnTalos,
	}
	CardTooNew = Fault{
		Code: "card-unsupported", Severity: Error,
		Message:  "{card} is too new for this driver: the first branch that runs it is {branch}",
		Fix:      "Install the open kernel modules of branch {branch} or later (nvidia-open; on NixOS, hardware.nvidia.open = true), and reboot",
		TalosFix: "In the node's schematic, use {extensions}" + andUpgrade,
	}
	CardNeedsOpenModules = Fault{
		Code: "open-modules-required", Severity: Error,
		Message:  "{card} works only with NVIDIA's open kernel modules, and this node has the proprietary ones",
		Fix:      "Install the open kernel modules of branch {branch} or later (nvidia-open; on NixOS, hardware.nvidia.open = true), and reboot",
		TalosFix: "In the node's schematic, use {extensions}" + andUpgrade,
	}
	CardNotBound = Fault{
		Code: "card-not-bound", Severity: Error,
		Message:  "{card} is bound to no driver",
		Fix:      "The NVRM lines of the kernel's log say why the nvidia module did not take it" + orExclude,
		TalosFix: "The NVRM lines of the kernel's log (`talosctl dmesg`) say why the nvidia module did not take it" + orExclude,
	}
	CardHeldByOtherDriver = Fault{
		Code: "card-not-bound", Severity: Error,
		Message: "{card} is held by the driver {driver}",
		Fix:     "Keep that driver from taking it, as by blacklisting it, and reboot" + orExclude,
	}
	ModulesNotLoaded = Fault{
		Code: "modules-not-loaded", Severity: Error,
		Message:  "the kernel module {module} is not loaded{causes}",
		Fix:      "Run `nri-gpu init` as root, or `modprobe -a nvidia nvidia_uvm` on the host; if that fails, install the driver's modules for the running kernel",
		TalosFix: "No pod can load a module on Talos. {advice}",
	}
	ModuleUnloaded = Fault{
		Code: "modules-not-loaded", Severity: Error,
		Message: "the kernel module nvidia {version} has just been unloaded",
		Fix:     "Wait for the new driver",
	}
	DeviceNodesMissing = Fault{
		Code: "device-nodes-missing", Severity: Error,
		Message: "these device nodes are missing or have old numbers: {nodes}",
		Fix:     makeNodes,
	}
	DeviceNodesNotMade = Fault{
		Code: "device-nodes-missing", Severity: Warning,
		Message: "{cause}",
		Fix:     makeNodes,
	}
	SELinuxEnforcing = Fault{
		Code: "selinux-enforcing", Severity: Warning,
		Message:  "SELinux is enforcing, and this system's policy denies a pod the driver's files and containerd's sockets, and denies runc our hook",
		Fix:      "Use the system's own GPU support on this node",
		TalosFix: "Talos's extensions need permissive mode: remove enforcing=1 from the kernel arguments of the node's schematic" + andUpgrade,
	}
)

// Faults of the driver's files and of our own.
var (
	DriverFilesMissing = Fault{
		Code: "driver-files-missing", Severity: Error,
		Message:  "{cause}",
		Fix:      "Install the driver's user-space libraries, or name their folder with --library-dirs",
		TalosFix: "Add nvidia-container-toolkit-lts or -production, whichever matches the module's extension, to the node's schematic" + andUpgrade,
	}
	WrongLibraryDirs = Fault{
		Code: "driver-files-missing", Severity: Error,
		Message: "{cause}",
		Fix:     "Correct the --library-dirs that `init` and `run` are given (libraryDirs in the chart), or leave it unset to have the host searched",
	}
	ToolsMissing = Fault{
		Code: "driver-files-missing", Severity: Warning,
		Message: "nvidia-smi was not found, so containers will lack it and the GPU Operator's validator will fail",
		Fix:     "Install it on the host, or name its folder with --tool-dirs",
	}
	FilesLeftOut = Fault{
		Code: "files-left-out", Severity: Warning,
		Message: "containers will lack these files of the driver: {files}",
		Fix:     "If a workload needs one, install its package in the loaded module's version; if it is a leftover, remove it from the host",
	}
	VersionMismatch = Fault{
		Code: "version-mismatch", Severity: Error,
		Message:  "{cause}",
		Fix:      "Reboot to load the new module, or install the libraries of version {version}",
		TalosFix: "Take both NVIDIA extensions of the node's schematic from one branch, lts or production" + andUpgrade,
	}
	StateDirUnusable = Fault{
		Code: "state-dir-unusable", Severity: Error,
		Message: "the state folder {dir} cannot be used: {cause}",
		Fix:     freeStateDir,
	}
	OldCopyInService = Fault{
		Code: "state-dir-unusable", Severity: Warning,
		Message: "the state folder {dir} cannot be used: {cause}; the last good copy of the driver stays in service",
		Fix:     freeStateDir,
	}
	StateDirClosed = Fault{
		Code: "state-dir-closed", Severity: Warning,
		Message: "only root may enter {dir}, so pods with hostUsers: false cannot run the hook, and fail",
		Fix:     "Set --state-dir (Helm: stateDir) to a folder elsewhere, such as /var/nri-gpu",
	}
	StateDirInMemory = Fault{
		Code: "state-dir-in-memory", Severity: Warning,
		Message: "the state folder {dir} is in memory (tmpfs), so each copy of the driver counts against nri-gpu's memory limit",
		Fix:     "Set --state-dir (Helm: stateDir) to a folder on a disk",
	}
	HookDamaged = Fault{
		Code: "hook-damaged", Severity: Error,
		Message: "the hook {path} is missing or damaged, so GPU containers cannot start",
		Fix:     "`nri-gpu run` puts it back within seconds; if this stays, read its log",
	}
	RunDirUnusable = Fault{
		Code: "run-dir-unusable", Severity: Warning,
		Message: "the host's /run cannot be written, so the CDI spec and the GPU Operator's files may be missing or stale: {cause}",
		Fix:     "Free some space in /run, or reboot the node",
	}
)

// Faults of NVML and of the GPUs.
var (
	NVMLUnresponsive = Fault{
		Code: "nvml-unresponsive", Severity: Error,
		Message: "{cause}",
		Fix:     checkXid + "; if many GPUs are merely slow to wake, raise --nvml-timeout",
	}
	NVMLFailed = Fault{
		Code: "nvml-failed", Severity: Error,
		Message: "NVML cannot be used: {cause}",
		Fix:     checkXid,
	}
	NVMLVersionMismatch = Fault{
		Code: "version-mismatch", Severity: Error,
		Message: "{cause}",
		Fix:     "Reboot, so that the kernel module and the libraries are of one version",
	}
	PersistencedAbsent = Fault{
		Code: "persistenced-absent", Severity: Error,
		Message: "this is a confidential virtual machine, whose GPUs can be initialized only once, and nvidia-persistenced has not opened them yet",
		Fix:     "nri-gpu waits, and does not touch them. Start `nvidia-persistenced --uvm-persistence-mode` on the host",
	}
	NoGPUListed = Fault{
		Code: "gpu-lost", Severity: Error,
		Message: "NVML lists none of the node's GPUs",
		Fix:     checkXid,
	}
	GPULost = Fault{
		Code: "gpu-lost", Severity: Error,
		Message: "{gpu} cannot be used: {reason}",
		Fix:     "Unless it has left the bus, try " + resetCommand + ". " + checkXid,
	}
	GPUResetting = Fault{
		Code: "gpu-resetting", Severity: Error,
		Message: "{gpu} is withdrawn while it is being reset",
		Fix:     "Wait: it returns by itself. If it has not after five minutes, the reset hangs; drain and reboot the node",
	}
	GPUUnhealthy = Fault{
		Code: "gpu-unhealthy", Severity: Error,
		Message: "{gpu} cannot be used: {reason}",
		Fix: "End the pods that use it, and {action}; a reboot does that too. To reset it, run " + resetCommand +
			". It returns by itself when it is well, but an older driver cannot say so: there, reset it or reboot. To do without it, set " + excludeFlag,
	}
	FabricNotReady = Fault{
		Code: "fabric-not-ready", Severity: Error,
		Message: "{gpu} is not ready: {reason}",
		Fix: "Wait for nvidia-fabricmanager, or install it; if the GPU was passed through without its NVSwitches, " +
			"put `options nvidia NVreg_NvLinkDisable=1` in /etc/modprobe.d/nvidia.conf, and reboot",
		TalosFix: "Wait for nvidia-fabricmanager, or install it; if the GPU was passed through without its NVSwitches, " +
			"run `talosctl edit machineconfig`, add NVreg_NvLinkDisable=1 to the parameters of the nvidia module, and reboot",
	}
	KernelLogUnreadable = Fault{
		Code: "kernel-log-unreadable", Severity: Warning,
		Message: "a GPU that fails is noticed only at the next NVML pass, because the kernel's log cannot be read: {cause}",
		Fix:     "Run nri-gpu as root in a privileged container, with the host's /dev",
	}
)

// Faults of containerd and its containers.
var (
	NRIUnavailable = Fault{
		Code: "nri-unavailable", Severity: Error,
		Message: "containerd's NRI cannot be reached, so containers start without their GPUs: {cause}",
		Fix:     "{advice}",
	}
	NRIOff = Fault{
		Code: "nri-off", Severity: Warning,
		Message: "containerd's NRI is off. The built-in device plugin and DRA driver work without it, but annotations and other programs' plugins and drivers need it",
		Fix:     "Nothing, unless you use those. {advice}",
	}
	CRIAbsent = Fault{
		Code: "cri-unavailable", Severity: Warning,
		Message: "explain, restarts of missed containers and the removal of old drivers will not work: {cause}",
		Fix:     "Check that containerd runs. If its socket is not in the usual place, nor in that of k3s, RKE2, k0s or MicroK8s, set --cri-socket (Helm: criSocket)",
	}
	CRIFailed = Fault{
		Code: "cri-unavailable", Severity: Warning,
		Message: "explain, restarts of missed containers and the removal of old drivers will not work: {cause}",
		Fix:     checkNodeLoad,
	}
	ContainersUnreadable = Fault{
		Code: "containers-unreadable", Severity: Warning,
		Message: "containerd cannot describe these containers, so it is not known whether they have or lack a GPU: {containers} ({cause})",
		Fix:     checkNodeLoad + ". If this stays, delete their pods",
	}
	ContainersTooLarge = Fault{
		Code: "containers-too-large", Severity: Warning,
		Message: "this node's containers have {size} MiB of variables and other settings, and the limit is {limit} MiB; each connect of an NRI plugin holds up new containers{largest}",
		Fix:     lowerServiceSize,
	}
	ListingAbandoned = Fault{
		Code: "containers-too-large", Severity: Error,
		Message: "containerd gave up sending its containers after {size} MiB, so nri-gpu cannot connect, and tries less and less often{largest}",
		Fix:     lowerServiceSize,
	}
	PluginNotRunning = Fault{
		Code: "plugin-not-serving", Severity: Error,
		Message: "`nri-gpu run` is not running on this node, so containers start without their GPUs",
		Fix:     "Run `kubectl -n nri-gpu get pods -o wide`; if this node has no pod, run `kubectl label node NODE nvidia.com/gpu.present=true`",
	}
	PluginNotServing = Fault{
		Code: "plugin-not-serving", Severity: Error,
		Message: "`nri-gpu run` is running, but cannot inject yet",
		Fix:     "Wait 15 seconds, and then read its log",
	}
	ContainersMissed = Fault{
		Code: "containers-missed", Severity: Warning,
		Message: "these containers were created while nri-gpu was away, and lack their GPUs: {containers}",
		Fix: "Delete their pods. --missed-containers restart fixes only those that surely lack them and surely come back; " +
			`annotate other pods with nri-gpu.io/restart-if-missed: "true"`,
	}
	ContainersNeedNRI = Fault{
		Code: "containers-missed", Severity: Warning,
		Message: "these containers need NRI, for an annotation, a claim or another device plugin, and lack their GPUs: {containers}",
		Fix:     "Turn NRI on, as the finding nri-off says, and delete their pods; or give them `nvidia.com/gpu: 1` in resources.limits",
	}
	SandboxedPod = Fault{
		Code: "sandboxed-pod", Severity: Warning,
		Message: "these containers hold a GPU of the built-in device plugin or DRA driver under another runtime handler: {containers}",
		Fix:     "Kata and gVisor cannot use its CDI spec: set devicePlugin.provider: nvidia. If the handler is runc or crun by another name, add it to runtimeHandlers",
	}
)

// Faults of the kubelet and of other programs.
var (
	GPUsNotOffered = Fault{
		Code: "gpus-not-offered", Severity: Error,
		Message: notOffered,
		Fix:     "Check this node's device plugin pod: `kubectl -n nri-gpu get pods -o wide`, and its log. If that runs, delete it, so that it registers again",
	}
	BuiltinPluginDropped = Fault{
		Code: "gpus-not-offered", Severity: Error,
		Message: notOffered,
		Fix:     checkBuiltin,
	}
	BuiltinPluginFailed = Fault{
		Code: "gpus-not-offered", Severity: Error,
		Message: notOffered + ": {cause}",
		Fix:     checkBuiltin,
	}
	RecordsUnreadable = Fault{
		Code: "records-unreadable", Severity: Error,
		Message: "{cause}",
		Fix:     "If Kubernetes was just upgraded, upgrade nri-gpu; if the file is damaged, drain the node and restart the kubelet",
	}
	DeviceRecordMissing = Fault{
		Code: "records-missing", Severity: Warning,
		Message: "a device plugin is at work, but the kubelet's record {path} does not exist, so its pods cannot be given their GPUs",
		Fix:     "Restart the device plugin, so that the kubelet writes the record again, and create those pods again",
	}
	WrongKubeletDir = Fault{
		Code: "records-missing", Severity: Warning,
		Message: "{given} is not the kubelet's folder, so the pods' DRA claims are not known",
		Fix:     "Set --kubelet-dir (Helm: kubeletDir) to {right}",
	}
	CDISpecBroken = Fault{
		Code: "cdi-spec-broken", Severity: Warning,
		Message: "containers that use the CDI spec {file} will fail or lack their GPU: {cause}",
		Fix:     "Restart the program that wrote it, with the driver root {root}, the device root / and the hook {hook} (NVIDIA_CDI_HOOK_PATH); deploy/values has those settings",
	}
	ValidatorClash = Fault{
		Code: "validator-clash", Severity: Warning,
		Message: "the GPU Operator's driver-ready names the driver root {theirs}, and nri-gpu would write {ours} there",
		Fix:     "Set the operator's hostPaths.driverInstallDir to {ours}, or, if it has its own driver, set --validator-files=false (Helm: validatorFiles)",
	}
	OperatorOnHostRoot = Fault{
		Code: "validator-clash", Severity: Warning,
		Message: "the GPU Operator's DRA mode takes / for the driver root, and its DRA driver does not find the libraries in {dir}",
		Fix:     "No value of the operator changes that. Run the DRA driver from its own chart, beside the operator: deploy/values/gpu-operator-and-dra-driver",
	}
	DRAAndDevicePlugin = Fault{
		Code: "two-allocators", Severity: Error,
		Message: "NVIDIA's DRA driver and a device plugin both offer this node's GPUs, and neither knows of the other, so one GPU can go to two pods",
		Fix: "To keep the DRA driver, which from Kubernetes 1.36 serves nvidia.com/gpu too, set devicePlugin.enabled=false in {chart}. " +
			"To keep the device plugin, set resources.gpus.enabled=false in the DRA driver's chart",
	}
	TwoDevicePlugins = Fault{
		Code: "two-allocators", Severity: Warning,
		Message: "another device plugin ({sockets}) runs beside the built-in one; unless their settings are the same, one GPU can go to two pods",
		Fix:     "Uninstall it, or set devicePlugin.enabled=false in the GPU Operator's chart. To keep it, as for HAMi, set devicePlugin.enabled=false in nri-gpu's chart",
	}
)

// Why the kubectl plugin could not check a node.
var (
	NotRunning = Fault{
		Code: "not-running", Severity: Error,
		Message: "{cause}",
		Fix:     "{advice}",
	}
	NoAnswer = Fault{
		Code: "no-answer", Severity: Error,
		Message: "{cause}",
		Fix:     "Check the node with `kubectl describe node NODE`; if it is only slow, raise --timeout",
	}
	PermissionMissing = Fault{
		Code: "permission-missing", Severity: Error,
		Message: "{cause}",
		Fix:     "Ask an administrator for it; docs/kubectl.md lists what each command needs",
	}
)

// Settings that have no effect. Each is a warning, because the node works as it would without the setting.
var (
	ConfigIgnored = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "in the device plugin's config (Helm: devicePlugin.config), {problem}",
		Fix:     "{fix}",
	}
	NVIDIAsConfigWrong = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "NVIDIA's device plugin will refuse its config, or leave a part of it out: {error}",
		Fix:     "Correct devicePlugin.config",
	}
	ConfigChanged = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "{file} has changed since nri-gpu read it, and the change has no effect yet",
		Fix:     "Restart nri-gpu",
	}
	HelmValueIgnored = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "in the Helm values, {problem}",
		Fix:     "Remove it from the values, or remove that cause",
	}
	UnknownVariable = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "the variable {name} is not one of this release's, so it has no effect",
		Fix:     "Correct its spelling (Helm: env). Each flag of `nri-gpu run --help` has a variable: --state-dir is NRI_GPU_STATE_DIR",
	}
	ParametersWithoutModules = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "--module-parameters (Helm: moduleParameters) has no effect, because --modules (Helm: modules) names no module to load",
		Fix:     "Set the parameters where the host loads its modules, and remove them here",
	}
	ParameterNotApplied = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message:  "{parameter} in --module-parameters (Helm: moduleParameters) has no effect: the module {module} is already loaded, with the value {value}",
		Fix:      "Add `options {module} {parameter}` to a file in the host's /etc/modprobe.d, and reboot",
		TalosFix: "Add {parameter} to the parameters of the kernel module {module} in the machine config, and reboot",
	}
	ModuleNotLoaded = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message:  "the module {module} is in --modules (Helm: modules), and is not loaded",
		Fix:      "Check its spelling. nri-gpu's log says why it did not load",
		TalosFix: "Check its spelling, and add it to the kernel modules of the machine config",
	}
	ToolDirsEmpty = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "--tool-dirs (Helm: toolDirs) has no effect, because none of NVIDIA's tools is in {folders}",
		Fix:     "Name the host's folder that holds nvidia-smi, or remove the setting",
	}
	ExcludedButDRA = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: excludeFlag + " has no effect on NVIDIA's DRA driver, which can still give out {gpus}",
		Fix:     "Leave that GPU out with a selector in the DeviceClass, and take it out of the list",
	}
)

// Faults of the NVLink fabric.
var (
	IMEXDomainBroken = Fault{
		Code: "imex-domain-broken", Severity: Warning,
		Message: "nvidia-imex ended abruptly, so the driver gives out no memory that is shared between nodes; the GPUs work, and stay in service",
		Fix:     "End the jobs that share GPU memory with this node, on every node of its IMEX domain, and then start nvidia-imex again",
	}
	NVSwitchFailed = Fault{
		Code: "nvswitch-error", Severity: Warning,
		Message: "the NVSwitch at {address} reported the fatal error SXid {sxid} at {time}, so jobs that use several GPUs may fail",
		Fix: "If they do, drain and reboot the node. The log of nvidia-fabricmanager says more, and NVIDIA's Fabric Manager guide lists each SXid. " +
			"This warning ends after a day",
	}
)

// Faults of the chart's pods, which only the kubectl plugin sees.
var (
	RolloutStuck = Fault{
		Code: "rollout-stuck", Severity: Error,
		Message: "the rollout of {program} is stuck, and its old pod still runs with the old settings. The new pod {cause}",
		Fix:     "Correct that and run `helm upgrade` again, or go back with `helm rollback`. {command} says more",
	}
	DevicePluginFailing = Fault{
		Code: "device-plugin-failing", Severity: Warning,
		Message: "the pod of NVIDIA's device plugin {cause}",
		Fix:     "If an upgrade began this, correct the chart's devicePlugin values, or go back with `helm rollback`. {command} says more",
	}
)

// Faults of the kubelet and of other programs.
var (
	OnlyDRAOffers = Fault{
		Code: "gpus-not-offered", Severity: Warning,
		Message: "NVIDIA's DRA driver gives out this node's GPUs, and the device plugin that nri-gpu's settings also ask for offers none",
		Fix: "Set devicePlugin.enabled=false in nri-gpu's chart: from Kubernetes 1.36 the DRA driver serves nvidia.com/gpu too. " +
			"To use the device plugin instead, first set resources.gpus.enabled=false in the DRA driver's chart",
	}
)

// Faults of containerd's config.
var (
	CDIOff = Fault{
		Code: "cdi-not-read", Severity: Error,
		Message:  "containerd has CDI turned off, and would start a container without its GPU" + noGPUOffered,
		Fix:      "Set enable_cdi = true" + thenRestart + orUseNRI,
		TalosFix: "Remove the line enable_cdi = false" + inMachineConfig + orUseNRI,
	}
	NoCDIDirWritable = Fault{
		Code: "cdi-not-read", Severity: Error,
		Message:  "containerd reads CDI specs from no folder that nri-gpu can write (cdi_spec_dirs is {dirs})" + noGPUOffered,
		Fix:      `Add "/run/cdi" to cdi_spec_dirs` + thenRestart + orUseNRI,
		TalosFix: `Add "/run/cdi" to cdi_spec_dirs` + inMachineConfig + orUseNRI,
	}
	SpecCopyFailed = Fault{
		Code: "cdi-not-read", Severity: Error,
		Message: "the CDI spec cannot be kept where containerd reads it, so the built-in device plugin and DRA driver can offer no GPU: {cause}",
		Fix:     `Free some space there, or add "/run/cdi" to cdi_spec_dirs in containerd's config`,
	}
	NVIDIAHandlerIsDefault = Fault{
		Code: "nvidia-runtime", Severity: Warning,
		Message: "containerd's default handler, {handler}, is NVIDIA's runtime, so every CUDA image gets all GPUs, with or without an allocation",
		Fix:     "Once every GPU pod has a limit and has been created under nri-gpu, remove default_runtime_name from containerd's config: see docs/migration.md",
	}
	NVIDIAHandlerInUse = Fault{
		Code: "nvidia-runtime", Severity: Warning,
		Message: "these pods run under NVIDIA's runtime, which bypasses nri-gpu's rules and lets a pod name any GPU: {pods}",
		Fix: "Do not just delete their RuntimeClass, which breaks the Deployments that name it: " +
			"replace it through runtimeClassAlias.enabled, in the order of docs/migration.md, and then re-create the pods",
	}
)
