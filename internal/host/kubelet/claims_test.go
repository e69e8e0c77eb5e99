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

func TestAClaimTellsOurDevicesFromOthers(t *testing.T) {
	claim := Claim{
		Devices:    []string{"gpu-a-share-0", "gpu-a-share-1", "mig-x"},
		CDIDevices: []string{"dra.net/nic=eth1", "nri-gpu.io/gpu=GPU-a", "nri-gpu.io/gpu=MIG-x"},
	}
	require.Equal(t, []string{"GPU-a", "MIG-x"}, claim.UUIDs())
	require.Equal(t, []string{"dra.net/nic=eth1"}, claim.OthersCDIDevices())
}
