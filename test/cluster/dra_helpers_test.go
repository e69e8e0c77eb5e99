//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const (
	gpuClass  = "gpu.nri-gpu.io"
	migClass  = "mig.nri-gpu.io"
	usesClaim = `"resources": {"claims": [{"name": "gpu"}]}`
)

// claim returns a ResourceClaim for one device of a class. selector may be empty, and fields are more JSON fields of spec.devices.
func claim(name, class, selector string, fields ...string) string {
	selectors := "[]"
	if selector != "" {
		selectors = fmt.Sprintf(`[{"cel": {"expression": %q}}]`, selector)
	}
	return fmt.Sprintf(`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": %q}, "spec": {"devices": {
		"requests": [{"name": "gpu", "exactly": {"deviceClassName": %q, "selectors": %s}}]%s}}}`+"\n", name, class, selectors, more(fields))
}

func hasUUID(uuid string) string { return "device.attributes['gpu.nri-gpu.io'].uuid == '" + uuid + "'" }

// withClaim returns the field by which a pod has a ResourceClaim, under the name that usesClaim has.
func withClaim(name string) string {
	return fmt.Sprintf(`"resourceClaims": [{"name": "gpu", "resourceClaimName": %q}]`, name)
}

// claimPod returns a pod whose container "main" uses the claim of the pod's own name.
func (c *cluster) claimPod(name string, fields ...string) string {
	return pod(name, "", []string{c.container("main", usesClaim)}, append(fields, withClaim(name))...)
}

// claimed returns the UUIDs of the devices that the scheduler gave to a claim.
func (c *cluster) claimed(name string) (uuids []string) {
	c.t.Helper()
	args := []string{"get", "resourceclaim", name, "-o", "jsonpath={.status.allocation.devices.results[*].device}"}
	c.awaitOutput("-", args...)
	for device := range strings.FieldsSeq(c.kubectl(args...)) {
		uuid, _ := names.ParseClaimDevice(device)
		uuids = append(uuids, uuid)
	}
	return uuids
}

// publishedDevices returns the devices of the built-in driver's slices.
func (c *cluster) publishedDevices() (devices []resourceapi.Device, sliceCount int, _ error) {
	var list resourceapi.ResourceSliceList
	result := c.try("kubectl", "get", "resourceslices", "--field-selector", "spec.driver="+names.OurDRADriver, "-o", "json")
	if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
		return nil, 0, fmt.Errorf("%w: %s", err, result.Stderr)
	}
	for _, slice := range list.Items {
		devices = append(devices, slice.Spec.Devices...)
	}
	return devices, len(list.Items), nil
}

// awaitPublished waits for one slice that has these UUIDs, a shared one once for each share. A taint's effect follows its device's.
func (c *cluster) awaitPublished(want ...string) {
	c.t.Helper()
	c.until(fmt.Sprintf("the slice has %q", want), func() error {
		devices, sliceCount, err := c.publishedDevices()
		if err != nil {
			return err
		}
		var got []string
		for _, device := range devices {
			entry := []string{*device.Attributes["uuid"].StringValue}
			for _, taint := range device.Taints {
				entry = append(entry, string(taint.Effect))
			}
			got = append(got, strings.Join(entry, " "))
		}
		slices.Sort(got)
		if sliceCount != 1 || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("%d slices have %q", sliceCount, got)
		}
		return nil
	})
}

// driverSockets returns those of each instance of the driver that runs, or was killed.
func (c *cluster) driverSockets() []string {
	return tools.Must(filepath.Glob(c.Host.Path("/var/lib/kubelet/plugins_registry/gpu.nri-gpu.io-*")))
}

// containerIDs returns the running containers of pods, as containerd has them.
func (c *cluster) containerIDs(pods ...string) (ids []string) {
	c.t.Helper()
	for _, name := range pods {
		for _, ctr := range c.liveContainers(name) {
			ids = append(ids, ctr.GetId())
		}
	}
	slices.Sort(ids)
	return ids
}

// requireRunsAgain waits until a pod whose containers have all ended has a new one, and checks its GPUs.
func (c *cluster) requireRunsAgain(name string, uuids ...string) {
	c.t.Helper()
	c.await(name+" runs again", "exec", name, "-c", "main", "--", "nvidia-smi", "-L")
	c.awaitStatusOfLive("default", name)
	c.requireGPUs(name, "main", uuids...)
	require.Equal(c.t, "Running", c.kubectl("get", "pod", name, "-o", "jsonpath={.status.phase}"))
}
