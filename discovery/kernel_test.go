package discovery

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestBothShapesOfTheVersionLine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		want := fmt.Sprintf("%d.%d", 400+random.IntN(700), random.IntN(300))
		if random.IntN(2) == 0 {
			want += fmt.Sprintf(".%02d", random.IntN(20))
		}
		const rest = "  Release Build  (dvs-builder@U22)  Thu Jan 15 2026\nGCC version:  gcc version 120.2.0\n"
		require.Equal(t, Module{want, false}, parseModule("NVRM version: NVIDIA UNIX aarch64 Kernel Module  "+want+rest))
		require.Equal(t, Module{want, true}, parseModule("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  "+want+rest))
	}
}

func FuzzProcFiles(f *testing.F) {
	f.Add("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.247.01  Wed")
	f.Add("Character devices:\n195 nvidia-frontend\n\nBlock devices:\n  7 loop\n")
	f.Fuzz(func(t *testing.T, text string) {
		// The version becomes part of paths and glob patterns.
		require.Regexp(t, `^[0-9.]*$`, parseModule(text).Version)
		require.NotContains(t, parseMajors("Block devices:\n"+text), "loop")
		parseMajors(text)
	})
}

func TestCardsAndFingerprint(t *testing.T) {
	host := tools.Tree(t.TempDir())
	machine := simgpu.NewMachine(2)
	machine.GPUs[1].Driver = "vfio-pci"
	machine.Write(host)
	host.Write("sys/bus/pci/devices/0000:af:00.1/vendor", "0x10de\n")
	host.Write("sys/bus/pci/devices/0000:af:00.1/class", "0x040300\n")
	k := ReadKernel(string(host))
	require.True(t, k.UVM)
	require.Equal(t, []Card{{"0000:af:00.0", 0x2330, "nvidia", 1, machine.GPUs[0].UUID}, {"0000:b0:00.0", 0x2330, "vfio-pci", -1, ""}}, k.Cards)

	last := Fingerprint(string(host), nil)
	for _, change := range []func(){
		func() { machine.UVMMajor = 126 },
		func() { machine.GPUs[0].MIG = []string{"MIG-1"} },
		func() { machine.Version = "580.95.05" },
		func() { host.Write("dev/nvidia0", "") },
	} {
		machine.Write(host)
		require.Equal(t, last, Fingerprint(string(host), nil))
		change()
		machine.Write(host)
		require.NotEqual(t, last, Fingerprint(string(host), nil))
		last = Fingerprint(string(host), nil)
	}
}
