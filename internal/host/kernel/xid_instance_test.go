package kernel

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhichGPUInstanceAnXidBlames(t *testing.T) {
	for line, want := range map[string]int{
		"4,1,2,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:09 GPU-CI:00): 31, pid=7, name=train": 9,
		"4,1,2,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:13): 94, pid=7, name=train":           13,
		"4,1,2,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=train":                    WholeGPU,
		"4,1,2,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=a GPU-I:05":               WholeGPU,
	} {
		require.Equal(t, want, GPUInstanceOf([]byte(line)), line)
	}
}
