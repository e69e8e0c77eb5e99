package names

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPCIAddressAsEachToolPrintsIt(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 500 {
		domain, bus, device := []int{0, 4, 0x10000}[random.IntN(3)], random.IntN(256), random.IntN(32)
		want := fmt.Sprintf("%04x:%02x:%02x.0", domain, bus, device)
		for _, typed := range []string{want, strings.TrimSuffix(want, ".0"), strings.TrimPrefix(want, "0000:"), fmt.Sprintf("%08X:%02X:%02X.0", domain, bus, device)} {
			require.Equal(t, want, BusID(typed), typed)
		}
	}
	require.Empty(t, BusID("0"))
}
