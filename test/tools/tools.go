// Package tools finds the programs that `make` has prepared for the tests, and compiles their C helpers.
package tools

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Repo returns a path in the checkout.
func Repo(names ...string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(self), "../.."}, names...)...)
}

// Path returns where `make` puts a tool.
func Path(names ...string) string { return Repo(append([]string{".cache/tools"}, names...)...) }

// Skip skips a test aloud. In CI, where everything must run, it fails the test.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot run: "+format, args...)
	}
	t.Skipf("SKIPPED: "+format, args...)
}

// Need skips a test unless these files exist.
func Need(t testing.TB, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			Skip(t, "%s is missing; the make target for this test prepares it", path)
		}
	}
}

// NeedRoot skips a test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "it needs root")
	}
}

// Find returns a program that `make` has prepared, or else the one on PATH.
func Find(name string) (string, error) {
	for _, dir := range []string{Path("conda/bin"), Path("debian/usr/bin"), Path("debian/bin"), "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return exec.LookPath(name)
}

// NeedProgram is Find for a test, which it skips if the program is missing.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := Find(name)
	if err != nil {
		Skip(t, "%v", err)
	}
	return path
}

// Compile builds C source with gcc, once, and returns the result's path. The file must not be changed.
func Compile(source string, flags ...string) (string, error) {
	dir := Repo(".cache", fmt.Sprintf("compiled-%d", os.Geteuid()))
	out := filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256([]byte(source+strings.Join(flags, "\x00"))))[:24])
	if _, err := os.Stat(out); err == nil {
		return out, nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(dir, "work")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	gcc := exec.Command("gcc", append([]string{"-O1", "-o", filepath.Join(work, "out"), "-xc", "-", "-xnone"}, flags...)...)
	gcc.Stdin = strings.NewReader(source)
	if output, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("gcc %s: %w\n%s", strings.Join(flags, " "), err, output)
	}
	return out, os.Rename(filepath.Join(work, "out"), out)
}

// Must is for set-up that fails only when the machine does.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check is Must for a call without a result.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}
