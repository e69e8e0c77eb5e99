package node

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

//go:embed c/witness.c
var witnessSource string

// DefaultImage is on every node. It is Debian().
const DefaultImage = "slim"

// Triplet is the library folder of a Debian image.
var Triplet = "/usr/lib/" + elffile.Native.Triplet

// Image is an image that is built on the spot. Its entrypoint is the witness, unless it names another.
type Image struct {
	Fill       func(tools.Tree)
	Env        []string
	Entrypoint []string
}

// With returns the image with more changes.
func (i Image) With(fill func(tools.Tree)) Image {
	before := i.Fill
	i.Fill = func(t tools.Tree) {
		before(t)
		fill(t)
	}
	return i
}

// ImageName returns the name under which containerd knows an image.
func ImageName(name string) string { return "localhost/" + name + ":test" }

// Distroless has this machine's glibc in libraryDir, and no linker cache.
func Distroless(libraryDir string) Image {
	return Image{Fill: func(t tools.Tree) {
		witness := tools.Must(tools.Compile(witnessSource, "-ldl"))
		t.Copy("/witness", witness)
		t.Dir("etc", "usr/bin", "usr/lib", "run", "tmp")
		t.Link("var/run", "/run")
		t.Link("lib", "usr/lib")
		t.Link("bin", "usr/bin")
		t.Link("lib64", "usr/lib64")
		libraries := filepath.Dir(machineLibc())
		for _, name := range []string{"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libresolv.so.2"} {
			t.Copy(path.Join(libraryDir, name), filepath.Join(libraries, name))
		}
		t.Copy("/usr"+elffile.Native.Interpreter, elffile.Native.Interpreter)
	}}
}

// Debian is a slim glibc image with ldconfig and a linker cache.
func Debian() Image { return withLdconfig(Distroless(Triplet), Triplet) }

// RHEL is like Debian, with its libraries in /usr/lib64.
func RHEL() Image { return withLdconfig(Distroless("/usr/lib64"), "/usr/lib64") }

func withLdconfig(i Image, libraryDir string) Image {
	return i.With(func(t tools.Tree) {
		t.Copy("/usr/sbin/ldconfig", LdconfigPath())
		t.Write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
		t.Write("/etc/ld.so.conf.d/libc.conf", "/usr/local/lib\n"+libraryDir+"\n")
		t.Dir("usr/share", "usr/local/lib", "var/cache/ldconfig")
		Ldconfig(t)
	})
}

// LdconfigPath returns this machine's ldconfig, which Ubuntu hides behind a script.
func LdconfigPath() string {
	if tools.Tree("/sbin").Has("ldconfig.real") {
		return "/sbin/ldconfig.real"
	}
	return tools.Must(tools.Find("ldconfig"))
}

// Ldconfig builds a tree's linker cache with glibc's own ldconfig.
func Ldconfig(t tools.Tree, flags ...string) {
	if output, err := exec.Command(LdconfigPath(), append(flags, "-r", string(t))...).CombinedOutput(); err != nil {
		panic(fmt.Errorf("ldconfig: %w: %s", err, output))
	}
}

// Scratch has a static witness and nothing else.
func Scratch() Image {
	return Image{Fill: func(t tools.Tree) {
		t.Copy("/witness", tools.Must(tools.Compile(witnessSource, "-static", "-DSTATIC")))
	}}
}

// Nix has a glibc that, like Nix's, reads no linker cache and has no default folder.
func Nix(linkerFlags ...string) Image {
	const glibc = "/nix/store/glibc/lib"
	return Image{Fill: func(t tools.Tree) {
		loader := string(tools.Must(os.ReadFile(elffile.Native.Interpreter)))
		t.Write(glibc+"/ld.so", strings.NewReplacer("/etc/ld.so.cache", "/nix/ld.so.cache", "/lib/", "/nil/").Replace(loader))
		tools.Check(os.Chmod(t.Path(glibc+"/ld.so"), 0o755))
		t.Copy(glibc+"/libc.so.6", machineLibc())
		t.Copy("/witness", tools.Must(tools.Compile(witnessSource, append(linkerFlags, "-Wl,--dynamic-linker,"+glibc+"/ld.so,-rpath,"+glibc)...)))
	}}
}

func machineLibc() string {
	return string(regexp.MustCompile(`/\S+/libc\.so\.6`).Find(tools.Must(exec.Command("ldd", tools.Must(tools.Compile(witnessSource, "-ldl"))).Output())))
}

// MuslDir is where `make` unpacks musl.
func MuslDir() string { return tools.Path("debian/usr/lib", elffile.Native.Name+"-linux-musl") }

// AddMusl adds musl's loader, and a witness that uses it.
func AddMusl(t tools.Tree, loader, witness string) {
	libc := MuslDir() + "/libc.so"
	if !tools.Tree("/").Has(libc) {
		libc = strings.Replace(libc, "usr/lib", "lib", 1)
	}
	t.Copy(loader, libc)
	t.Copy(witness, tools.Must(tools.Compile(witnessSource, "-nostdinc", "-isystem", strings.Replace(MuslDir(), "usr/lib", "usr/include", 1),
		"-nostdlib", MuslDir()+"/Scrt1.o", MuslDir()+"/crti.o", "-L"+filepath.Dir(libc), "-lc", MuslDir()+"/crtn.o", "-Wl,--dynamic-linker,"+loader)))
}

// Alpine has musl and no glibc.
func Alpine() Image {
	return Image{Fill: func(t tools.Tree) {
		t.Dir("etc", "usr/lib", "usr/bin")
		AddMusl(t, "/lib/ld-musl-"+elffile.Native.Name+".so.1", "/witness")
	}}
}

// Import builds an image and gives it to containerd.
func (n *Node) Import(name string, image Image) {
	work := tools.Tree(n.Dir.Path(fmt.Sprint("image-", n.next())))
	defer os.RemoveAll(string(work))
	work.Dir("root")
	image.Fill(tools.Tree(work.Path("root")))
	layer := archive(work.Path("root"))
	if image.Entrypoint == nil {
		image.Entrypoint = []string{"/witness"}
	}
	work.Write("image/layer.tar", string(layer))
	work.Write("image/config.json", string(tools.Must(json.Marshal(map[string]any{
		"architecture": runtime.GOARCH, "os": "linux",
		"config": map[string]any{"Entrypoint": image.Entrypoint, "Env": append([]string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"}, image.Env...)},
		"rootfs": map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	}))))
	work.Write("image/manifest.json", fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, ImageName(name)))
	work.Write("image.tar", string(archive(work.Path("image"))))
	n.ImportArchive(ImageName(name), work.Path("image.tar"))
}

// ImportArchive gives containerd an image that has been saved to a file.
func (n *Node) ImportArchive(name, file string) {
	tools.Check(n.Exec(exec.Command(tools.Path("containerd/ctr"), "--address", n.Root+Socket, "--namespace", "k8s.io", "images", "import", file)).Err())
	images := runtimeapi.NewImageServiceClient(n.conn)
	tools.Check(Await(time.Minute, func() error {
		status, err := images.ImageStatus(context.Background(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
		if err == nil && status.GetImage() == nil {
			err = fmt.Errorf("the CRI does not know %s", name)
		}
		return err
	}))
}

// archive is tar.Writer.AddFS, and takes FIFOs too.
func archive(root string) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	tools.Check(filepath.Walk(root, func(local string, info fs.FileInfo, err error) error {
		if err != nil || local == root {
			return err
		}
		target, _ := os.Readlink(local)
		header := tools.Must(tar.FileInfoHeader(info, target))
		header.Name, header.Uid, header.Gid = tools.Must(filepath.Rel(root, local)), 0, 0
		if err = writer.WriteHeader(header); err == nil && info.Mode().IsRegular() {
			_, err = writer.Write(tools.Must(os.ReadFile(local)))
		}
		return err
	}))
	tools.Check(writer.Close())
	return out.Bytes()
}

// WithLibraries adds this many libraries, and puts them in the linker cache.
func (i Image) WithLibraries(count int) Image {
	return i.With(func(t tools.Tree) {
		const template = "libfiller-00000.so.1"
		library := tools.Must(os.ReadFile(simgpu.Library(template, "-Wl,-z,noseparate-code", "-s")))
		for number := range count {
			soname := fmt.Sprintf("libfiller-%05d.so.1", number)
			tools.Check(os.WriteFile(t.Path(Triplet+"/"+soname+".2.3"), bytes.ReplaceAll(library, []byte(template), []byte(soname)), 0o644))
		}
		Ldconfig(t)
	})
}
