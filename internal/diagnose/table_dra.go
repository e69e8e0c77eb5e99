package diagnose

// Faults of other allocators beside the built-in DRA driver.
var (
	TwoDRADrivers = Fault{
		Code: "two-allocators", Severity: Error,
		Message: "NVIDIA's DRA driver gives out this node's GPUs, so the built-in DRA driver offers none and prepares no claim",
		Fix: "To keep NVIDIA's, set dra.enabled=false in nri-gpu's chart. " +
			"To move to the built-in one, end the pods that have NVIDIA's claims, and then set resources.gpus.enabled=false in its chart",
	}
	DRAAndOtherPlugin = Fault{
		Code: "two-allocators", Severity: Error,
		Message: "the built-in DRA driver and another device plugin ({sockets}) both offer this node's GPUs, so one GPU can go to two pods",
		Fix:     "Remove that device plugin; the GPU Operator's goes with devicePlugin.enabled=false in its chart. Or set dra.enabled=false in nri-gpu's chart",
	}
)
