package deviceplugin

import (
	"testing"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/rules"
	"github.com/nri-gpu/nri-gpu/internal/snapshot"
)

func wholeGPU(uuid string) discovery.GPU { return discovery.GPU{UUID: uuid} }

func wholeGPUs(uuids ...string) []discovery.GPU {
	var gpus []discovery.GPU
	for _, uuid := range uuids {
		gpus = append(gpus, wholeGPU(uuid))
	}
	return gpus
}

func gpuInState(uuid string, state discovery.State) discovery.GPU {
	gpu := wholeGPU(uuid)
	gpu.SetState(state, "the reason")
	return gpu
}

func failedGPU(uuid string) discovery.GPU { return gpuInState(uuid, discovery.Failed) }

func withheldGPU(uuid string) discovery.GPU { return gpuInState(uuid, discovery.Withheld) }

func migGPU(uuid string, devices ...discovery.MIGDevice) discovery.GPU {
	return discovery.GPU{UUID: uuid, MIGMode: true, MIG: devices}
}

func migDevice(uuid, profile string) discovery.MIGDevice {
	return discovery.MIGDevice{UUID: uuid, Profile: profile}
}

// snapshotOf returns a node whose spec has each healthy GPU, its MIG devices, and the extras.
func snapshotOf(gpus []discovery.GPU, extras ...string) Snapshot {
	spec := &specs.Spec{}
	for _, gpu := range gpus {
		if gpu.State() != discovery.Healthy {
			continue
		}
		spec.Devices = append(spec.Devices, specs.Device{Name: gpu.UUID})
		for _, mig := range gpu.MIG {
			spec.Devices = append(spec.Devices, specs.Device{Name: mig.UUID})
		}
	}
	for _, name := range extras {
		spec.Devices = append(spec.Devices, specs.Device{Name: name})
	}
	return Snapshot{Spec: spec, GPUs: gpus}
}

func nodeWith(gpus ...discovery.GPU) Snapshot { return snapshotOf(gpus) }

// assigned gives each GPU what the rules and the config want, as the reconciler does on a node with no pods.
func assigned(c Config, s Snapshot, own ...rules.Rule) Snapshot {
	set := c.AddTo(rules.Set{Default: rules.Limit, Rules: own})
	for _, gpu := range s.GPUs {
		if gpu.State() != discovery.Withheld {
			s.Assignments = append(s.Assignments, set.Assign(snapshot.ForRules(gpu)))
		}
	}
	return s
}

// newEndpoint returns the endpoint for nvidia.com/gpu of a plugin that has seen the snapshots, in their order.
func newEndpoint(c Config, snapshots ...Snapshot) *endpoint {
	p := New(c)
	p.OnAllocate = func(string, []string) {}
	for _, s := range snapshots {
		p.Update(assigned(c, s))
	}
	return &endpoint{plugin: p, resource: gpuResource}
}

func ruleFor(uuid string, settings rules.Settings) rules.Rule {
	return rules.Rule{Source: "a rule", Match: rules.Match{UUID: []string{uuid}}, Settings: settings}
}

// offered holds the IDs of each resource by their health.
type offered map[string]deviceIDs

type deviceIDs struct{ healthy, unhealthy []string }

func offeredBy(o *offer) offered {
	all := offered{}
	for resource, devices := range o.resources {
		var ids deviceIDs
		for _, device := range devices {
			if device.GetHealth() == pluginapi.Healthy {
				ids.healthy = append(ids.healthy, device.GetID())
			} else {
				ids.unhealthy = append(ids.unhealthy, device.GetID())
			}
		}
		all[resource] = ids
	}
	return all
}

// requireOutcome requires no error if wantErr is empty, and else an error that contains it.
func requireOutcome(t *testing.T, err error, wantErr string) {
	t.Helper()
	if wantErr == "" {
		require.NoError(t, err)
	} else {
		require.ErrorContains(t, err, wantErr)
	}
}

func TestWhatIsOffered(t *testing.T) {
	unusableDriver := Snapshot{Assignments: assigned(Config{}, nodeWith(wholeGPU("a"), wholeGPU("b"))).Assignments}
	for name, c := range map[string]struct {
		config Config
		rules  []rules.Rule
		// earlier holds the snapshots that come before now.
		earlier []Snapshot
		now     Snapshot
		want    offered
		wantErr string
	}{
		"with no MIG strategy, whole GPUs": {
			now:  nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", "1g.5gb"), migDevice("y", "1g.5gb+me"))),
			want: offered{"nvidia.com/gpu": {healthy: []string{"a", "b"}}},
		},
		"mixed": {
			config: Config{MIGStrategy: "mixed"},
			now:    nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", "1g.5gb"), migDevice("y", "1g.5gb+me")), migGPU("c")),
			want: offered{
				"nvidia.com/gpu":           {healthy: []string{"a"}},
				"nvidia.com/mig-1g.5gb":    {healthy: []string{"x"}},
				"nvidia.com/mig-1g.5gb.me": {healthy: []string{"y"}},
			},
		},
		"mixed with a MIG device of no known profile": {
			config:  Config{MIGStrategy: "mixed"},
			now:     nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", ""))),
			want:    offered{"nvidia.com/gpu": {unhealthy: []string{"a"}}},
			wantErr: "NVML does not give the profile of x",
		},
		"single": {
			config: Config{MIGStrategy: "single"},
			now:    nodeWith(migGPU("a", migDevice("x", "1g")), migGPU("b", migDevice("y", "1g"))),
			want:   offered{"nvidia.com/gpu": {healthy: []string{"x", "y"}}},
		},
		"single with no MIG": {
			config: Config{MIGStrategy: "single"},
			now:    nodeWith(wholeGPU("a"), wholeGPU("b")),
			want:   offered{"nvidia.com/gpu": {healthy: []string{"a", "b"}}},
		},
		"single with a whole GPU too": {
			config:  Config{MIGStrategy: "single"},
			now:     nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", "1g"))),
			want:    offered{"nvidia.com/gpu": {unhealthy: []string{"a", "x"}}},
			wantErr: "1g, a whole GPU; use mixed",
		},
		"single with a whole GPU that is withheld": {
			config: Config{MIGStrategy: "single"},
			now:    nodeWith(withheldGPU("a"), migGPU("b", migDevice("x", "1g"))),
			want:   offered{"nvidia.com/gpu": {healthy: []string{"x"}}},
		},
		"single with a GPU in MIG mode that has no MIG device": {
			config:  Config{MIGStrategy: "single"},
			now:     nodeWith(migGPU("a")),
			want:    offered{},
			wantErr: "no MIG device",
		},
		"replicas": {
			config: Config{Replicas: map[string]int{"nvidia.com/gpu": 2}},
			now:    nodeWith(wholeGPU("a"), failedGPU("b")),
			want:   offered{"nvidia.com/gpu": {healthy: []string{"a::0", "a::1"}, unhealthy: []string{"b::0", "b::1"}}},
		},
		"renamed replicas": {
			config: Config{MIGStrategy: "mixed", Rename: true, Replicas: map[string]int{"nvidia.com/mig-1g": 2}},
			now:    nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", "1g"))),
			want: offered{
				"nvidia.com/gpu":           {healthy: []string{"a"}},
				"nvidia.com/mig-1g.shared": {healthy: []string{"x::0", "x::1"}},
			},
		},
		"a lost GPU returns": {
			earlier: []Snapshot{nodeWith(wholeGPU("a"), wholeGPU("b")), nodeWith(failedGPU("a"), wholeGPU("b"))},
			now:     nodeWith(wholeGPU("a"), wholeGPU("b")),
			want:    offered{"nvidia.com/gpu": {healthy: []string{"a", "b"}}},
		},
		"the driver goes": {
			earlier: []Snapshot{nodeWith(wholeGPU("a"), wholeGPU("b"))},
			now:     unusableDriver,
			want:    offered{"nvidia.com/gpu": {unhealthy: []string{"a", "b"}}},
		},
		"MIG devices go, and their resource stays with none": {
			config:  Config{MIGStrategy: "mixed"},
			earlier: []Snapshot{nodeWith(migGPU("a", migDevice("x", "1g")))},
			now:     nodeWith(wholeGPU("a")),
			want: offered{
				"nvidia.com/gpu":    {healthy: []string{"a"}},
				"nvidia.com/mig-1g": {},
			},
		},
		"rules come before the config, setting by setting": {
			config: Config{Rename: true, Replicas: map[string]int{"nvidia.com/gpu": 2}},
			rules: []rules.Rule{
				ruleFor("a", rules.Settings{Shares: 1}),
				ruleFor("b", rules.Settings{Resource: "example.com/video"}),
				ruleFor("c", rules.Settings{Offer: rules.Claim}),
			},
			now: nodeWith(wholeGPUs("a", "b", "c", "d")...),
			want: offered{
				"nvidia.com/gpu":        {healthy: []string{"a"}},
				"example.com/video":     {healthy: []string{"b::0", "b::1"}},
				"nvidia.com/gpu.shared": {healthy: []string{"d::0", "d::1"}},
			},
		},
		"a GPU that a rule cuts needs no MIG strategy": {
			rules: []rules.Rule{ruleFor("b", rules.Settings{MIG: []string{"1g", "2g"}})},
			now:   nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", "1g"), migDevice("y", "2g"))),
			want: offered{
				"nvidia.com/gpu":    {healthy: []string{"a"}},
				"nvidia.com/mig-1g": {healthy: []string{"x"}},
				"nvidia.com/mig-2g": {healthy: []string{"y"}},
			},
		},
		"single with a whole GPU that has a name of its own": {
			config: Config{MIGStrategy: "single"},
			rules:  []rules.Rule{ruleFor("a", rules.Settings{Resource: "nvidia.com/big"})},
			now:    nodeWith(wholeGPU("a"), migGPU("b", migDevice("x", "1g"))),
			want:   offered{"nvidia.com/big": {healthy: []string{"a"}}, "nvidia.com/gpu": {healthy: []string{"x"}}},
		},
		"a required IMEX channel is missing": {
			config:  Config{IMEX: true, NeedIMEX: true},
			now:     nodeWith(wholeGPU("a")),
			want:    offered{"nvidia.com/gpu": {unhealthy: []string{"a"}}},
			wantErr: "channel0 does not exist",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newEndpoint(c.config, c.earlier...).plugin
			p.Update(assigned(c.config, c.now, c.rules...))
			o := p.offer.Load()
			require.Equal(t, c.want, offeredBy(o))
			requireOutcome(t, o.err, c.wantErr)
		})
	}
}

func TestAllocateFailsOnlyForWhatCannotPass(t *testing.T) {
	for name, c := range map[string]struct {
		config Config
		node   Snapshot
		ids    []string
		// want holds whole CDI names.
		want    []string
		wantErr string
	}{
		"replicas of one GPU name it once": {
			config: Config{Replicas: map[string]int{"nvidia.com/gpu": 2}},
			node:   nodeWith(wholeGPU("a"), wholeGPU("b")),
			ids:    []string{"b::1", "a::0", "b::0"},
			want:   []string{"nri-gpu.io/gpu=a", "nri-gpu.io/gpu=b"},
		},
		"a GPU that has just failed": {
			node: nodeWith(failedGPU("a")),
			ids:  []string{"a"},
			want: []string{"nri-gpu.io/gpu=a"},
		},
		"a GPU that has gone": {
			node: nodeWith(wholeGPU("a")),
			ids:  []string{"z"},
			want: []string{"nri-gpu.io/gpu=z"},
		},
		"only the extras that the node has": {
			config: Config{IMEX: true, Extras: []string{"gds", "mofed"}},
			node:   snapshotOf(wholeGPUs("a"), "gds", "imex-0"),
			ids:    []string{"a"},
			want:   []string{"nri-gpu.io/gpu=a", "nri-gpu.io/gpu=gds", "nri-gpu.io/gpu=imex-0"},
		},
		"two whole GPUs, where only one replica is allowed": {
			config: Config{OnlyOne: true},
			node:   nodeWith(wholeGPU("a"), wholeGPU("b")),
			ids:    []string{"a", "b"},
			want:   []string{"nri-gpu.io/gpu=a", "nri-gpu.io/gpu=b"},
		},
		"two replicas, where only one is allowed": {
			config:  Config{OnlyOne: true},
			node:    nodeWith(wholeGPU("a"), wholeGPU("b")),
			ids:     []string{"a::0", "b::0"},
			wantErr: "failRequestsGreaterThanOne",
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: c.ids}}}
			reply, err := newEndpoint(c.config, c.node).Allocate(t.Context(), request)
			requireOutcome(t, err, c.wantErr)
			var got []string
			for _, response := range reply.GetContainerResponses() {
				for _, device := range response.GetCdiDevices() {
					got = append(got, device.GetName())
				}
			}
			require.Equal(t, c.want, got)
		})
	}
}

func TestAGPUThatIsWithdrawnForAChangeIsNotGivenOut(t *testing.T) {
	e := newEndpoint(Config{})
	allocate := func(id string) error {
		_, err := e.Allocate(t.Context(), &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: []string{id}}}})
		return err
	}
	node := assigned(Config{}, nodeWith(wholeGPUs("a", "b", "c")...), ruleFor("c", rules.Settings{Shares: 2}))
	node.Assignments[0].Phase = rules.Withdrawn
	node.Assignments[1].Phase = rules.Pending
	e.plugin.Update(node)

	require.Equal(t, offered{"nvidia.com/gpu": {healthy: []string{"b", "c::0", "c::1"}, unhealthy: []string{"a"}}}, offeredBy(e.plugin.offer.Load()))
	require.ErrorContains(t, allocate("a"), "a has just been withdrawn from nvidia.com/gpu")
	require.NoError(t, allocate("b"))
	require.NoError(t, allocate("c::1"))
	require.Error(t, allocate("c"), "the whole of a shared GPU")
	require.Error(t, allocate("c::2"), "a share of an older rule")

	node.Standby = true
	e.plugin.Update(node)
	require.Error(t, allocate("b"), "an instance that has lost the lock")
}
