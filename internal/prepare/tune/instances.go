package tune

import (
	"cmp"
	"fmt"
	"slices"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// isAbsent reports whether NVML says that a card lacks a profile, or that it has never heard of it.
func isAbsent(ret nvml.Return) bool {
	return ret == nvml.ERROR_NOT_SUPPORTED || ret == nvml.ERROR_INVALID_ARGUMENT
}

// readProfiles returns none where the driver lists them only while MIG is on.
func (g *GPU) readProfiles() ([]profile, error) {
	memory, ret := g.device.GetMemoryInfo()
	if ret != nvml.SUCCESS {
		return nil, refused("give its memory", ret)
	}
	var card []profile
	for index := range nvml.GPU_INSTANCE_PROFILE_COUNT {
		info, ret := g.device.GetGpuInstanceProfileInfo(index)
		if isAbsent(ret) || (ret == nvml.SUCCESS && info.InstanceCount == 0) {
			continue
		}
		if ret != nvml.SUCCESS {
			return nil, refused("list its profiles", ret)
		}
		placements, ret := g.device.GetGpuInstancePossiblePlacements(&info)
		if ret != nvml.SUCCESS {
			return nil, refused("list the placements of its profiles", ret)
		}
		card = append(card, profile{name: g.profileName(index, info, memory), info: info, placements: placements})
	}
	return card, nil
}

// profileName asks go-nvlib, as discovery does, for the name of a MIG device that has a whole instance of a profile.
func (g *GPU) profileName(index int, info nvml.GpuInstanceProfileInfo, memory nvml.Memory) string {
	names := nvlib.New(g.lib)
	for compute := range nvml.COMPUTE_INSTANCE_PROFILE_COUNT {
		named, err := names.NewMigProfile(index, compute, nvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, info.MemorySizeMB, memory.Total)
		if err == nil && named.GetInfo().C == named.GetInfo().G {
			return named.String()
		}
	}
	return ""
}

// liveInstance is an instance that exists, with NVML's handles.
type liveInstance struct {
	instance
	handle   nvml.GpuInstance
	computes []nvml.ComputeInstance
}

// readInstances needs MIG to be on. It lists the instances from the first slice on.
func (g *GPU) readInstances() ([]liveInstance, error) {
	card, err := g.readProfiles()
	if err != nil {
		return nil, err
	}
	var all []liveInstance
	for _, p := range card {
		handles, ret := g.device.GetGpuInstances(&p.info)
		if ret != nvml.SUCCESS {
			return nil, refused("list its GPU instances", ret)
		}
		for _, handle := range handles {
			live, err := readInstance(p, handle)
			if err != nil {
				return nil, err
			}
			all = append(all, live)
		}
	}
	slices.SortFunc(all, func(a, b liveInstance) int { return cmp.Compare(a.placement.Start, b.placement.Start) })
	return all, nil
}

func readInstance(p profile, handle nvml.GpuInstance) (liveInstance, error) {
	info, ret := handle.GetInfo()
	if ret != nvml.SUCCESS {
		return liveInstance{}, refused("describe a GPU instance", ret)
	}
	kinds, err := readComputeProfiles(handle)
	if err != nil {
		return liveInstance{}, err
	}
	live := liveInstance{instance: instance{profile: p, placement: info.Placement}, handle: handle}
	for _, kind := range kinds {
		computes, ret := handle.GetComputeInstances(&kind)
		if ret != nvml.SUCCESS {
			return liveInstance{}, refused("list its compute instances", ret)
		}
		for _, compute := range computes {
			live.computes = append(live.computes, compute)
			live.computeSlices = append(live.computeSlices, kind.SliceCount)
		}
	}
	slices.Sort(live.computeSlices)
	return live, nil
}

func readComputeProfiles(handle nvml.GpuInstance) ([]nvml.ComputeInstanceProfileInfo, error) {
	var kinds []nvml.ComputeInstanceProfileInfo
	for index := range nvml.COMPUTE_INSTANCE_PROFILE_COUNT {
		kind, ret := handle.GetComputeInstanceProfileInfo(index, nvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED)
		if ret != nvml.SUCCESS && !isAbsent(ret) {
			return nil, refused("list the compute profiles of a GPU instance", ret)
		}
		if ret == nvml.SUCCESS && kind.InstanceCount > 0 {
			kinds = append(kinds, kind)
		}
	}
	return kinds, nil
}

// readLayout is readInstances without the handles.
func (g *GPU) readLayout() ([]instance, error) {
	all, err := g.readInstances()
	var layout []instance
	for _, live := range all {
		layout = append(layout, live.instance)
	}
	return layout, err
}

// setLayout destroys and creates whatever differs from the layout, and leaves the rest untouched. It needs MIG to be on.
func (g *GPU) setLayout(layout []instance) error {
	present, err := g.readInstances()
	if err != nil {
		return err
	}
	missing := slices.Clone(layout)
	for _, live := range present {
		i := slices.IndexFunc(missing, live.equals)
		if i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if err := live.destroy(); err != nil {
			return err
		}
	}
	for _, wanted := range missing {
		if err := g.create(wanted); err != nil {
			return err
		}
	}
	return nil
}

func (i instance) equals(other instance) bool {
	return i.profile.info.Id == other.profile.info.Id && i.placement == other.placement && slices.Equal(i.computeSlices, other.computeSlices)
}

func (live liveInstance) destroy() error {
	for _, compute := range live.computes {
		if ret := compute.Destroy(); ret != nvml.SUCCESS {
			return refused("destroy its MIG device "+live.profile.name, ret)
		}
	}
	if ret := live.handle.Destroy(); ret != nvml.SUCCESS {
		return refused("destroy its GPU instance "+live.profile.name, ret)
	}
	return nil
}

func (g *GPU) create(wanted instance) error {
	handle, ret := g.device.CreateGpuInstanceWithPlacement(&wanted.profile.info, &wanted.placement)
	if ret != nvml.SUCCESS {
		return refused("create the GPU instance "+wanted.profile.name, ret)
	}
	kinds, err := readComputeProfiles(handle)
	if err != nil {
		return err
	}
	// Two kinds can have the same slices, and then only the larger has all of their multiprocessors.
	slices.SortStableFunc(kinds, func(a, b nvml.ComputeInstanceProfileInfo) int {
		return cmp.Compare(b.MultiprocessorCount, a.MultiprocessorCount)
	})
	for _, size := range slices.Backward(wanted.computeSlices) {
		i := slices.IndexFunc(kinds, func(kind nvml.ComputeInstanceProfileInfo) bool { return kind.SliceCount == size })
		if i < 0 {
			return fmt.Errorf("the driver has no compute instance of %d slices for %s", size, wanted.profile.name)
		}
		if _, ret := handle.CreateComputeInstance(&kinds[i]); ret != nvml.SUCCESS {
			return refused("create the compute instance of "+wanted.profile.name, ret)
		}
	}
	return nil
}
