package simgpu

import (
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// profile is a kind of GPU instance. It takes size of the GPU's 8 slices of memory, from one of its starts.
type profile struct {
	name, suffix                                        string
	index, id, slices, most, memoryMiB                  int
	multiprocessors, copyEngines, decoders, jpegs, ofas int
	size                                                int
	starts                                              []int
}

// h100Profiles are those of an H100 with 80 GB, as NVIDIA's MIG guide gives them. An A100 has the same placements.
var h100Profiles = []profile{
	{
		index: nvml.GPU_INSTANCE_PROFILE_1_SLICE, id: 19, slices: 1, most: 7, memoryMiB: 9984,
		multiprocessors: 16, copyEngines: 1, decoders: 1, jpegs: 1, size: 1, starts: []int{0, 1, 2, 3, 4, 5, 6},
	},
	{
		index: nvml.GPU_INSTANCE_PROFILE_1_SLICE_REV1, id: 20, slices: 1, most: 1, memoryMiB: 9984, suffix: "+me",
		multiprocessors: 16, copyEngines: 1, decoders: 1, jpegs: 1, ofas: 1, size: 1, starts: []int{0, 1, 2, 3, 4, 5, 6},
	},
	{
		index: nvml.GPU_INSTANCE_PROFILE_1_SLICE_REV2, id: 15, slices: 1, most: 4, memoryMiB: 20096,
		multiprocessors: 26, copyEngines: 1, decoders: 1, jpegs: 1, size: 2, starts: []int{0, 2, 4, 6},
	},
	{
		index: nvml.GPU_INSTANCE_PROFILE_2_SLICE, id: 14, slices: 2, most: 3, memoryMiB: 20096,
		multiprocessors: 32, copyEngines: 2, decoders: 2, jpegs: 2, size: 2, starts: []int{0, 2, 4},
	},
	{
		index: nvml.GPU_INSTANCE_PROFILE_3_SLICE, id: 9, slices: 3, most: 2, memoryMiB: 40448,
		multiprocessors: 60, copyEngines: 3, decoders: 3, jpegs: 3, size: 4, starts: []int{0, 4},
	},
	{
		index: nvml.GPU_INSTANCE_PROFILE_4_SLICE, id: 5, slices: 4, most: 1, memoryMiB: 40448,
		multiprocessors: 64, copyEngines: 4, decoders: 4, jpegs: 4, size: 4, starts: []int{0},
	},
	{
		index: nvml.GPU_INSTANCE_PROFILE_7_SLICE, id: 0, slices: 7, most: 1, memoryMiB: 81152,
		multiprocessors: 132, copyEngines: 8, decoders: 7, jpegs: 7, ofas: 1, size: 8, starts: []int{0},
	},
}

// profiles returns the GPU's, with their memory in proportion to its own. The smallest is the first.
func (g GPU) profiles() []profile {
	if g.NoMIG {
		return nil
	}
	all := slices.Clone(h100Profiles)
	wholeGiB := (g.memoryMiB() + 1023) / 1024
	for i := range all {
		p := &all[i]
		p.memoryMiB = p.memoryMiB * g.memoryMiB() / (80 << 10)
		p.name = fmt.Sprintf("%dg.%dgb%s", p.slices, (wholeGiB*p.size+4)/8, p.suffix)
	}
	return all
}

// line is what load reads in c/nvml.c.
func (p profile) line() string {
	starts := 0
	for _, start := range p.starts {
		starts |= 1 << start
	}
	return fmt.Sprint("profile ", p.name, " ", p.index, p.id, p.slices, p.most, p.memoryMiB, p.multiprocessors, p.copyEngines, p.decoders, p.jpegs, p.ofas, p.size, starts)
}

// declaredProfiles returns the profile of each of the MIG devices that the GPU starts with.
func (g GPU) declaredProfiles() []profile {
	all := g.profiles()
	var declared []profile
	for i := range g.MIG {
		found := 0
		if i < len(g.Profiles) {
			found = slices.IndexFunc(all, func(p profile) bool { return p.name == g.Profiles[i] })
		}
		if found < 0 || g.NoMIG {
			panic(fmt.Sprintf("%s lacks the profile of its MIG device %d", g.UUID, i))
		}
		declared = append(declared, all[found])
	}
	return declared
}

// place returns a start for each profile, beside the slices that are taken.
func place(profiles []profile, taken int) (starts []int, fits bool) {
	if len(profiles) == 0 {
		return nil, true
	}
	for _, start := range profiles[0].starts {
		needed := (1<<profiles[0].size - 1) << start
		if needed&taken != 0 {
			continue
		}
		if rest, fits := place(profiles[1:], taken|needed); fits {
			return append([]int{start}, rest...), true
		}
	}
	return nil, false
}
