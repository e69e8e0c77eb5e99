package kernel

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestXidLines(t *testing.T) {
	for line, want := range map[string]string{
		"4,1,2,-;NVRM: Xid (PCI:0000:06:00): 79, GPU has fallen off the bus.":               "0000:06:00.0 79",
		"4,1,2,-,caller=T1;NVRM: Xid (PCI:0004:3B:00.0): 119, pid=430, name=nv_queue":       "0004:3b:00.0 119",
		"4,1,2,-;NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 94, pid=7194, Contained":    "0000:01:00.0 94",
		"NVRM: Xid (0000:03:00): 14, Channel 00000001":                                      "0000:03:00.0 14",
		"12,1,2,-;NVRM: Xid (PCI:0000:06:00): 79, written by a program":                     "",
		"6,1,2,-;x[7]: segfault in 4,1,2,-;NVRM: Xid (PCI:0000:06:00): 79, a file's name":   "",
		"4,1,2,-;NVRM: Xid (PCI:0000:06:00): 13, name=NVRM: Xid (PCI:0000:07:00): 79, trap": "0000:06:00.0 13",
	} {
		busID, xid, ok := ParseXid([]byte(line))
		got := ""
		if ok {
			got = fmt.Sprint(busID, " ", int(xid))
		}
		require.Equal(t, want, got, line)
	}
}

func TestFatalSXidLines(t *testing.T) {
	for line, want := range map[string]string{
		"3,1,2,-;nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up":         "0000:06:00.0 20034",
		"3,1,2,-;nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Severity 1 Engine instance 60":         "",
		"3,1,2,-;nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 PRIV error (First)": "",
		"11,1,2,-;nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, written by a program":          "",
		"6,1,2,-;x[7]: segfault in nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, a name":       "",
		"4,1,2,-;NVRM: Xid (PCI:0000:06:00): 149, Fatal":                                                  "",
	} {
		busID, sxid, ok := ParseFatalSXid([]byte(line))
		got := ""
		if ok {
			got = fmt.Sprint(busID, " ", sxid)
		}
		require.Equal(t, want, got, line)
	}
}

func TestAnySXidAsTheDriverPrintsIt(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	for range 500 {
		address := fmt.Sprintf("%04x:%02x:%02x.0", random.IntN(16), random.IntN(256), random.IntN(32))
		number := SXid(random.IntN(100_000))
		line := fmt.Appendf(nil, "3,1,2,-;nvidia-nvswitch%d: SXid (PCI:%s): %05d, Fatal, Link 01 text\n", random.IntN(12), address, number)
		busID, sxid, _ := ParseFatalSXid(line)
		require.Equal(t, address, busID)
		require.Equal(t, number, sxid)
	}
}

func TestTheReaderWaitsForMoreOfTheLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kmsg")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	log, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)

	ctx, stop := context.WithCancel(t.Context())
	found, ended := make(chan Xid), make(chan error)
	parse := func(line []byte) {
		_, xid, _ := ParseXid(line)
		found <- xid
	}
	go func() { ended <- FollowLog(ctx, log, parse, func() {}, func() {}) }()

	// Each writer closes the pipe, so the reader meets its end between the lines.
	for _, xid := range []Xid{79, 48} {
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "4,1,2,-;NVRM: Xid (PCI:0000:06:00): %d, text\n", xid), 0))
		require.Equal(t, xid, <-found)
	}
	stop()
	require.NoError(t, <-ended)
}

func TestALogThatCannotBeWaitedForIsAnError(t *testing.T) {
	log, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer log.Close()

	err = FollowLog(t.Context(), log, func([]byte) {}, func() {}, func() {})
	require.ErrorContains(t, err, "read /dev/kmsg")
}

func FuzzParseXid(f *testing.F) {
	f.Add("4,1,2,-;NVRM: Xid (PCI:0000:06:00): 79, pid=1")
	f.Fuzz(func(t *testing.T, line string) {
		// Both become labels.
		if busID, xid, ok := ParseXid([]byte(line)); ok {
			require.Regexp(t, `^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.0$`, busID)
			require.Less(t, xid, Xid(10_000))
		}
	})
}

func FuzzParseFatalSXid(f *testing.F) {
	f.Add("3,1,2,-;nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48")
	f.Fuzz(func(t *testing.T, line string) {
		if busID, _, ok := ParseFatalSXid([]byte(line)); ok {
			require.Regexp(t, `^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`, busID)
		}
	})
}
