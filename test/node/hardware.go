package node

import (
	"errors"
	"path"
	"strings"
	"testing"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// NeedGPU skips a test on a machine without a GPU, in CI too.
func NeedGPU(t testing.TB) {
	t.Helper()
	if err := checkGPU(); err != nil {
		t.Skip("SKIPPED: ", err)
	}
}

func checkGPU() error {
	if discovery.ReadModule("/").Version == "" {
		return errors.New("this machine has no NVIDIA GPU")
	}
	return nil
}

// machineDriver returns the files of this machine's own driver.
func machineDriver() *simgpu.Driver {
	found := tools.Must(discovery.FindDriver("/", discovery.ReadModule("/").Version, discovery.Hints{}))
	driver := &simgpu.Driver{Version: found.Version, Libraries: map[string]string{}, Tools: map[string]string{}, Data: map[string]string{}}
	for _, file := range found.Files {
		switch file.Kind {
		case discovery.Library:
			driver.Libraries[path.Base(file.Path)] = file.Source
		case discovery.Tool:
			driver.Tools[path.Base(file.Path)] = file.Source
		default:
			driver.Data[strings.SplitN(file.Path, "/", 3)[2]] = file.Source
		}
	}
	return driver
}
