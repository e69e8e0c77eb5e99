package hook

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// Inject makes the driver that is mounted in a container usable there. It fails
// only if no program could find the driver, and reports other trouble to warn.
func Inject(args contract.Inject, state io.Reader, warn func(error)) error {
	readManifest := sync.OnceValues(func() (*contract.Manifest, error) { return contract.ReadManifest(args.Root) })
	go readManifest() //nolint:errcheck // Its result is taken below.
	c := openFromWorkingDir(args)
	if c == nil {
		var err error
		if c, err = openContainer(state); err != nil {
			return err
		}
	}
	if err := c.refuseMemoryLimits(); err != nil {
		return err
	}
	driver, err := readManifest()
	if err != nil {
		return fmt.Errorf("the staged driver is damaged: %w", err)
	}
	minors := gpuMinors(c.root)
	p := newPlacement(driver, args.Mount, imageLibraryDir(c.root))
	if !slices.ContainsFunc(minors, func(minor int) bool { return slices.Contains(args.NoCompatMinors, minor) }) && compatSuits(c.root, compatDir, driver.Version) {
		p.search.prepend(c.root, compatDir, false)
	}

	var cacheErr error
	err = inParallel(slices.Concat([]func() error{
		func() error { cacheErr = p.search.updateCache(c.root); return cacheErr },
		func() error { return p.search.configure(c.root) },
		func() error { return errors.Join(restrictGraphics(c.root, minors), c.freezeDeviceNodes()) },
		func() error {
			c.openNodes()
			return errors.Join(c.linkDevices(args.Links), c.mountSockets(), p.linkPrefixes(c))
		},
	}, p.linkJobs(c.root)))
	// A descriptor of the image's can name a library by a path that has just been made.
	err = errors.Join(err, p.placeDescriptors(c))
	if cacheErr != nil && !p.linksLibcuda(c.root) {
		return unfindable(p.libraryDir, cacheErr)
	}
	if err != nil {
		warn(err)
	}
	return nil
}

// unfindable does not wrap the cause, which would pass for a mere warning.
func unfindable(libraryDir string, cacheErr error) error {
	return fmt.Errorf("no program in this container could find the NVIDIA driver; make /etc or %s a plain folder, not a volume: %s", libraryDir, cacheErr.Error())
}

func (c *config) refuseMemoryLimits() error {
	if name := contract.MemoryLimit(c.Process.Env); name != "" {
		return fmt.Errorf("%s %s", name, contract.NoMemoryLimits)
	}
	return nil
}

// inParallel returns the errors of all jobs, each text once. Nearly all of the hook's time goes into the kernel's making of names.
func inParallel(jobs []func() error) error {
	errs := make([]error, len(jobs))
	var next atomic.Int32
	work := func() {
		for i := next.Add(1) - 1; int(i) < len(jobs); i = next.Add(1) - 1 {
			errs[i] = jobs[i]()
		}
	}
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	return errors.Join(slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() })...)
}
