package kubelet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestAClaimNamesOnlyTheDevicesOfOurDriver(t *testing.T) {
	const record = `{"version":"v1","entries":[{"ClaimName":"c","PodUIDs":{"pod":{}},"DriverState":{
		"dra.net":{"Devices":[{"DeviceName":"eth1"}]},
		"gpu.nri-gpu.io":{"Devices":[{"DeviceName":"gpu-a-share-1","CDIDeviceIDs":["nri-gpu.io/gpu=GPU-a"]}]}}}]}`
	want := Claim{Name: "c", CDIDevices: []string{"nri-gpu.io/gpu=GPU-a"}, Devices: []string{"gpu-a-share-1"}}
	require.Equal(t, []Claim{want}, tools.Must(parseClaims([]byte(record)))["pod"])
}
