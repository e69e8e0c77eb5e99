package diagnose

// Faults of the built-in DRA driver, and of other allocators beside it.
var (
	DRADriverAbsent = Fault{
		Code: "gpus-not-offered", Severity: Error,
		Message: "the built-in DRA driver has no socket in {dir}/plugins_registry, so no claim can get a GPU",
		Fix: "Read the log of the container nri-gpu-kube in this node's pod of nri-gpu. " +
			"If the kubelet's --root-dir is not /var/lib/kubelet, name it in the Helm value kubeletDir",
	}
	TwoDRADrivers = Fault{
		Code: "two-allocators", Severity: Error,
		Message: "NVIDIA's DRA driver runs on this node, or pods still have its claims, so the built-in DRA driver offers none and prepares no claim",
		Fix: "To keep NVIDIA's, set dra.enabled=false in nri-gpu's chart. " +
			"To move to the built-in one, end the pods that have NVIDIA's claims, and then set resources.gpus.enabled=false in its chart",
	}
	DRAAndOtherPlugin = Fault{
		Code: "two-allocators", Severity: Error,
		Message: "the built-in DRA driver and another device plugin ({sockets}) both offer this node's GPUs, so one GPU can go to two pods",
		Fix:     "Remove that device plugin; the GPU Operator's goes with devicePlugin.enabled=false in its chart. Or set dra.enabled=false in nri-gpu's chart",
	}
)
