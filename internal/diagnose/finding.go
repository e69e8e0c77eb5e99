// Package diagnose names what is wrong with a node, and how to fix it.
// The doctor, the logs, the refusals and the metrics all use its findings.
package diagnose

import (
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
)

// The severities. An error keeps some or all GPU containers from being served, and makes the node not ready.
const (
	Error   = "error"
	Warning = "warning"
)

// The codes. Each has an entry in docs/troubleshooting.md.
const (
	NoGPU               = "no-gpu"
	ModulesNotLoaded    = "modules-not-loaded"
	DriverFilesMissing  = "driver-files-missing"
	FilesLeftOut        = "files-left-out"
	VersionMismatch     = "version-mismatch"
	OpenModulesRequired = "open-modules-required"
	CardUnsupported     = "card-unsupported"
	CardNotBound        = "card-not-bound"
	SELinuxEnforcing    = "selinux-enforcing"
	TwoAllocators       = "two-allocators"
	DeviceNodesMissing  = "device-nodes-missing"
	FabricNotReady      = "fabric-not-ready"
	GPULost             = "gpu-lost"
	GPUUnhealthy        = "gpu-unhealthy"
	KernelLogUnreadable = "kernel-log-unreadable"
	GPUsNotOffered      = "gpus-not-offered"
	SandboxedPod        = "sandboxed-pod"
	NRIOff              = "nri-off"
	NVMLUnresponsive    = "nvml-unresponsive"
	NVMLFailed          = "nvml-failed"
	StateDirUnusable    = "state-dir-unusable"
	StateDirClosed      = "state-dir-closed"
	StateDirInMemory    = "state-dir-in-memory"
	HookDamaged         = "hook-damaged"
	RunDirUnusable      = "run-dir-unusable"
	PersistencedAbsent  = "persistenced-absent"
	ContainersTooLarge  = "containers-too-large"
	RecordsMissing      = "records-missing"
	NRIUnavailable      = "nri-unavailable"
	CRIUnavailable      = "cri-unavailable"
	PluginNotServing    = "plugin-not-serving"
	ContainersMissed    = "containers-missed"
	RecordsUnreadable   = "records-unreadable"
	CDISpecBroken       = "cdi-spec-broken"
	ValidatorClash      = "validator-clash"
	NVIDIARuntime       = "nvidia-runtime"
)

// Finding is one fault.
type Finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
	// Fix is one line, which a patch to paste may follow.
	Fix string `json:"fix"`
}

// String gives the finding in one line, as a pod's events need it.
func (f Finding) String() string {
	fix, _, more := strings.Cut(f.Fix, "\n")
	if more {
		fix = strings.TrimSuffix(fix, ":") + " (`nri-gpu doctor` prints it)"
	}
	return "[" + f.Code + "] " + f.Message + ". " + fix
}

// Log writes the finding as one entry.
func (f Finding) Log(log logrus.FieldLogger) {
	entry := log.WithFields(logrus.Fields{"code": f.Code, "fix": f.Fix})
	if f.Severity == Error {
		entry.Error(f.Message)
	} else {
		entry.Warn(f.Message)
	}
}

// Findings is all that is wrong.
type Findings []Finding

// Blocker returns the first error, or nil.
func (fs Findings) Blocker() *Finding {
	if i := slices.IndexFunc(fs, func(f Finding) bool { return f.Severity == Error }); i >= 0 {
		return &fs[i]
	}
	return nil
}

// Has reports whether any finding has one of the codes.
func (fs Findings) Has(codes ...string) bool {
	return slices.ContainsFunc(fs, func(f Finding) bool { return slices.Contains(codes, f.Code) })
}
