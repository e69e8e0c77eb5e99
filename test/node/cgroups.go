package node

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroups is the node's own cgroup in each hierarchy, by the hierarchy's controllers. Version 2 has the key "".
type cgroups struct{ dirs map[string]tools.Tree }

func newCgroups(name string) *cgroups {
	c := &cgroups{map[string]tools.Tree{}}
	unified := tools.Tree(cgroupRoot).Has("cgroup.controllers")
	for line := range strings.Lines(tools.Tree("/proc/self").Read("cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, own := parts[1], parts[2]
		if (controllers == "") != unified {
			continue
		}
		parent := tools.Tree(filepath.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="), own))
		if controllers == "" {
			// A version 2 cgroup that has processes cannot pass controllers down, so the node goes beside ours.
			parent = tools.Tree(filepath.Join(cgroupRoot, filepath.Dir(own)))
		}
		dir := tools.Tree(parent.Path(name))
		tools.Check(os.Mkdir(string(dir), 0o755))
		c.dirs[controllers] = dir
		if controllers == "cpuset" {
			for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
				tools.Check(os.WriteFile(dir.Path(file), []byte(parent.Read(file)), 0))
			}
		}
	}
	return c
}

// lacksCPU reports a version 2 cgroup that was not given the cpu controller, as in many login sessions.
func (c *cgroups) lacksCPU() bool {
	dir, unified := c.dirs[""]
	return unified && !slices.Contains(strings.Fields(dir.Read("cgroup.controllers")), "cpu")
}

func (c *cgroups) enter(pid int, v2Leaf string) {
	for controllers, dir := range c.dirs {
		if controllers == "" {
			dir = tools.Tree(dir.Path(v2Leaf))
		}
		// A short command may have ended by now.
		_ = os.WriteFile(dir.Path("cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
	}
}

// settle moves the first process out of the namespace's root, which must be empty under version 2.
func (c *cgroups) settle(pid int) {
	if dir, ok := c.dirs[""]; ok {
		dir.Dir("init")
		c.enter(pid, "init")
		for controller := range strings.FieldsSeq(dir.Read("cgroup.controllers")) {
			tools.Check(os.WriteFile(dir.Path("cgroup.subtree_control"), []byte("+"+controller), 0))
		}
	}
}

func (c *cgroups) mount(target string) {
	if _, ok := c.dirs[""]; ok {
		mount("cgroup2", target, "cgroup2", 0, "")
		return
	}
	mount("tmpfs", target, "tmpfs", 0, "mode=755")
	for controllers := range c.dirs {
		name, named := strings.CutPrefix(controllers, "name=")
		tools.Tree(target).Dir(name)
		if named {
			controllers = "none," + controllers
		}
		mount("cgroup", filepath.Join(target, name), "cgroup", 0, controllers)
		for alias := range strings.SplitSeq(name, ",") {
			if alias != name {
				tools.Tree(target).Link(alias, name)
			}
		}
	}
}

func (c *cgroups) remove() {
	for _, root := range c.dirs {
		var dirs []string
		tools.Check(filepath.WalkDir(string(root), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
		for _, dir := range slices.Backward(dirs) {
			tools.Check(Await(10*time.Second, func() error { return unix.Rmdir(dir) }))
		}
	}
}
