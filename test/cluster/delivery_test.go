//go:build cluster

package cluster

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/elffile"
	"github.com/nri-gpu/nri-gpu/internal/hook/ldcache"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// work holds buildah's storage and the image that the clusters share.
var work tools.Tree

func TestMain(m *testing.M) {
	work = tools.Tree(tools.Must(os.MkdirTemp("/tmp", "nri-gpu-image-")))
	defer os.RemoveAll(string(work))
	m.Run()
}

func version() string {
	return regexp.MustCompile(`appVersion: "(.*)"`).FindStringSubmatch(tools.Tree(chart).Read("Chart.yaml"))[1]
}

func output(cmd *exec.Cmd) string {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		panic(fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr))
	}
	return strings.TrimSpace(string(out))
}

func distFile(t testing.TB, pattern string) string {
	t.Helper()
	tools.Need(t, tools.Repo("dist/SHA256SUMS"))
	files := tools.Must(filepath.Glob(tools.Repo("dist", pattern)))
	require.Len(t, files, 1)
	return files[0]
}

func storage() []string {
	return []string{"--root", work.Path("storage"), "--runroot", work.Path("run"), "--storage-driver", "vfs"}
}

func buildah(args ...string) string {
	return output(exec.Command("buildah", append(storage(), args...)...))
}

func standIn(name, arch string, fill func(tools.Tree)) {
	container := buildah("from", "scratch")
	fill(tools.Tree(buildah("mount", container)))
	buildah("config", "--arch", arch, "--env", "PATH="+filepath.Join(goEnv("GOROOT"), "bin")+":/usr/bin:/bin",
		"--env", "GOCACHE="+goEnv("GOCACHE"), "--env", "GOMODCACHE="+goEnv("GOMODCACHE"), "--env", "GOPROXY=off", container)
	buildah("commit", "--rm", container, name)
}

func goEnv(name string) string { return output(exec.Command("go", "env", name)) }

// buildStandIn makes an empty build image, and returns the flags that mount this machine's toolchain into it.
func buildStandIn(name string) []string {
	output(exec.Command("go", "mod", "download"))
	standIn(name, runtime.GOARCH, func(t tools.Tree) {
		t.Dir("tmp")
		for _, dir := range []string{"bin", "lib", "lib64"} {
			t.Link(dir, "usr/"+dir)
		}
	})
	flags := []string{"--isolation", "chroot", "--volume", goEnv("GOCACHE") + ":" + goEnv("GOCACHE")}
	for _, dir := range []string{"/usr", "/etc/alternatives", goEnv("GOROOT"), goEnv("GOMODCACHE")} {
		flags = append(flags, "--volume", dir+":"+dir+":ro")
	}
	return flags
}

// buildImage runs the Dockerfile on stand-ins, since no base image can be pulled.
func buildImage(name, arch string, base func(tools.Tree)) {
	standIn("localhost/base-"+arch, arch, base)
	args := append(buildStandIn("localhost/build-"+arch), "--pull-never",
		"--build-arg", "BUILD_IMAGE=localhost/build-"+arch, "--build-arg", "BASE_IMAGE=localhost/base-"+arch)
	output(exec.Command("make", "-C", tools.Repo(), "image", "ARCH="+arch, "IMAGE="+name,
		"ENGINE=buildah "+strings.Join(storage(), " "), "IMAGE_FLAGS="+strings.Join(args, " ")))
}

var nativeImage = sync.OnceValue(func() string {
	buildImage(node.ImageName("nri-gpu"), runtime.GOARCH, node.Distroless(node.Triplet).Fill)
	buildah("push", node.ImageName("nri-gpu"), "docker-archive:"+work.Path("image.tar")+":"+node.ImageName("nri-gpu"))
	return work.Path("image.tar")
})

func builtImage(t testing.TB) string {
	t.Helper()
	tools.NeedProgram(t, "buildah")
	return nativeImage()
}

const armLibraries = "/usr/aarch64-linux-gnu/lib"

func armGlibc(t tools.Tree) {
	for _, name := range []string{"ld-linux-aarch64.so.1", "libc.so.6", "libresolv.so.2"} {
		t.Copy("/lib/"+name, armLibraries+"/"+name)
	}
}

func TestTheArm64ImageRuns(t *testing.T) {
	tools.NeedRoot(t)
	tools.NeedProgram(t, "buildah")
	qemu := tools.NeedProgram(t, "qemu-aarch64-static")
	buildImage("localhost/arm", "arm64", armGlibc)
	require.Equal(t, "arm64", buildah("inspect", "--format", "{{.OCIv1.Architecture}}", "localhost/arm"))
	root := buildah("mount", buildah("from", "--pull-never", "--arch", "arm64", "localhost/arm"))
	require.Equal(t, "nri-gpu "+version(), output(exec.Command(qemu, "-L", root, root+"/usr/local/bin/nri-gpu", "version")))
	require.Contains(t, output(exec.Command(qemu, root+"/usr/local/bin/nri-gpu-kube", "--version")), version())
	require.Contains(t, output(exec.Command(qemu, root+"/usr/local/bin/nri-gpu-hook", "--help")), "update-ldcache")
}

func TestArm64GlibcLoadsFromOurCache(t *testing.T) {
	qemu, gcc := tools.NeedProgram(t, "qemu-aarch64-static"), tools.NeedProgram(t, "aarch64-linux-gnu-gcc")
	root := tools.Tree(t.TempDir())
	armGlibc(root)
	root.Write("main.c", "int main(void) { return 0; }")
	library := root.Place("driver/libcuda.so.1")
	output(exec.Command(gcc, "-shared", "-Wl,-soname,libcuda.so.1", "-o", library, root.Path("main.c")))
	output(exec.Command(gcc, "-o", root.Path("main"), root.Path("main.c"), "-Wl,--no-as-needed", library))
	for arch, loads := range map[string]bool{"arm64": true, "amd64": false} {
		cache := &ldcache.Cache{}
		cache.Put([]ldcache.Entry{{Flags: elffile.Archs[arch].CacheFlags, Name: "libcuda.so.1", Path: library}})
		root.Write("etc/ld.so.cache", string(cache.Marshal()))
		require.Equal(t, loads, exec.Command(qemu, "-L", string(root), root.Path("main")).Run() == nil, arch)
	}
}

func TestTheTarballsAreWholeAndRunElsewhere(t *testing.T) {
	check := exec.Command("sha256sum", "--check", distFile(t, "SHA256SUMS"))
	check.Dir = tools.Repo("dist")
	require.Equal(t, 3, strings.Count(output(check), ": OK"))
	elsewhere := tools.Tree(t.TempDir())
	for arch, want := range elffile.Archs {
		elsewhere.Dir(arch)
		output(exec.Command("tar", "-xf", distFile(t, "*-"+arch+".tar.gz"), "--strip-components=1", "-C", elsewhere.Path(arch)))
		hook := tools.Must(elf.Open(elsewhere.Path(arch + "/nri-gpu-hook")))
		require.Equal(t, want.Machine, hook.Machine)
		require.Nil(t, hook.Section(".interp"), "the hook must be static")
		require.NoError(t, hook.Close())
	}

	n := node.New(t, node.Options{})
	n.Program = elsewhere.Path(runtime.GOARCH + "/nri-gpu")
	n.StartPlugin()
	answers, err := n.RunPod(node.PodSpec{Namespace: node.Trusted, Annotations: map[string]string{key: "1"}}).Run(node.ContainerSpec{Ask: []string{node.ListGPUs}})
	require.NoError(t, err)
	require.Equal(t, []string{n.Machine.GPUs[1].UUID}, answers.GPUs())
}
