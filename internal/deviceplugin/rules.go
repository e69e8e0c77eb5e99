package deviceplugin

import (
	"maps"
	"slices"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// AddTo returns the set with the config as its last rules.
func (c Config) AddTo(set rules.Set) rules.Set {
	set.MIGStrategy = c.MIGStrategy
	set.Rules = slices.Clone(set.Rules)
	for _, resource := range slices.Sorted(maps.Keys(c.Replicas)) {
		set.Rules = append(set.Rules, rules.Rule{
			Source:      "the device plugin's config",
			Settings:    rules.Settings{Shares: c.Replicas[resource]},
			ForResource: resource,
			Rename:      c.Rename,
		})
	}
	return set
}
