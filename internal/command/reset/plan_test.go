package reset

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

func TestAGPUAsPeopleNameIt(t *testing.T) {
	gpus := []discovery.GPU{
		{Index: 0, UUID: "GPU-aa11", BusID: "0000:3b:00.0", MIG: []discovery.MIGDevice{{Index: 1, UUID: "MIG-cc33"}}},
		{Index: -1, BusID: "0000:af:00.0"},
	}
	for _, row := range []struct{ typed, wantBusID, wantErr string }{
		{typed: "0", wantBusID: "0000:3b:00.0"},
		{typed: " gpu-AA11\n", wantBusID: "0000:3b:00.0"},
		{typed: "aa11", wantBusID: "0000:3b:00.0"},
		{typed: "00000000:3B:00.0", wantBusID: "0000:3b:00.0"},
		{typed: "af:00.0", wantBusID: "0000:af:00.0"},
		{typed: "", wantErr: "no GPU of this node"},
		{typed: "-1", wantErr: "no GPU of this node"},
		{typed: "all", wantErr: "it has GPU 0 (GPU-aa11 at 0000:3b:00.0), GPU (0000:af:00.0)"},
		{typed: "MIG-cc33", wantErr: "is a MIG device"},
		{typed: "0:1", wantErr: "is a MIG device"},
	} {
		gpu, err := findGPU(gpus, row.typed)
		if row.wantErr != "" {
			require.ErrorContains(t, err, row.wantErr, row.typed)
			continue
		}
		require.NoError(t, err, row.typed)
		require.Equal(t, row.wantBusID, gpu.BusID, row.typed)
	}
}

func TestWhoMakesTheMIGDevicesAgain(t *testing.T) {
	before := discovery.GPU{UUID: "GPU-a", BusID: "0000:3b:00.0", MIGMode: true, MIG: make([]discovery.MIGDevice, 2)}
	after := before
	after.MIG = nil
	underRule := []rules.Assignment{{GPU: "GPU-a", Sources: rules.Sources{"mig": "rule 2"}, ChangesMIG: true}}
	for _, row := range []struct {
		node                    snapshot.Snapshot
		wantWarning, wantResult string
	}{
		{wantWarning: "must be made again", wantResult: "once it has MIG devices"},
		{node: snapshot.Snapshot{Assignments: underRule}, wantWarning: "nri-gpu then sets MIG up again, as rule 2 says", wantResult: "now sets MIG up, as rule 2 says"},
		{
			node:        snapshot.Snapshot{Assignments: underRule, RuleChecks: map[string]rules.Check{"GPU-a": {MIGImpossible: "they do not fit"}}},
			wantWarning: "must be made again", wantResult: "once it has MIG devices",
		},
	} {
		require.Contains(t, warningOf(before, ruleThatCuts(&row.node, before), nil), row.wantWarning)
		row.node.GPUs = []discovery.GPU{after}
		var result strings.Builder
		require.NoError(t, (&Plan{BusID: before.BusID}).judge(&row.node, &result))
		require.Contains(t, result.String(), row.wantResult)
	}
}
