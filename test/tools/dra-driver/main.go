// Command dra-driver is a small DRA driver for the cluster tests. Its argument is a kubeconfig.
//
// A device named gpu-MINOR brings only its device node. One named
// complete-INDEX brings nvidia.com/gpu=INDEX, which the test must have written.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
)

const (
	name = "gpu.nvidia.com"
	kind = "k8s.gpu.nvidia.com/claim"
)

type driver struct{}

func specPath(uid types.UID) string { return "/run/cdi/claim-" + string(uid) + ".json" }

func (driver) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		allocated := claim.Status.Allocation.Devices.Results[0]
		class, number, _ := strings.Cut(allocated.Device, "-")
		id := "nvidia.com/gpu=" + number
		var err error
		if class == "gpu" {
			device := string(claim.UID) + "-" + allocated.Device
			id = kind + "=" + device
			const spec = `{"cdiVersion": "0.5.0", "kind": %q, "devices": [{"name": %q, "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia%s"}]}}]}`
			err = os.WriteFile(specPath(claim.UID), fmt.Appendf(nil, spec, kind, device, number), 0o644)
		}
		results[claim.UID] = kubeletplugin.PrepareResult{Err: err, Devices: []kubeletplugin.Device{
			{Requests: []string{allocated.Request}, PoolName: allocated.Pool, DeviceName: allocated.Device, CDIDeviceIDs: []string{id}},
		}}
	}
	return results, nil
}

func (driver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = os.RemoveAll(specPath(claim.UID))
	}
	return results, nil
}

func (driver) HandleError(_ context.Context, err error, message string) {
	log.Print(message, ": ", err)
}

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err == nil {
		err = os.MkdirAll(kubeletplugin.KubeletPluginsDir+"/"+name, 0o755)
	}
	if err == nil {
		_, err = kubeletplugin.Start(context.Background(), driver{}, kubeletplugin.DriverName(name),
			kubeletplugin.KubeClient(kubernetes.NewForConfigOrDie(config)), kubeletplugin.NodeName("gpu-node"))
	}
	if err != nil {
		log.Fatal(err)
	}
	select {}
}
