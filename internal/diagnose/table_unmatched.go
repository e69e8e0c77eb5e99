package diagnose

// Settings that no GPU of the whole cluster matches. Only the kubectl plugin sees enough to know that.
var (
	RuleMatchesNothing = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "{rule} of gpus matches no GPU in the cluster",
		Fix: "Compare its match with `kubectl nri-gpu status -o wide`. A name must match in whole, so write a part of a model as \"*A100*\". " +
			"A rule for nodes that are not there now does no harm",
	}
	ExclusionMatchesNothing = Fault{
		Code: "setting-ignored", Severity: Warning,
		Message: "{id} in " + excludeFlag + " names no GPU in the cluster, so it keeps none from pods",
		Fix:     "Correct it, or remove it. `kubectl nri-gpu status -o json` has each GPU's uuid and busID",
	}
)
