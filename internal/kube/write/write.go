// Package write has what all writes about a node share: whose turn it is, when to try again, and how a text is made safe.
package write

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nri-gpu/nri-gpu/internal/report"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

const (
	// maxMessage is the most that Kubernetes allows an Event.
	maxMessage = 1024

	firstRetry = time.Second
	lastRetry  = 20 * time.Second
	// turnEvery is how often a new pod asks whether the old one has ended.
	turnEvery = time.Second
)

// InTurn runs write once no other instance on the node does, and not at all if ctx ends first.
// A rollout has two for a while, and they may have different settings. The lock is on the folder, which needs no right to write.
func InTurn(ctx context.Context, dir rundir.Dir, write func()) error {
	folder, err := os.Open(string(dir))
	if err != nil {
		return fmt.Errorf("open the host's %s: %w", rundir.Path, err)
	}
	defer folder.Close()
	for {
		err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			write()
			return nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("lock the host's %s: %w", rundir.Path, err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(turnEvery):
		}
	}
}

// Backoff spaces the tries of a write that fails.
type Backoff struct {
	Log   logrus.FieldLogger
	delay time.Duration
}

// After takes the result of a try, and logs a failure. The channel tells when to try again, and is nil after a success.
func (b *Backoff) After(ctx context.Context, err error) <-chan time.Time {
	if err == nil || ctx.Err() != nil {
		b.delay = 0
		return nil
	}
	b.Log.WithError(err).Warn("cannot write to the API server, and will try again; no container is affected")
	b.delay = min(max(firstRetry, 2*b.delay), lastRetry)
	// The nodes of a cluster must not all return in the same second.
	return time.After(wait.Jitter(b.delay, 0.5))
}

// Message makes text from the driver one line that is safe for a terminal, and short enough.
func Message(text string) string {
	const more = "..."
	line := report.Line(text)
	if len(line) <= maxMessage {
		return line
	}
	return strings.ToValidUTF8(line[:maxMessage-len(more)], "") + more
}
