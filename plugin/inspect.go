package plugin

import (
	"context"
	"time"

	"github.com/containerd/nri/pkg/api"
)

// Inspection is containerd's state at one moment.
type Inspection struct {
	// Containers reports on each container that has not exited.
	Containers []Report
	PodUIDs    []string
	// MountSources holds the host path of every mount of those containers.
	MountSources []string
}

// Inspect connects under another name, takes containerd's list and leaves. It
// changes no container, and works whether or not Run is connected in any process.
func (p *Plugin) Inspect(ctx context.Context) (*Inspection, error) {
	o := &observer{}
	err := p.session(ctx, pluginName+"-inspect", o, func() bool {
		// Let the reply leave, or containerd logs an error.
		time.Sleep(10 * time.Millisecond)
		return false
	})
	if err != nil {
		return nil, err
	}
	inspection := &Inspection{}
	for _, pod := range o.pods {
		inspection.PodUIDs = append(inspection.PodUIDs, pod.GetUid())
	}
	for _, r := range requestsOf(o.pods, o.ctrs) {
		inspection.Containers = append(inspection.Containers, p.judge(r))
		for _, mount := range r.ctr.GetMounts() {
			inspection.MountSources = append(inspection.MountSources, mount.GetSource())
		}
	}
	return inspection, nil
}

type observer struct {
	pods []*api.PodSandbox
	ctrs []*api.Container
}

func (o *observer) Synchronize(_ context.Context, pods []*api.PodSandbox, ctrs []*api.Container) ([]*api.ContainerUpdate, error) {
	o.pods, o.ctrs = pods, ctrs
	return nil, nil
}

// PostUpdateContainer is here because NRI wants a plugin to take some event. This one is rare, and cannot fail a request.
func (*observer) PostUpdateContainer(context.Context, *api.PodSandbox, *api.Container) error {
	return nil
}
