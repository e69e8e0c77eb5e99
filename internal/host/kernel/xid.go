package kernel

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// LogPath is the host path of the kernel's log.
const LogPath = "/dev/kmsg"

// kernelRecord matches a record up to its message. A priority below 8 is the kernel's own, which no program can write.
// A message must match from its start, because a program's name can appear further on in any line.
const kernelRecord = `^(?:[0-7],[^;]*;)?`

var xidLine = regexp.MustCompile(kernelRecord +
	`NVRM: Xid \((?:PCI:)?([[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2})(?:\.0)?(?: [^)]*)?\): (\d{1,4})\b`)

// ParseXid reads a line of the kernel's log.
func ParseXid(line []byte) (busID string, xid Xid, ok bool) {
	match := xidLine.FindSubmatch(line)
	if match == nil {
		return "", 0, false
	}
	number, _ := strconv.Atoi(string(match[2]))
	return names.BusID(string(match[1])), Xid(number), true
}

// SXid is the number of an error that an NVSwitch reports.
type SXid int

// Each error takes several lines, of which the first has the severity.
var fatalSXidLine = regexp.MustCompile(kernelRecord +
	`nvidia-nvswitch\d+: SXid \(PCI:([[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7])\): (\d{1,6}), Fatal\b`)

// ParseFatalSXid reads a line of the kernel's log. NVIDIA's Fabric Manager guide asks for no recovery after the other SXids.
func ParseFatalSXid(line []byte) (busID string, sxid SXid, ok bool) {
	match := fatalSXidLine.FindSubmatch(line)
	if match == nil {
		return "", 0, false
	}
	number, _ := strconv.Atoi(string(match[2]))
	return names.BusID(string(match[1])), SXid(number), true
}

// OpenLog opens the kernel's log at its end.
func OpenLog(host hostfs.Root) (*os.File, error) {
	local, err := host.Local(LogPath)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(local, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", LogPath, errors.Unwrap(err))
	}
	_, _ = log.Seek(0, io.SeekEnd)
	return log, nil
}

// FollowLog passes on each line of the log, until ctx ends or the log fails. found must not keep its line.
// lost is called if the kernel has overwritten lines before we read them, and idle at least every minute.
func FollowLog(ctx context.Context, log *os.File, found func(line []byte), lost, idle func()) error {
	defer context.AfterFunc(ctx, func() { _ = log.Close() })()
	conn, err := log.SyscallConn()
	if err != nil {
		return err
	}
	// Each read must have room for a whole record.
	lines := bufio.NewReaderSize(endlessReader{conn}, 16<<10)
	midLine := false
	for {
		idle()
		_ = log.SetReadDeadline(time.Now().Add(time.Minute))
		line, err := lines.ReadSlice('\n')
		if len(line) > 0 && !midLine {
			found(line)
		}
		midLine = errors.Is(err, bufio.ErrBufferFull)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil, midLine, errors.Is(err, os.ErrDeadlineExceeded):
		case errors.Is(err, syscall.EPIPE):
			lost()
		default:
			return fmt.Errorf("read %s: %w", LogPath, err)
		}
	}
}

// endlessReader reads a file that has no end: where there is nothing to read, it waits for more.
// It fails on a file that cannot be waited for, such as a /dev/null in the log's place.
type endlessReader struct{ conn syscall.RawConn }

func (r endlessReader) Read(buffer []byte) (int, error) {
	var count int
	var readErr error
	waitErr := r.conn.Read(func(fd uintptr) (done bool) {
		count, readErr = syscall.Read(int(fd), buffer)
		return count != 0 && !errors.Is(readErr, syscall.EAGAIN)
	})
	return max(count, 0), cmp.Or(waitErr, readErr)
}
