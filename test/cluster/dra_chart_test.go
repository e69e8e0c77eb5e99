//go:build cluster

package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatTheChartMakesOfDRA(t *testing.T) {
	const servesLimits = "extendedResourceName: nvidia.com/gpu"
	for name, c := range map[string]struct {
		version, set    string
		want, wantError string
	}{
		"too old for DRA":          {version: "1.33.4", set: "dra.enabled=true", wantError: "dra.enabled needs Kubernetes 1.34, and this is v1.33.4"},
		"a vendor's version":       {version: "1.34.1-gke.100", set: "dra.enabled=true", want: "name: mig.nri-gpu.io"},
		"too old for limits":       {version: "1.35.0", set: "dra.enabled=true,dra.extendedResource=true", wantError: "gate-check.yaml"},
		"limits":                   {version: "1.36.0+k3s1", set: "dra.enabled=true,dra.extendedResource=true", want: servesLimits},
		"limits with no driver":    {version: "1.36.0", set: "dra.extendedResource=true", wantError: "set dra.enabled=true"},
		"two allocators of limits": {version: "1.36.0", set: "dra.enabled=true,dra.extendedResource=true,devicePlugin.provider=builtin", wantError: "would both serve"},
		"beside the device plugin": {version: "1.36.0", set: "dra.enabled=true,devicePlugin.provider=builtin", want: "limits: {nvidia.com/gpu: 1}"},
		"another kubelet's folder": {version: "1.34.0", set: "dra.enabled=true,kubeletDir=/var/lib/k0s/kubelet/", want: "mountPath: /var/lib/k0s/kubelet/plugins_registry"},
	} {
		t.Run(name, func(t *testing.T) {
			rendered, err := render(t, "gpu", "--kube-version", c.version, "--set", c.set)
			if c.wantError != "" {
				require.Error(t, err)
				require.Contains(t, rendered, c.wantError)
				return
			}
			require.NoError(t, err, rendered)
			require.Contains(t, rendered, c.want)
			require.Equal(t, c.want == servesLimits, strings.Contains(rendered, servesLimits))
			require.Equal(t, 1, strings.Count(rendered, "kind: DaemonSet"), "NVIDIA's device plugin would give out the same GPUs")
		})
	}
}
