package usage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

var (
	holderA = report.Holder{Namespace: "ml", Pod: "a", Container: "main", Via: "allocation"}
	holderB = report.Holder{Namespace: "ml", Pod: "b", Container: "main", Via: "allocation"}
	named   = Containers{"id-a": holderA.Name(), "id-b": holderB.Name()}
)

func processOf(id string, mebibytes, percent float64) Process {
	return Process{ContainerIDs: []string{id}, MemoryMiB: &mebibytes, UsePercent: percent}
}

func TestEachContainerGetsItsOwnPartOrNone(t *testing.T) {
	type part struct{ memory, use *float64 }
	busy := map[Field]float64{engineActive: 0.5}
	for name, row := range map[string]struct {
		reading      Reading
		wantA, wantB part
	}{
		"the processes are not known": {reading: Reading{Values: busy}},
		"a holder with no process uses nothing": {
			reading: Reading{HasProcessUse: true, Processes: []Process{processOf("id-a", 100, 70), processOf("id-a", 50, 60)}},
			wantA:   part{memory: new(150.0), use: new(100.0)},
			wantB:   part{memory: new(0.0), use: new(0.0)},
		},
		"a container with no name yet may be the holder's": {
			reading: Reading{HasProcessUse: true, Processes: []Process{processOf("id-a", 100, 7), processOf("id-new", 50, 60)}},
			wantA:   part{memory: new(100.0), use: new(7.0)},
		},
		"a runtime inside a container": {
			reading: Reading{Processes: []Process{{ContainerIDs: []string{"id-inner", "id-b"}, MemoryMiB: new(9.0)}}},
			wantA:   part{memory: new(0.0)},
			wantB:   part{memory: new(9.0)},
		},
		"the driver does not give a process's memory": {
			reading: Reading{Processes: []Process{processOf("id-a", 100, 0), {ContainerIDs: []string{"id-a"}}}},
			wantB:   part{memory: new(0.0)},
		},
		"the only user of a MIG device has all of its work": {
			reading: Reading{Values: busy, Processes: []Process{processOf("id-a", 100, 0)}},
			wantA:   part{memory: new(100.0), use: new(50.0)},
			wantB:   part{memory: new(0.0), use: new(0.0)},
		},
		"the work of two on a MIG device cannot be divided": {
			reading: Reading{Values: busy, Processes: []Process{processOf("id-a", 100, 0), processOf("id-b", 200, 0)}},
			wantA:   part{memory: new(100.0)},
			wantB:   part{memory: new(200.0)},
		},
	} {
		exporter := report.Holder{Pod: "exporter", Manages: true}
		device := report.Device{UUID: "d", Holders: []report.Holder{holderB, holderA, exporter}}
		require.Equal(t, []report.ContainerUse{
			{ContainerName: holderA.Name(), MemoryUsedMiB: row.wantA.memory, UsePercent: row.wantA.use},
			{ContainerName: holderB.Name(), MemoryUsedMiB: row.wantB.memory, UsePercent: row.wantB.use},
		}, Join([]report.Device{device}, Sample{"d": row.reading}, named)[0].Containers, name)
	}
}

func TestADeviceIsIdleOnlyIfNothingShowsWork(t *testing.T) {
	resting := []Process{processOf("id-a", 100, 0)}
	for name, row := range map[string]struct {
		reading Reading
		want    *bool
	}{
		"no sample":                              {},
		"memory and no work":                     {reading: Reading{Values: values{gpuUse: 0, engineActive: 0.0001}, Processes: resting}, want: new(true)},
		"a kernel runs":                          {reading: Reading{Values: values{gpuUse: 1}}, want: new(false)},
		"only the video encoder works":           {reading: Reading{Values: values{gpuUse: 0, encoderUse: 20}}, want: new(false)},
		"a process worked since the last sample": {reading: Reading{Values: values{gpuUse: 0}, Processes: []Process{processOf("id-a", 100, 3)}}, want: new(false)},
		"the counters show earlier work":         {reading: Reading{Values: values{gpuUse: 0, engineActive: 0.01}}, want: new(false)},
		"an A100's MIG device with a process":    {reading: Reading{Processes: resting}},
		"an A100's MIG device with none":         {reading: Reading{Processes: []Process{}}, want: new(true)},
	} {
		require.Equal(t, row.want, row.reading.idle(), name)
	}
}
