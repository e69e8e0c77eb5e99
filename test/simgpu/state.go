package simgpu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// State is what programs can change of a GPU. It outlives them, in files beside the simulated kernel's.
type State struct {
	MIGMode, PendingMIGMode bool
	// Instances holds the GPU instances, in the order of their IDs.
	Instances  []Instance
	Watts      int
	Persistent bool
	// Changes holds each change since the boot, such as "create 1g.10gb".
	Changes []string
}

// Instance is a GPU instance.
type Instance struct {
	// UUID is that of its MIG device, which is there only if ComputeSlices is not 0.
	UUID, Profile            string
	ID, Start, ComputeSlices int
}

// Profiles returns those of the MIG devices, sorted.
func (s State) Profiles() []string {
	var profiles []string
	for _, instance := range s.Instances {
		if instance.ComputeSlices > 0 {
			profiles = append(profiles, instance.Profile)
		}
	}
	slices.Sort(profiles)
	return profiles
}

// stateFile names a file of the GPU's state. The simulated NVML writes all but "declared".
func (g GPU) stateFile(subject string) string {
	return "proc/driver/nvidia/state/" + g.UUID + "." + subject
}

// State reads the GPU's state from the tree that its machine was written to.
func (g GPU) State(host tools.Tree) State {
	s := parseMIG(host.Read(g.stateFile("mig")))
	s.Watts = DefaultWatts
	if milliwatts, err := strconv.Atoi(host.Read(g.stateFile("limit"))); err == nil {
		s.Watts = milliwatts / 1000
	}
	s.Persistent = host.Read(g.stateFile("persistence")) == "1"
	for line := range strings.Lines(host.Read(g.stateFile("changes"))) {
		s.Changes = append(s.Changes, strings.TrimSpace(line))
	}
	return s
}

// LosePowerLimit puts the limit back to its default.
func (g GPU) LosePowerLimit(host tools.Tree) { host.Remove(g.stateFile("limit")) }

// PowerCycle takes from the GPUs what a reboot does. Each is left with the MIG devices that the machine declares.
func (m Machine) PowerCycle(host tools.Tree) {
	for _, gpu := range m.GPUs {
		keepsMode := gpu.Architecture == nvml.DEVICE_ARCH_AMPERE && gpu.State(host).PendingMIGMode
		for _, subject := range []string{"mig", "limit", "persistence", "changes"} {
			host.Remove(gpu.stateFile(subject))
		}
		if keepsMode && len(gpu.MIG) == 0 {
			host.Write(gpu.stateFile("mig"), "mode 1 1\n")
		}
	}
}

// parseMIG reads what save_instances writes in c/mig_change.c.
func parseMIG(text string) State {
	var s State
	for line := range strings.Lines(text) {
		var i Instance
		if _, err := fmt.Sscanf(line, "instance %s %s %d %d %d", &i.UUID, &i.Profile, &i.ID, &i.Start, &i.ComputeSlices); err == nil {
			s.Instances = append(s.Instances, i)
		} else {
			tools.Must(fmt.Sscanf(line, "mode %t %t", &s.MIGMode, &s.PendingMIGMode))
		}
	}
	return s
}

// declaredMIG returns the state file of a GPU that has just the MIG devices that the machine declares.
func (g GPU) declaredMIG() string {
	if len(g.MIG) == 0 {
		return "mode 0 0\n"
	}
	profiles := g.declaredProfiles()
	starts, fits := place(profiles, 0)
	if !fits {
		panic(fmt.Sprintf("the MIG devices of %s do not fit", g.UUID))
	}
	lines := []string{"mode 1 1\n"}
	for i, p := range profiles {
		lines = append(lines, fmt.Sprintln("instance", g.MIG[i], p.name, i+1, starts[i], p.slices))
	}
	return strings.Join(lines, "")
}

// describeState keeps what programs have made of the GPU, unless the machine declares other MIG devices than it did.
func (g GPU) describeState(host tools.Tree, files map[string]string) {
	if g.Driver != "" || g.Unlisted {
		return
	}
	for _, subject := range []string{"mig", "limit", "persistence", "changes"} {
		if name := g.stateFile(subject); host.Has(name) {
			files[name] = host.Read(name)
		}
	}
	mig, declared := g.stateFile("mig"), g.stateFile("declared")
	files[declared] = g.declaredMIG()
	if !host.Has(mig) || host.Read(declared) != files[declared] {
		files[mig] = files[declared]
	}
	for _, instance := range parseMIG(files[mig]).Instances {
		dir := fmt.Sprintf("proc/driver/nvidia/capabilities/gpu%d/mig/gi%d/", g.Minor, instance.ID)
		files[dir+"access"] = capability(capMinor(g.Minor, instance.ID))
		if instance.ComputeSlices > 0 {
			files[dir+"ci0/access"] = capability(capMinor(g.Minor, instance.ID) + 1)
		}
	}
}
