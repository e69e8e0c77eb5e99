package fleet

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

// archive is a .tar.gz to which many goroutines add files.
type archive struct {
	mu      sync.Mutex
	zip     *gzip.Writer
	tar     *tar.Writer
	err     error
	missing []string
}

func newArchive(w io.Writer) *archive {
	zip := gzip.NewWriter(w)
	return &archive{zip: zip, tar: tar.NewWriter(zip), missing: []string{}}
}

var unsafeInName = regexp.MustCompile(`[^\w.-]|^[.-]|^$`)

// add takes the parts of the file's path. Whatever they hold, each is one plain name below the bundle's folder.
func (a *archive) add(text string, parts ...string) {
	names := []string{"nri-gpu-bundle"}
	for _, part := range parts {
		names = append(names, unsafeInName.ReplaceAllString(part, "_"))
	}
	// Somebody will print these files.
	text = report.Escape(text)
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: strings.Join(names, "/"), Mode: 0o644, Size: int64(len(text)), ModTime: time.Now().Truncate(time.Second)})
	if err == nil {
		_, err = io.WriteString(a.tar, text)
	}
	a.err = cmp.Or(a.err, err)
}

func (a *archive) addText(write func(io.Writer), parts ...string) {
	var text strings.Builder
	write(&text)
	a.add(text.String(), parts...)
}

func (a *archive) addJSON(value any, parts ...string) {
	a.addText(func(w io.Writer) { a.miss(report.Write(w, true, value, nil)) }, parts...)
}

// miss notes an error, once, and reports whether there was one.
func (a *archive) miss(err error) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil && !slices.Contains(a.missing, err.Error()) {
		a.missing = append(a.missing, err.Error())
	}
	return err != nil
}

func (a *archive) missOn(n *node, err error) {
	if err != nil && !isDenied(err) {
		err = fmt.Errorf("%s: %w", n.name, err)
	}
	a.miss(err)
}

func (a *archive) close() error {
	if slices.Sort(a.missing); len(a.missing) > 0 {
		a.add(strings.Join(a.missing, "\n")+"\n", "not-collected.txt")
	}
	return errors.Join(a.err, a.tar.Close(), a.zip.Close())
}
