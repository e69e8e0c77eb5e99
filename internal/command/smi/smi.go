// Package smi runs the host's nvidia-smi, on all of the node's GPUs whatever their state.
package smi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/config"
	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/prepare/probe"
	"github.com/nri-gpu/nri-gpu/internal/prepare/stage"
)

const (
	name      = "nvidia-smi"
	seeDoctor = "`nri-gpu doctor` names the fix"
)

// Program is the nvidia-smi of the loaded driver.
type Program struct {
	host hostfs.Root
	// local is its local path, and env all of its environment.
	local string
	env   []string
}

// Find asks neither NVML nor a running instance, because nvidia-smi is needed most when those fail.
func Find(c *config.Config) (*Program, error) {
	host := hostfs.Root(c.HostRoot)
	version := discovery.ReadModule(c.HostRoot).Version
	if version == "" {
		return nil, errors.New("the nvidia kernel module is not loaded; " + seeDoctor)
	}
	driver, err := discovery.FindDriver(c.HostRoot, version, discovery.Hints{LibraryDirs: c.LibraryDirs, ToolDirs: c.ToolDirs})
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, seeDoctor)
	}
	if driver.ToolDir == "" {
		return nil, errors.New("the host has no nvidia-smi in a usual place; name its folder in --tool-dirs (Helm: toolDirs)")
	}
	store, err := stage.Open(host, c.StateDir)
	if err != nil {
		return nil, err
	}
	if generation := store.Find(driver); generation != nil {
		libraries := filepath.Join(generation.Local, contract.LibraryDir)
		return &Program{host: host, local: filepath.Join(generation.Local, discovery.StagedSMI), env: []string{"LD_LIBRARY_PATH=" + libraries}}, nil
	}
	// The host's folder can hold another libc, so only the one library is taken from it.
	nvml := filepath.Join(c.HostRoot, driver.SourceOf(driver.StagedNVML()))
	program := filepath.Join(c.HostRoot, driver.SourceOf(discovery.StagedSMI))
	return &Program{host: host, local: program, env: []string{"LD_PRELOAD=" + nvml}}, nil
}

// Exec makes this process nvidia-smi, which thereby has its streams, its signals and its exit status. It returns only an error.
func (p *Program) Exec(args []string) error {
	if err := probe.EnterHost(p.host); err != nil {
		return err
	}
	err := syscall.Exec(p.local, append([]string{name}, args...), p.env) //nolint:gosec // Root gives these arguments, and no shell reads them.
	return fmt.Errorf("run %s: %w", p.local, err)
}

// Output runs nvidia-smi, and returns all that it has printed. The process inherits the files, and so holds their locks until it ends.
// When ctx ends it is left to finish, because it may be in the middle of changing a GPU.
func (p *Program) Output(ctx context.Context, files []*os.File, args ...string) (string, error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(context.WithoutCancel(ctx), p.local, args...) //nolint:gosec // The program is the driver's own.
	cmd.Args[0] = name
	cmd.Env = p.env
	cmd.Stdout = &output
	cmd.Stderr = &output
	cmd.ExtraFiles = files
	// A terminal's Ctrl-C must not reach it either.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}

	ended := make(chan error, 1)
	go func() {
		err := probe.EnterHost(p.host)
		if err == nil {
			err = cmd.Run()
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		return strings.TrimSpace(output.String()), err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}
