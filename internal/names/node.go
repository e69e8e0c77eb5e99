package names

// What nri-gpu-kube puts on a Node, besides its labels.
const (
	// FieldManager is its name in the Node's managedFields, which say what is ours.
	FieldManager = "nri-gpu-kube"
	// HealthCondition is the type of its condition.
	HealthCondition = "GPUsHealthy"
	// TakenLabels is an annotation. It lists, as KEY=VALUE,..., our labels that another has set to another value.
	TakenLabels = "nri-gpu.io/taken-labels"
)
