package rules

// PluginConfig is what the config of the node's device plugin, ours or NVIDIA's, says of resources. Its JSON is a part of the snapshot's.
type PluginConfig struct {
	// MIGStrategy is "single", "mixed", or anything else for none.
	MIGStrategy string `json:"migStrategy,omitempty"`
	// Replicas is by resource. Rename adds ".shared" to the name of such a resource.
	Replicas map[string]int `json:"replicas,omitempty"`
	Rename   bool           `json:"rename,omitempty"`
}
