package holders

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/host/cri"
	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rules"
)

// Recorded returns all that the kubelet's records have, also for pods that have ended. It asks no program, so it is quick.
func (f Finder) Recorded() rules.Holds {
	holds := rules.Holds{ReadAt: time.Now()}
	// An unreadable record is reported by the complete look, which every change needs.
	holds.Taken, _ = f.records.Taken(func(string) bool { return true })
	return holds
}

// Look is one round of Find.
type Look struct {
	BeganAt time.Time
	Listing *cri.Listing
	Holders report.Holders
	// Err is why the listing or the holders are not whole.
	Err error
}

// Holds turns a look into what a change of rules needs to know. To make that complete costs a request to the kubelet.
func (f Finder) Holds(ctx context.Context, look Look, complete bool) rules.Holds {
	var uids []string
	for _, pod := range look.Listing.LivePods {
		uids = append(uids, pod.GetUid())
	}
	// A pod that has ended keeps its stopped sandbox. One with none waits for a volume or its network,
	// and the kubelet's answer would lack the GPUs of its init containers.
	awaitsSandbox := func(uid string) bool { return !slices.Contains(look.Listing.PodUIDs, uid) && f.records.HasFolder(uid) }
	taken, recordsErr := f.records.Taken(func(uid string) bool { return slices.Contains(uids, uid) || awaitsSandbox(uid) })
	holds := rules.Holds{Taken: taken, ReadAt: look.BeganAt}
	if !complete {
		return holds
	}

	admitted, kubeletErr := f.records.TakenNow(ctx)
	holds.Taken = append(holds.Taken, admitted...)
	// A kubelet that is away admits no pod, so then its records are whole. Only they cannot say whether a pod with no sandbox has ended.
	if kubeletErr != nil && f.records.HasOtherPods(uids) {
		recordsErr = cmp.Or(recordsErr, fmt.Errorf("the kubelet does not answer: %w", kubeletErr))
	}
	if err := cmp.Or(look.Err, recordsErr); err != nil {
		holds.Error = err.Error()
		return holds
	}
	holds.Complete = true
	holds.Holders = map[string][]string{}
	for uuid, holders := range look.Holders {
		for _, holder := range holders {
			if !holder.Manages {
				holds.Holders[uuid] = append(holds.Holders[uuid], holder.Namespace+"/"+holder.Pod)
			}
		}
	}
	return holds
}
