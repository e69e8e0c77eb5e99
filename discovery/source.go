package discovery

import (
	"path"

	"github.com/nri-gpu/nri-gpu/internal/hook/contract"
)

// StagedSMI is the path of nvidia-smi in the staged root.
const StagedSMI = "usr/bin/nvidia-smi"

// StagedNVML returns the path of libnvidia-ml in the staged root.
func (d *Driver) StagedNVML() string {
	return path.Join(contract.LibraryDir, "libnvidia-ml.so."+d.Version)
}

// SourceOf returns the host path of the file that has this path in the staged root, or "" if the driver has none.
func (d *Driver) SourceOf(staged string) string {
	for _, file := range d.Files {
		if file.Path == staged {
			return file.Source
		}
	}
	return ""
}
