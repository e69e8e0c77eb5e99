package holders

import (
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// ClaimShares returns the shares of each device that several claims can have, by UUID. Find reports a record that cannot be read.
func (f Finder) ClaimShares(assignments []rules.Assignment) map[string]report.Shares {
	claimed, _ := f.records.ClaimedDevices()
	taken := map[string]int{}
	for _, device := range claimed {
		uuid, _ := names.ParseClaimDevice(device)
		taken[uuid]++
	}
	shares := map[string]report.Shares{}
	for _, assignment := range assignments {
		for _, offer := range assignment.Offers {
			if offer.By == rules.Claim && offer.Shares > 0 {
				shares[offer.UUID] = report.NewShares(offer.Shares, taken[offer.UUID])
			}
		}
	}
	return shares
}
