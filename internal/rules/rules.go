// Package rules says what each GPU is for. All of it is pure: it reads no file, no clock and no GPU.
// The node, the side that talks to Kubernetes and the kubectl plugin all go by it.
package rules

import (
	"slices"
	"strings"
)

// Allocator is who gives a GPU to pods. A GPU has exactly one.
type Allocator string

// The values of the key offer.
const (
	// Limit is the built-in device plugin.
	Limit Allocator = "limit"
	// Claim is the built-in DRA driver.
	Claim Allocator = "claim"
	// None keeps the GPU from pods.
	None Allocator = "none"
)

// Settings is what a rule says of a GPU. A field with its zero value says nothing.
type Settings struct {
	Offer    Allocator `json:"offer,omitempty"`
	Resource string    `json:"resource,omitempty"`
	// Shares is how many pods may have the GPU, or each of its MIG devices, at once. 1 keeps it whole.
	Shares int `json:"shares,omitempty"`
	// MIG holds the profiles, in lower case. An empty list turns MIG off, and nil leaves it alone.
	MIG             []string `json:"mig,omitzero"`
	PowerLimitWatts int      `json:"powerLimitWatts,omitempty"`
}

// Rule gives settings to the GPUs that it matches.
type Rule struct {
	// Source names the rule to a person, as "rule 2" does.
	Source string
	Match  Match
	Settings

	// ForResource limits a rule of the device plugin's config to the devices that have this name by default.
	ForResource string
	// Rename adds ".shared" to that name, if the shares are this rule's.
	Rename bool
	// Excludes marks the rule of --exclude-gpus. No later rule applies to its GPUs.
	Excludes bool
}

// GPU is what rules need to know of one.
type GPU struct {
	UUID, PCI, Model string
	MIGMode          bool
	MIG              []MIGDevice
}

// MIGDevice is one partition of a GPU. Profile is empty if NVML does not give it.
type MIGDevice struct{ UUID, Profile string }

// Set is all of a node's rules, in their order.
type Set struct {
	Node  string
	Rules []Rule
	// Default is the allocator of a GPU for which no rule names one. It is empty where another program gives out the GPUs.
	Default Allocator
	// MIGStrategy is that of the device plugin's config: "single", "mixed", or anything else for none.
	MIGStrategy string
}

// Sources holds the Source of the rule that gave each setting, by the setting's key, such as "shares".
type Sources map[string]string

// For returns a GPU's settings. For each one, the first rule that matches and has it wins.
func (set Set) For(gpu GPU) (Settings, Sources) {
	var s Settings
	sources := Sources{}
	for _, rule := range set.Rules {
		if rule.ForResource != "" || !rule.Match.Matches(set.Node, gpu) {
			continue
		}
		wins := func(key string, ruleHasIt bool) bool {
			if !ruleHasIt || sources[key] != "" {
				return false
			}
			sources[key] = rule.Source
			return true
		}
		if wins("offer", rule.Offer != "") {
			s.Offer = rule.Offer
		}
		if wins("resource", rule.Resource != "") {
			s.Resource = rule.Resource
		}
		if wins("shares", rule.Shares != 0) {
			s.Shares = rule.Shares
		}
		if wins("mig", rule.MIG != nil) {
			s.MIG = rule.MIG
		}
		if wins("powerLimitWatts", rule.PowerLimitWatts != 0) {
			s.PowerLimitWatts = rule.PowerLimitWatts
		}
		if rule.Excludes {
			break
		}
	}
	if s.Offer == "" {
		s.Offer = set.Default
	}
	return s, sources
}

// Exclusions returns the rule of --exclude-gpus for each UUID or PCI address.
func Exclusions(ids []string) []Rule {
	var all []Rule
	for _, id := range ids {
		rule := Rule{Source: "--exclude-gpus", Settings: Settings{Offer: None}, Excludes: true}
		if strings.Contains(id, ":") {
			rule.Match.PCI = []string{id}
		} else {
			rule.Match.UUID = []string{id}
		}
		all = append(all, rule)
	}
	return all
}

// Excludes reports whether --exclude-gpus names a GPU. The kernel knows enough to ask that, before NVML has answered.
func (set Set) Excludes(uuid, busID string) bool {
	return slices.ContainsFunc(set.Rules, func(rule Rule) bool {
		return rule.Excludes && rule.Match.Matches(set.Node, GPU{UUID: uuid, PCI: busID})
	})
}
