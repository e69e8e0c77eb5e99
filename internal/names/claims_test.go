package names

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADevicesNameGivesItsUUIDAndShareBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		uuid := fmt.Sprintf("%s-%08x-%04x", []string{"GPU", "MIG"}[random.IntN(2)], random.Uint32(), random.IntN(1<<16))
		share := random.IntN(20) + Unshared
		name := ClaimDevice(uuid, share)
		require.Regexp(t, `^[a-z0-9-]+$`, name)
		gotUUID, gotShare := ParseClaimDevice(name)
		require.Equal(t, uuid, gotUUID)
		require.Equal(t, share, gotShare)
	}
}

func FuzzParseClaimDevice(f *testing.F) {
	f.Add("gpu-5e1f-share-2")
	f.Add("mig-5e1f-share--7")
	f.Fuzz(func(t *testing.T, name string) {
		_, share := ParseClaimDevice(name)
		require.GreaterOrEqual(t, share, Unshared)
	})
}
