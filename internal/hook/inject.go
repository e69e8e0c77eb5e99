package hook

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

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

	prefixes := p.planPrefixes(c)

	// Nearly all of the time goes into making names, and these parts make theirs in different folders.
	var cacheErr error
	err = inParallel(
		func() error { return p.linkLibraries(c.root) },
		func() error { return p.linkRest(c.root) },
		func() error {
			c.openNodes()
			return errors.Join(prefixes.link(c), c.linkDevices(args.Links), c.mountSockets())
		},
		func() error {
			cacheErr = p.search.updateCache(c.root)
			return errors.Join(cacheErr, p.search.configure(c.root), restrictGraphics(c.root, minors), c.freezeDeviceNodes())
		},
	)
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

// inParallel runs the first part itself, which is the longest.
func inParallel(parts ...func() error) error {
	errs := make([]error, len(parts))
	var others sync.WaitGroup
	for i, part := range parts[1:] {
		others.Go(func() { errs[i+1] = part() })
	}
	errs[0] = parts[0]()
	others.Wait()
	return errors.Join(errs...)
}
