package snapshot

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/discovery"
)

func TestWhichGPUKeepsItsModel(t *testing.T) {
	previous := &Snapshot{GPUs: []discovery.GPU{{UUID: "GPU-a", BusID: "a", Name: "A100", MemoryMiB: 40960, MIGCapable: true}}}
	for name, c := range map[string]struct{ gpu, want discovery.GPU }{
		"one that is lost": {
			gpu:  discovery.GPU{UUID: "GPU-a", BusID: "a", Fault: "lost"},
			want: discovery.GPU{UUID: "GPU-a", BusID: "a", Fault: "lost", Name: "A100", MemoryMiB: 40960, MIGCapable: true},
		},
		"a healthy one": {
			gpu:  discovery.GPU{UUID: "GPU-a", BusID: "a", Name: "A100"},
			want: discovery.GPU{UUID: "GPU-a", BusID: "a", Name: "A100"},
		},
		"another card in the same slot": {
			gpu:  discovery.GPU{UUID: "GPU-b", BusID: "a", Fault: "lost"},
			want: discovery.GPU{UUID: "GPU-b", BusID: "a", Fault: "lost"},
		},
	} {
		require.Equal(t, []discovery.GPU{c.want}, KeepModels([]discovery.GPU{c.gpu}, previous), name)
	}
}
