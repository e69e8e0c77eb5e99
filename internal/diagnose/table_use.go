package diagnose

// UseUnknown is the one fault of the use metrics.
var UseUnknown = Fault{
	Code: "use-unknown", Severity: Warning,
	Message: "the metrics lack the GPUs' use: {cause}",
	Fix:     "No container is affected, and nri-gpu tries again. If it lasts, run `kubectl nri-gpu smi NODE`; if that hangs or fails too, drain and reboot the node",
}
