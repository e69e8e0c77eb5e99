package rules

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/yamlfile"
)

// The limits of the settings. A GPU has limits of its own, which only its node knows.
const (
	MaxShares   = 1024
	MaxWatts    = 10000
	MaxProfiles = 16
)

const (
	defaultDomain = "nvidia.com"
	// A quota puts "requests." before a resource's name, and the domain must still fit in 253 characters.
	quotaPrefix     = "requests."
	maxDomainLength = 253 - len(quotaPrefix)
)

var (
	wholeNumber = regexp.MustCompile(`^([1-9]\d*)(?:\.0+)?$`)
	wholeWatts  = regexp.MustCompile(`(?i)^([1-9]\d*)(?:\.0+)? ?(?:w|watts)?$`)

	resourceDomain = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	resourceName   = regexp.MustCompile(`^[[:alnum:]]([-\w.]{0,61}[[:alnum:]])?$`)

	// migProfile takes a profile as nvidia-smi lists it, and with the prefix of its resource.
	migProfile = regexp.MustCompile(`^(?:(?:nvidia\.com/)?mig[- ])?([1-8]g\.[1-9]\d{0,3}gb(?:\+me|\+me\.all|\+gfx|-me)?)$`)
)

func parseShares(e yamlfile.Entry) (int, error) {
	return parseNumber(e, wholeNumber, MaxShares, fmt.Sprintf("a whole number from 1 to %d, where 1 keeps the GPU whole", MaxShares))
}

func parseWatts(e yamlfile.Entry) (int, error) {
	return parseNumber(e, wholeWatts, MaxWatts, fmt.Sprintf("a whole number of watts from 1 to %d, such as 250", MaxWatts))
}

func parseNumber(e yamlfile.Entry, form *regexp.Regexp, limit int, wanted string) (int, error) {
	text, err := word(e, wanted)
	if err != nil {
		return 0, err
	}
	parts := form.FindStringSubmatch(text)
	if parts == nil {
		return 0, mustBe(e, wanted)
	}
	number, err := strconv.Atoi(parts[1])
	if err != nil || number > limit {
		return 0, mustBe(e, wanted)
	}
	return number, nil
}

func parseOffer(e yamlfile.Entry) (Allocator, error) {
	const wanted = "limit, claim or none"
	text, err := word(e, wanted)
	if err != nil {
		return "", err
	}
	offer := Allocator(strings.ToLower(text))
	if !slices.Contains([]Allocator{Limit, Claim, None}, offer) {
		return "", mustBe(e, wanted)
	}
	return offer, nil
}

// parseResource keeps a name that Kubernetes takes as it is, because a pod must ask for it in the same letter case.
func parseResource(e yamlfile.Entry) (string, error) {
	const wanted = "a name such as nvidia.com/gpu.shared or example.com/transcoder, with at most 63 letters, digits and . _ - after the slash"
	text, err := word(e, wanted)
	if err != nil {
		return "", err
	}
	domain, name, hasDomain := strings.Cut(text, "/")
	if !hasDomain {
		domain, name = defaultDomain, strings.ToLower(text)
	}
	if domain != strings.ToLower(domain) {
		domain, name = strings.ToLower(domain), strings.ToLower(name)
	}
	switch {
	case len(domain) > maxDomainLength || !resourceDomain.MatchString(domain) || !resourceName.MatchString(name):
		return "", mustBe(e, wanted)
	case strings.HasSuffix(domain, "kubernetes.io") || strings.HasPrefix(domain, quotaPrefix):
		return "", mustBe(e, "in a domain that Kubernetes does not keep for itself, such as nvidia.com or your own")
	}
	return domain + "/" + name, nil
}

func parseProfiles(e yamlfile.Entry) ([]string, error) {
	const wanted = "a list with a profile for each MIG device, such as [3g.40gb, 2g.20gb, 1g.10gb+me], or [] to turn MIG off"
	profiles := []string{}
	for _, item := range oneOrMany(e) {
		text, err := word(item, wanted)
		if err != nil {
			return nil, err
		}
		// nvidia-smi takes its profiles with commas between them.
		for given := range strings.SplitSeq(strings.ToLower(text), ",") {
			parts := migProfile.FindStringSubmatch(strings.TrimSpace(given))
			if parts == nil {
				return nil, fmt.Errorf("%s has %.60q, which is no profile's name; write %s. `nri-gpu smi -- mig -lgip` lists a GPU's profiles", item, given, wanted)
			}
			profiles = append(profiles, parts[1])
		}
		if len(profiles) > MaxProfiles {
			return nil, fmt.Errorf("%s has over %d profiles; list those of one GPU, and each GPU that matches gets them all", e, MaxProfiles)
		}
	}
	return profiles, nil
}
