package main

import (
	"context"
	"os"
	"sync"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nri-gpu/nri-gpu/internal/kube/events"
	"github.com/nri-gpu/nri-gpu/internal/kube/node"
	"github.com/nri-gpu/nri-gpu/internal/kube/write"
)

// These limit the requests a second. The first keeps a program that removes our labels from starting a race.
const (
	nodeQPS  = 0.5
	eventQPS = 5
	burst    = 10
)

// nodeFeature is the labels, the condition and the Events. The pod's readiness does not wait for them, so that it does not depend on the API server.
func nodeFeature(flags *pflag.FlagSet) func(inputs) ([]service, error) {
	labels := flags.Bool("node-labels", false, "set the labels of GPU Feature Discovery on the node")
	health := flags.Bool("events", false, "keep the node's condition GPUsHealthy, and write Events when a GPU fails, returns or has an Xid")
	tidy := flags.Bool("tidy-node", false, "remove our labels and our condition from the node; each of the two flags for those does that for the other")
	return func(in inputs) ([]service, error) {
		if !*labels && !*health && !*tidy {
			return nil, nil
		}
		nodeClient, err := newCoreClient(in.api, nodeQPS)
		if err != nil {
			return nil, err
		}
		eventClient, err := newCoreClient(in.api, eventQPS)
		if err != nil {
			return nil, err
		}
		nodeWriter := node.Writer{
			Log: in.log, Client: nodeClient, Name: in.nodeName, Snapshot: &in.files.Snapshot,
			Labels: *labels, Condition: *health, Machine: machine(),
		}
		eventWriter := events.Writer{Log: in.log, Client: eventClient, Node: in.nodeName, Incidents: &in.files.Incidents}

		run := func(ctx context.Context) error {
			return write.InTurn(ctx, in.dir, func() {
				var writers sync.WaitGroup
				writers.Go(func() { nodeWriter.Run(ctx) })
				if *health {
					writers.Go(func() { eventWriter.Run(ctx) })
				}
				writers.Wait()
			})
		}
		return []service{{name: "labels and events", run: run}}, nil
	}
}

func newCoreClient(api *rest.Config, qps float32) (*coreclient.CoreV1Client, error) {
	config := rest.CopyConfig(api)
	config.QPS, config.Burst = qps, burst
	// Each change of the Node brings all of it, and JSON takes several times as long to read.
	config.ContentType = runtime.ContentTypeProtobuf
	return coreclient.NewForConfig(config)
}

// machine returns the node's model. A container's sysfs has the host's.
func machine() string {
	name, err := os.ReadFile("/sys/class/dmi/id/product_name")
	if err != nil {
		return "unknown"
	}
	return string(name)
}
