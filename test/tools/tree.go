package tools

import (
	"os"
	"path/filepath"
)

// Tree builds a folder for a test. Its methods make the folders on the way, replace what is there, and panic on failure.
type Tree string

// Path returns the local path of a name in the tree.
func (t Tree) Path(name string) string { return filepath.Join(string(t), name) }

// Dir makes folders.
func (t Tree) Dir(names ...string) {
	for _, name := range names {
		Check(os.MkdirAll(t.Path(name), 0o755))
	}
}

// Remove deletes files and folders.
func (t Tree) Remove(names ...string) {
	for _, name := range names {
		Check(os.RemoveAll(t.Path(name)))
	}
}

// Place clears the way for a new file, and returns its local path.
func (t Tree) Place(name string) string {
	t.Dir(filepath.Dir(name))
	t.Remove(name)
	return t.Path(name)
}

// Write puts a file in place by rename.
func (t Tree) Write(name, content string) {
	temp := t.Place(name + "~")
	Check(os.WriteFile(temp, []byte(content), 0o644))
	Check(os.Rename(temp, t.Path(name)))
}

// Read returns a file's content, or "" if there is none.
func (t Tree) Read(name string) string {
	data, _ := os.ReadFile(t.Path(name))
	return string(data)
}

// Has reports whether a name exists, be it a dangling link.
func (t Tree) Has(name string) bool {
	_, err := os.Lstat(t.Path(name))
	return err == nil
}

// Link makes a symbolic link.
func (t Tree) Link(name, target string) { Check(os.Symlink(target, t.Place(name))) }

// Copy adds an executable copy of a local file. It may be a hard link, so it must not be written to.
func (t Tree) Copy(name, source string) {
	source = Must(filepath.EvalSymlinks(source))
	if os.Link(source, t.Place(name)) != nil {
		Check(os.WriteFile(t.Path(name), Must(os.ReadFile(source)), 0o755))
	}
}
