package diagnose

// Faults of the rules that say what each GPU is for.
var (
	RulePending = Fault{
		Code: "rule-pending", Severity: Warning,
		Message: "a change of {gpu} waits, because it is held by {holders}",
		Fix:     "It applies by itself once the GPU is free. To hasten that, cordon the node and end those pods",
	}
	RuleAwaitsKubelet = Fault{
		Code: "rule-pending", Severity: Warning,
		Message: "a change of {gpu} waits, because it is not known who holds it: {cause}",
		Fix:     "It applies by itself once that is known, and the GPU is free. Check that the kubelet and containerd run",
	}
	RuleApplying = Fault{
		Code: "rule-pending", Severity: Error,
		Message: "{gpu} is withdrawn while its MIG devices are changed, as {rule} says",
		Fix:     "Wait: it returns by itself",
	}
	MIGImpossible = Fault{
		Code: "rule-failed", Severity: Warning,
		Message: "{gpu} is left as it was, because it cannot have the MIG profiles of {rule}: {cause}",
		Fix:     "Change that rule's mig, or narrow its match so that it leaves this GPU out",
	}
	MIGChangeFailed = Fault{
		Code: "rule-failed", Severity: Warning,
		Message: "{gpu} has not got the MIG profiles of {rule}: {cause}",
		Fix:     "{fix}",
	}
	MIGOfferedWhole = Fault{
		Code: "mig-offered-whole", Severity: Warning,
		Message: "{gpu} is in MIG mode and is offered whole, so a pod that gets it finds no CUDA device",
		Fix:     "Give it a rule with mig: [] to turn MIG off, or with its profiles to offer those. Or set flags.migStrategy: mixed in devicePlugin.config",
	}
	PowerLimitFailed = Fault{
		Code: "rule-failed", Severity: Warning,
		Message: "{gpu} has not got the power limit of {rule}: {cause}",
		Fix:     "Change that rule's powerLimitWatts, or narrow its match so that it leaves this GPU out",
	}
)
