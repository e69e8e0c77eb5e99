package stage

import (
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/discovery"
	"github.com/nri-gpu/nri-gpu/internal/elffile"
)

const openCLDescriptor = "usr/share/OpenCL/vendors/nvidia.icd"

var errNoLibrary = errors.New("the descriptor names no library of this driver")

// usualDescriptors stand in for those that a host does not ship, as Talos does not OpenCL's. Vulkan asks the library for its true version.
var usualDescriptors = map[string]string{
	openCLDescriptor:                              "libnvidia-opencl.so",
	"usr/share/vulkan/icd.d/nvidia_icd.json":      `{"file_format_version": "1.0.0", "ICD": {"library_path": "libGLX_nvidia.so", "api_version": "1.3.0"}}` + "\n",
	"usr/share/glvnd/egl_vendor.d/10_nvidia.json": `{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so"}}` + "\n",
}

// withDescriptors adds those. They have no source.
func withDescriptors(files []discovery.File) []discovery.File {
	for _, name := range slices.Sorted(maps.Keys(usualDescriptors)) {
		if !slices.ContainsFunc(files, func(f discovery.File) bool { return f.Path == name }) {
			files = append(slices.Clip(files), discovery.File{Kind: discovery.Descriptor, Path: name})
		}
	}
	return files
}

// stageFile copies one file so that it names nothing that exists only on the host.
func (s *Store) stageFile(driver *discovery.Driver, file discovery.File, local string) (err error) {
	var descriptor []byte
	if file.Kind == discovery.Descriptor {
		if descriptor, err = s.portableDescriptor(driver, file); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(local), 0o755); err != nil {
		return err
	}
	out, err := os.OpenFile(local, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if file.Kind == discovery.Descriptor {
		_, err = out.Write(descriptor)
	} else {
		err = s.copyInto(out, file.Source)
	}
	if err == nil && (file.Kind == discovery.Library || file.Kind == discovery.Tool) {
		err = makePortable(out)
	}
	return errors.Join(err, out.Chmod(modeOf(file.Path)), out.Sync(), out.Close())
}

func (s *Store) copyInto(out *os.File, source string) error {
	in, err := os.Open(filepath.Join(string(s.host), source))
	if err != nil {
		return err
	}
	defer in.Close()
	if unix.IoctlFileClone(int(out.Fd()), int(in.Fd())) != nil {
		_, err = io.Copy(out, in)
	}
	return err
}

// makePortable undoes what NixOS does to an ELF file, in place: its strings only get shorter.
func makePortable(file *os.File) error {
	elf, err := elffile.Read(file)
	if err != nil {
		return err
	}
	if old, usual := elf.Interpreter, elffile.Native.Interpreter; old.Value != usual && len(old.Value) >= len(usual) {
		padded := make([]byte, len(old.Value))
		copy(padded, usual)
		if _, err := file.WriteAt(padded, old.Offset); err != nil {
			return err
		}
	}
	for _, search := range elf.SearchPaths {
		if !strings.Contains(":"+search.Value, ":/") {
			continue
		}
		// Loaders ignore an empty path. What follows the last slash stays, because a symbol's name may share it.
		if _, err := file.WriteAt(make([]byte, strings.LastIndex(search.Value, "/")+1), search.Offset); err != nil {
			return err
		}
	}
	return nil
}

var libraryPath = regexp.MustCompile(`("library_path"\s*:\s*")([^"]*)"`)

// portableDescriptor names each library by its SONAME, which the container's loader resolves.
func (s *Store) portableDescriptor(driver *discovery.Driver, file discovery.File) ([]byte, error) {
	resolved := false
	soname := func(hostName string) string {
		name := path.Base(hostName)
		stem, _, _ := strings.Cut(name, ".so")
		for _, library := range driver.Files {
			if library.Soname != "" && strings.HasPrefix(path.Base(library.Path), stem+".so") {
				resolved = true
				return library.Soname
			}
		}
		return name
	}
	content := []byte(usualDescriptors[file.Path])
	if file.Path == openCLDescriptor {
		content = []byte(soname(string(content)) + "\n")
	} else if file.Source != "" {
		var err error
		if content, err = s.host.ReadFile(file.Source); err != nil {
			return nil, err
		}
	}
	content = libraryPath.ReplaceAllFunc(content, func(field []byte) []byte {
		parts := libraryPath.FindStringSubmatch(string(field))
		return []byte(parts[1] + soname(parts[2]) + `"`)
	})
	if !resolved {
		return nil, errNoLibrary
	}
	return content, nil
}
