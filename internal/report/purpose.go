package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// Purpose is what the rules make of a GPU or of a MIG device. A MIG device has the settings of its GPU.
type Purpose struct {
	Index  string `json:"index"`
	UUID   string `json:"uuid"`
	Parent string `json:"parent,omitempty"`
	// Offer, Resource and Shares say how a pod gets the device now. Offer is empty if nri-gpu does not give it out.
	Offer    rules.Allocator `json:"offer,omitempty"`
	Resource string          `json:"resource,omitempty"`
	Shares   int             `json:"shares,omitempty"`
	// Settings is what the rules want, Sources names the rule of each, and Failed holds the keys of those that the GPU has refused.
	Settings rules.Settings `json:"settings,omitzero"`
	Sources  rules.Sources  `json:"sources,omitempty"`
	Failed   []string       `json:"failed,omitempty"`
	// Change is set until the settings are in service, and WaitsFor names the holders that stand in their way.
	Change   rules.Phase `json:"change,omitempty"`
	WaitsFor []string    `json:"waitsFor,omitempty"`
}

// NewPurpose takes the assignment of the device's GPU, and what NVML has said of it.
func NewPurpose(d Device, a rules.Assignment, check rules.Check) Purpose {
	p := Purpose{Index: d.Index, UUID: d.UUID, Parent: d.Parent, Settings: a.Settings, Sources: a.Sources, Change: a.Phase, WaitsFor: a.Holders}
	for _, offer := range a.Offers {
		if offer.UUID == d.UUID && a.Open() {
			p.Offer = offer.By
			p.Resource = offer.Resource
			p.Shares = offer.Shares
		}
	}
	if check.MIGImpossible != "" || a.Failure != nil {
		p.Failed = append(p.Failed, "mig")
	}
	if check.PowerFailure != "" {
		p.Failed = append(p.Failed, "powerLimitWatts")
	}
	return p
}

// offerCell says how a pod gets the device.
func (p Purpose) offerCell() string {
	name := p.Resource
	switch {
	case p.Offer == rules.Claim:
		name = "a claim"
	case p.Offer == "" && p.Settings.Offer == "":
		return "another program says"
	case p.Offer == "":
		return "-"
	}
	// The old allocator may no longer run.
	if p.Offer != p.Settings.Offer && p.Change == rules.Pending {
		name = "held as " + name
	}
	if p.Shares > 0 {
		return name + ", " + Count(p.Shares, "share")
	}
	return name
}

// rulesCell gives each setting after its rule, as in "rule 1: shares 4; rule 2: powerLimitWatts 250".
func (p Purpose) rulesCell() string {
	s := p.Settings
	values := []struct {
		key   string
		value any
	}{
		{"offer", s.Offer},
		{"resource", s.Resource},
		// The shares of the device plugin's config are not among the settings, because they go by resource.
		{"shares", cmp.Or(s.Shares, p.Shares)},
		{"mig", "[" + strings.Join(s.MIG, ", ") + "]"},
		{"powerLimitWatts", s.PowerLimitWatts},
	}
	var sources []string
	settingsOf := map[string][]string{}
	for _, v := range values {
		source := p.Sources[v.key]
		if source == "" {
			continue
		}
		text := fmt.Sprint(v.key, " ", v.value)
		isUnknownCount := v.key == "shares" && s.Shares == 0 && (p.Shares == 0 || p.Change != rules.Applied)
		if isUnknownCount {
			text = v.key
		}
		if slices.Contains(p.Failed, v.key) {
			text += " (failed)"
		}
		if settingsOf[source] == nil {
			sources = append(sources, source)
		}
		settingsOf[source] = append(settingsOf[source], text)
	}
	var parts []string
	for _, source := range sources {
		parts = append(parts, source+": "+strings.Join(settingsOf[source], ", "))
	}
	return cmp.Or(strings.Join(parts, "; "), "-")
}

// changeText is "" once the rules are in service.
func (p Purpose) changeText() string {
	holders := strings.Join(p.WaitsFor, ", ")
	switch p.Change {
	case rules.Applied:
		return ""
	case rules.Pending:
		return "a change waits for " + cmp.Or(holders, "a look at its holders")
	case rules.Releasing:
		return "it is no longer offered, and is not taken from " + cmp.Or(holders, "any holder")
	case rules.Changing:
		return "its MIG devices are being changed"
	default:
		return "it is withdrawn for a few seconds, while a change applies"
	}
}

// Purposes has each GPU of a node, followed by its MIG devices. It is empty where no rule has a say.
type Purposes []Purpose

// Of returns those of some devices.
func (all Purposes) Of(uuids []string) Purposes {
	return slices.DeleteFunc(slices.Clone(all), func(p Purpose) bool { return !slices.Contains(uuids, p.UUID) })
}

// WriteText prints a row for each device, and then each change that is under way.
func (all Purposes) WriteText(w io.Writer) {
	rows := [][]string{{"GPU", "OFFERED AS", "RULES"}}
	for i, p := range all {
		row := []string{cmp.Or(p.Index, p.UUID), p.offerCell(), p.rulesCell()}
		partsAreOffered := slices.ContainsFunc(all[i:], func(part Purpose) bool { return part.Parent == p.UUID && part.Offer != "" })
		if partsAreOffered {
			row[1] = "its MIG devices"
		}
		if p.Parent != "" {
			row[2] = ""
		}
		rows = append(rows, row)
	}
	Table(w, rows)
	for _, p := range all {
		if change := p.changeText(); change != "" && p.Parent == "" {
			fmt.Fprintln(w, Line("GPU "+cmp.Or(p.Index, p.UUID)+": "+change+"."))
		}
	}
}

// writeLines prints the lines that a container's paragraph has for one of its devices.
func (p Purpose) writeLines(w io.Writer) {
	text := "GPU " + cmp.Or(p.Index, p.UUID)
	switch {
	case p.Offer != "":
		text += " is offered as " + p.offerCell()
	case p.Settings.Offer == "":
		text += " is left to another program"
	default:
		text += " is not offered"
	}
	if len(p.Sources) > 0 {
		text += " (" + p.rulesCell() + ")"
	}
	fmt.Fprintf(w, "  rules: %s\n", Line(text))
	if change := p.changeText(); change != "" {
		fmt.Fprintf(w, "         %s\n", Line(change))
	}
}
