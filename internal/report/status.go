package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
)

// Status is the result of `nri-gpu status`.
type Status struct {
	Version string `json:"version"`
	// Driver is the version of the loaded module, or empty.
	Driver string `json:"driver"`
	// Devices has each GPU, followed by its MIG devices.
	Devices  []Device           `json:"devices"`
	Findings []diagnose.Finding `json:"findings"`
	// Shares is the sum of the devices' shares, if any has them.
	Shares *Shares `json:"shares,omitempty"`
	// Purposes says what the rules make of each device.
	Purposes Purposes `json:"purposes,omitempty"`
	// UnmatchedExclusions holds the entries of --exclude-gpus that name no GPU of this node.
	UnmatchedExclusions []string `json:"unmatchedExclusions,omitempty"`
	// HoldersError says why holders may be missing.
	HoldersError string `json:"holdersError,omitempty"`
	// Settings is by flag name, and Specs by host path.
	Settings map[string]string          `json:"settings,omitempty"`
	Specs    map[string]json.RawMessage `json:"specs,omitempty"`
}

// Health sums the findings up in a few words.
func (s *Status) Health() string {
	if len(s.Findings) == 0 {
		return "ok"
	}
	worst := s.Findings[0]
	if i := slices.IndexFunc(s.Findings, diagnose.Finding.IsError); i >= 0 {
		worst = s.Findings[i]
	}
	return worst.Severity + ": " + worst.Code
}

// WriteText prints a heading and the devices.
func (s *Status) WriteText(w io.Writer) {
	fmt.Fprintf(w, "nri-gpu %s, driver %s, %s\n\n", Line(s.Version), Line(cmp.Or(s.Driver, "not loaded")), Line(s.Health()))
	s.WriteDevices(w)
	if len(s.Findings) > 0 {
		fmt.Fprintln(w, "\n`nri-gpu doctor` names each fault with its fix.")
	}
}

// WriteDevices prints a row for each holder of each device, and then what is wrong.
func (s *Status) WriteDevices(w io.Writer) {
	withShares := s.Shares != nil
	heading := []string{"GPU", "UUID", "MODEL", "MEMORY", "HEALTH", "STATE"}
	if withShares {
		heading = append(heading, "SHARES")
	}
	rows := [][]string{append(heading, "HOLDERS")}
	for _, d := range s.Devices {
		rows = append(rows, d.rows(withShares)...)
	}
	if len(s.Devices) == 0 {
		fmt.Fprintln(w, "No GPU answers.")
	} else {
		Table(w, rows)
	}
	if withShares {
		fmt.Fprintf(w, "\nShares: %d of %d taken, %d free.\n", s.Shares.Taken, s.Shares.Total, s.Shares.Free)
	}
	if len(s.Purposes) > 0 {
		fmt.Fprintln(w)
		s.Purposes.WriteText(w)
	}
	for _, d := range s.Devices {
		if !d.Healthy {
			fmt.Fprintf(w, "\n%s: %s\n", Line(d.name()), Line(d.Fault))
		}
	}
	if s.HoldersError != "" {
		fmt.Fprintf(w, "\nHolders may be missing: %s\n", Line(s.HoldersError))
	}
}

// name falls back on the PCI address, for a GPU that never gave its UUID.
func (d Device) name() string { return cmp.Or(d.UUID, d.BusID) }

// rows returns the device's row with its first holder, and a row for each other holder.
func (d Device) rows(withShares bool) [][]string {
	memory := "-"
	if d.MemoryMiB > 0 {
		memory = fmt.Sprint(d.MemoryMiB, " MiB")
	}
	health := "healthy"
	if !d.Healthy {
		health = Unhealthy
	}
	cells := []string{cmp.Or(d.Index, "-"), d.name(), cmp.Or(d.Model, "-"), memory, health, d.State}
	if withShares {
		cells = append(cells, d.Shares.cell())
	}
	if len(d.Holders) == 0 {
		return [][]string{append(cells, "-")}
	}
	var rows [][]string
	for _, holder := range d.Holders {
		rows = append(rows, append(cells, holder.String()))
		cells = make([]string, len(cells))
	}
	return rows
}
