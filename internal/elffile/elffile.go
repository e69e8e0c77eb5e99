// Package elffile reads the few facts that we need from an ELF file of this
// machine's architecture.
//
// The hook reads files from images, so every read has a small fixed bound.
// debug/elf has none, and says that it is not meant for hostile input.
package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
)

// Arch holds the names that differ between architectures.
type Arch struct {
	Machine elf.Machine
	// Name is what the kernel, musl and Vulkan call the architecture.
	Name string
	// Triplet names Debian's library folder.
	Triplet string
	// Interpreter is glibc's loader at its conventional path.
	Interpreter string
	// CacheFlags marks a library of this architecture in the linker cache.
	CacheFlags uint32
}

// Archs lists the supported architectures by GOARCH.
var Archs = map[string]Arch{
	"amd64": {elf.EM_X86_64, "x86_64", "x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2", 0x0303},
	"arm64": {elf.EM_AARCH64, "aarch64", "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1", 0x0a03},
}

// Native is the architecture that this program was built for.
var Native = Archs[runtime.GOARCH]

// ErrForeign means that a file is not ELF, or is for another architecture.
var ErrForeign = errors.New("not an ELF file for " + runtime.GOARCH)

const (
	maxEntries = 512
	maxString  = 4096
	maxNote    = 4096
)

var order = binary.LittleEndian

// String is a string in the file, with its position so that it can be rewritten.
type String struct {
	Value  string
	Offset int64
}

// File describes an ELF file. A string that the file lacks is empty.
type File struct {
	Soname      string
	Needed      []string
	Interpreter String
	// SearchPaths holds DT_RPATH and DT_RUNPATH.
	SearchPaths []String

	r      io.ReaderAt
	header elf.Header64
}

// Read parses the headers and the dynamic section.
func Read(r io.ReaderAt) (*File, error) {
	headers, err := table[elf.Header64](r, 0, 1)
	if err != nil {
		return nil, ErrForeign
	}
	f := &File{r: r, header: headers[0]}
	if string(f.header.Ident[:4]) != elf.ELFMAG || elf.Class(f.header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 ||
		elf.Machine(f.header.Machine) != Native.Machine {
		return nil, ErrForeign
	}
	segments, err := table[elf.Prog64](r, f.header.Phoff, uint64(f.header.Phnum))
	if err != nil {
		return nil, fmt.Errorf("read program headers: %w", err)
	}
	var dynamic []elf.Dyn64
	for _, segment := range segments {
		switch elf.ProgType(segment.Type) {
		case elf.PT_INTERP:
			f.Interpreter, err = f.stringAt(segment.Off)
		case elf.PT_DYNAMIC:
			dynamic, err = table[elf.Dyn64](r, segment.Off, segment.Filesz/16)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", elf.ProgType(segment.Type), err)
		}
	}
	if err := f.readDynamic(segments, dynamic); err != nil {
		return nil, fmt.Errorf("read dynamic section: %w", err)
	}
	return f, nil
}

// IsCutShort reports an ELF file that ends before one of its segments does.
func IsCutShort(r io.ReaderAt, size int64) bool {
	magic := make([]byte, len(elf.ELFMAG))
	if _, err := r.ReadAt(magic, 0); err != nil || string(magic) != elf.ELFMAG {
		return false
	}
	headers, err := table[elf.Header64](r, 0, 1)
	if err != nil {
		return true
	}
	segments, err := table[elf.Prog64](r, headers[0].Phoff, uint64(headers[0].Phnum))
	return err != nil || slices.ContainsFunc(segments, func(s elf.Prog64) bool { return s.Off+s.Filesz > uint64(size) })
}

func (f *File) readDynamic(segments []elf.Prog64, dynamic []elf.Dyn64) error {
	var stringTable uint64
	for i, entry := range dynamic {
		if elf.DynTag(entry.Tag) == elf.DT_NULL {
			dynamic = dynamic[:i]
			break
		}
		for _, s := range segments {
			if elf.DynTag(entry.Tag) == elf.DT_STRTAB && elf.ProgType(s.Type) == elf.PT_LOAD &&
				entry.Val >= s.Vaddr && entry.Val-s.Vaddr < s.Filesz {
				stringTable = s.Off + entry.Val - s.Vaddr
			}
		}
	}
	for _, entry := range dynamic {
		tag := elf.DynTag(entry.Tag)
		if tag != elf.DT_SONAME && tag != elf.DT_NEEDED && tag != elf.DT_RPATH && tag != elf.DT_RUNPATH {
			continue
		}
		if stringTable == 0 {
			return errors.New("no string table")
		}
		s, err := f.stringAt(stringTable + entry.Val)
		if err != nil {
			return err
		}
		switch tag {
		case elf.DT_SONAME:
			f.Soname = s.Value
		case elf.DT_NEEDED:
			f.Needed = append(f.Needed, s.Value)
		default:
			f.SearchPaths = append(f.SearchPaths, s)
		}
	}
	return nil
}

// Notes returns the descriptions of the note sections that this owner wrote.
func (f *File) Notes(owner string) [][]byte {
	sections, _ := table[elf.Section64](f.r, f.header.Shoff, uint64(f.header.Shnum))
	var notes [][]byte
	for _, section := range sections {
		if elf.SectionType(section.Type) != elf.SHT_NOTE || section.Size < 12 || section.Size > maxNote {
			continue
		}
		data := make([]byte, section.Size)
		if _, err := f.r.ReadAt(data, int64(section.Off)); err != nil {
			continue
		}
		nameSize, descSize := uint64(order.Uint32(data)), uint64(order.Uint32(data[4:]))
		descAt := 12 + (nameSize+3)&^3
		if descAt <= section.Size && string(bytes.Trim(data[12:descAt], "\x00")) == owner {
			notes = append(notes, bytes.Trim(data[descAt:min(descAt+descSize, section.Size)], "\x00"))
		}
	}
	return notes
}

func (f *File) stringAt(offset uint64) (String, error) {
	data := make([]byte, maxString)
	n, _ := f.r.ReadAt(data, int64(offset))
	value, _, ended := bytes.Cut(data[:n], []byte{0})
	if !ended {
		return String{}, errors.New("a string has no end")
	}
	return String{string(value), int64(offset)}, nil
}

func table[T any](r io.ReaderAt, offset, count uint64) ([]T, error) {
	if count > maxEntries {
		return nil, fmt.Errorf("%d entries are too many", count)
	}
	entries := make([]T, count)
	data := make([]byte, binary.Size(entries))
	if n, err := r.ReadAt(data, int64(offset)); n < len(data) {
		return nil, err
	}
	_, err := binary.Decode(data, order, entries)
	return entries, err
}
