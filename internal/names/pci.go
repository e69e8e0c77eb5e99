package names

import (
	"cmp"
	"regexp"
	"strings"
)

var pciAddress = regexp.MustCompile(`^(?:0*([[:xdigit:]]{4,8}):)?([[:xdigit:]]{2}:[[:xdigit:]]{2})(\.[0-7])?$`)

// BusID returns a PCI address as sysfs writes it, or "" for other text. It takes those of lspci and nvidia-smi too.
func BusID(text string) string {
	parts := pciAddress.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return ""
	}
	return cmp.Or(parts[1], "0000") + ":" + parts[2] + cmp.Or(parts[3], ".0")
}
