//go:build cluster

// Package cluster tests what is delivered, on real Kubernetes: the chart, the image, the manifests and the tarballs.
package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/internal/host/hostfs"
	"github.com/nri-gpu/nri-gpu/internal/host/kubelet"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/simgpu"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

const (
	nodeIP = "10.250.0.1"
	// apiIP is that of the Service kubernetes. There is no kube-proxy, so the API server itself listens there.
	apiIP      = "10.96.0.1"
	kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:443", "insecure-skip-tls-verify": true}}],
		"users": [{"name": "c", "user": {"token": "test"}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]}`
	kubeUser    = "system:serviceaccount:nri-gpu:nri-gpu-kube"
	auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy",
		"rules": [{"level": "Metadata", "users": ["` + kubeUser + `"], "omitStages": ["ResponseStarted", "ResponseComplete"]}]}`
	// As on Talos.
	admission = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [{"name": "PodSecurity", "configuration": {
		"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
		"defaults": {"enforce": "baseline", "warn": "restricted"}, "exemptions": {"namespaces": ["kube-system"]}}}]}`
	kubeletConfig = `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
		"containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock", "staticPodPath": "/var/lib/kubelet/manifests", "fileCheckFrequency": "1s",
		"resolvConf": "", "failSwapOn": false, "oomScoreAdj": 0, "makeIPTablesUtilChains": false, "nodeStatusUpdateFrequency": "1s",
		"syncFrequency": "10s", "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "1Mi"}, "localStorageCapacityIsolation": false}`
)

// cluster is a test node with a control plane and a kubelet.
type cluster struct {
	*node.Node
	t         testing.TB
	programs  map[string]string
	kubelet   *node.Process
	apiServer *node.Process
	// controllers holds the controller manager and the scheduler.
	controllers []*node.Process
	// apiFlags holds more flags for the API server.
	apiFlags string
	// gates is the value of --feature-gates for the control plane and the kubelet.
	gates string
}

func newCluster(t testing.TB, containerd string, gpus int) *cluster {
	t.Helper()
	machine := simgpu.NewMachine(gpus)
	machine.IMEXChannels = 2
	return newClusterOn(t, node.Options{Containerd: containerd, Machine: &machine})
}

func newClusterOn(t testing.TB, opts node.Options) *cluster {
	t.Helper()
	c := &cluster{t: t, programs: map[string]string{}, gates: "ContainerRestartRules=true"}
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "helm", "ip"} {
		c.programs[name] = tools.NeedProgram(t, name)
	}
	tools.Need(t, tools.Path("nvidia"), tools.Path("dra-driver"))
	opts.Kubelet = true
	c.Node = node.New(t, opts)
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range []string{"get pods -A -o wide", "get events -A --field-selector type=Warning", "-n nri-gpu logs -l app.kubernetes.io/name=nri-gpu --all-containers --tail 25"} {
				t.Log(c.try("kubectl", strings.Fields(args)...).Stdout)
			}
		}
	})
	key := tools.Must(x509.MarshalECPrivateKey(tools.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	for name, content := range map[string]string{
		"kubeconfig": kubeconfig, "admission.json": admission, "audit.json": auditPolicy, "kubelet.json": kubeletConfig, "tokens": "test,admin,admin,system:masters\n",
		"accounts.key": string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key})),
	} {
		c.Dir.Write(name, content)
	}
	c.start()
	c.ImportArchive(node.ImageName("nri-gpu"), builtImage(t))
	devicePlugin := node.Debian().With(func(t tools.Tree) { t.Copy("/usr/bin/nvidia-device-plugin", tools.Path("nvidia/nvidia-device-plugin")) })
	devicePlugin.Entrypoint, devicePlugin.Env = []string{"nvidia-device-plugin"}, []string{"NVIDIA_VISIBLE_DEVICES=all"}
	c.Import("device-plugin", devicePlugin)
	cuda := node.Debian()
	cuda.Env = []string{"NVIDIA_VISIBLE_DEVICES=all"}
	c.Import("cuda", cuda)
	c.await("the default service account exists", "get", "serviceaccount", "default")
	return c
}

func (c *cluster) start() {
	for _, args := range []string{"link add node0 type bridge", "address add " + nodeIP + "/24 dev node0", "address add " + apiIP + "/32 dev node0", "link set node0 up"} {
		c.must("ip", strings.Fields(args)...)
	}
	c.spawn("etcd", "--data-dir DIR/etcd --unsafe-no-fsync")
	c.startAPIServer()
	c.startControllers()
	c.Host.Dir("/var/lib/kubelet/manifests")
	c.startKubelet()
	c.await("the node is ready", "wait", "--for=condition=Ready", "node/gpu-node")
}

func (c *cluster) startControllers() {
	client := "--kubeconfig DIR/kubeconfig --leader-elect=false --secure-port 0 --feature-gates " + c.gates
	c.controllers = []*node.Process{
		c.spawn("kube-controller-manager", client+" --root-ca-file DIR/certs/apiserver.crt --flex-volume-plugin-dir DIR/volumes"),
		c.spawn("kube-scheduler", client),
	}
}

func (c *cluster) startAPIServer() {
	c.apiServer = c.spawn("kube-apiserver", c.apiFlags+" --secure-port 443 --etcd-servers http://127.0.0.1:2379 --cert-dir DIR/certs --token-auth-file DIR/tokens --allow-privileged --authorization-mode RBAC "+
		"--service-account-key-file DIR/accounts.key --service-account-signing-key-file DIR/accounts.key --service-account-issuer test "+
		"--audit-policy-file DIR/audit.json --audit-log-path DIR/audit.log "+
		"--feature-gates "+c.gates+" --admission-control-config-file DIR/admission.json --kubelet-preferred-address-types InternalIP --service-cluster-ip-range 10.96.0.0/24 --advertise-address "+nodeIP)
	c.await("the API server is ready", "get", "--raw", "/readyz")
}

func (c *cluster) startDRADriver() *node.Process {
	c.Host.Dir("/run/cdi", "/var/lib/kubelet/plugins_registry")
	return c.Spawn(exec.Command(tools.Path("dra-driver/dra-driver"), c.Dir.Path("kubeconfig")))
}

func (c *cluster) spawn(name, args string) *node.Process {
	return c.Spawn(exec.Command(c.programs[name], strings.Fields(strings.ReplaceAll(args, "DIR", string(c.Dir)))...))
}

func (c *cluster) startKubelet() {
	c.kubelet = c.spawn("kubelet", "--feature-gates "+c.gates+" --kubeconfig DIR/kubeconfig --config DIR/kubelet.json --volume-plugin-dir DIR/volumes --node-ip "+nodeIP+
		" --node-labels extensions.talos.dev/nvidia-container-toolkit-production=570.172.08-v1.17.8")
}

func (c *cluster) try(name string, args ...string) node.Result {
	cmd := exec.Command(c.programs[name], args...)
	cmd.Env = []string{"KUBECONFIG=" + c.Dir.Path("kubeconfig")}
	return c.Exec(cmd)
}

func (c *cluster) must(name string, args ...string) string {
	c.t.Helper()
	result := c.try(name, args...)
	require.NoError(c.t, result.Err(), "%s %q", name, args)
	return strings.TrimSpace(result.Stdout)
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.must("kubectl", args...)
}

func (c *cluster) until(what string, check func() error) {
	c.t.Helper()
	require.NoError(c.t, node.AwaitCostly(2*time.Minute, check), "waiting until %s", what)
}

// await repeats a kubectl command until it succeeds.
func (c *cluster) await(what string, args ...string) {
	c.t.Helper()
	c.until(what, func() error { return c.try("kubectl", args...).Err() })
}

// awaitOutput repeats a kubectl command until it prints the text.
func (c *cluster) awaitOutput(text string, args ...string) {
	c.t.Helper()
	c.until("kubectl prints "+text, func() error {
		if result := c.try("kubectl", args...); !strings.Contains(result.Stdout, text) {
			return fmt.Errorf("it prints %s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	c.Dir.Write("apply.yaml", manifest)
	c.kubectl("apply", "-f", c.Dir.Path("apply.yaml"))
}

// run is t.Run for steps that share the cluster. It stops the test at the first that fails.
func (c *cluster) run(name string, step func(t *testing.T)) {
	parent := c.t.(*testing.T)
	ok := parent.Run(name, func(t *testing.T) {
		c.t = t
		step(t)
		c.kubectl("delete", "pods,resourceclaims", "--all", "--now")
	})
	if c.t = parent; !ok {
		parent.FailNow()
	}
}

// upgrade installs or upgrades the packaged chart. config is the device plugin's, and turns it off if it is empty.
func (c *cluster) upgrade(config string, more ...string) {
	c.t.Helper()
	c.kubectl("apply", "-f", tools.Repo("deploy/namespace.yaml"))
	args := []string{
		"upgrade", "--install", "nri-gpu", distFile(c.t, "nri-gpu-*.tgz"), "--namespace", "nri-gpu",
		"--set", "image.tag=test,devicePlugin.image.repository=localhost/device-plugin,devicePlugin.image.tag=test",
	}
	if config == "" {
		args = append(args, "--set", "devicePlugin.enabled=false")
	} else {
		args = append(args, "--set-json", "devicePlugin.config="+config)
	}
	c.must("helm", append(args, more...)...)
}

// install is upgrade, and waits for the pods.
func (c *cluster) install(config string, more ...string) {
	c.t.Helper()
	c.upgrade(config, more...)
	c.awaitRollout()
}

// awaitRollout waits until each DaemonSet has one pod, and a device plugin in it has registered.
func (c *cluster) awaitRollout() {
	c.t.Helper()
	c.kubectl("-n", "nri-gpu", "rollout", "status", "daemonset", "--timeout=2m")
	sets := c.kubectl("-n", "nri-gpu", "get", "daemonsets", "-o", "name")
	c.until("the old pods are gone", func() error {
		if pods := c.kubectl("-n", "nri-gpu", "get", "pods", "-l", "app.kubernetes.io/name=nri-gpu", "-o", "name"); len(strings.Fields(pods)) != len(strings.Fields(sets)) {
			return fmt.Errorf("there are %q", pods)
		}
		return nil
	})
	if strings.Contains(sets, "device-plugin") {
		c.awaitOutput("Registered device plugin", "-n", "nri-gpu", "logs", "daemonset/nri-gpu-device-plugin")
	}
}

// inPod runs nri-gpu in its pod.
func (c *cluster) inPod(args ...string) node.Result {
	return c.try("kubectl", append([]string{"-n", "nri-gpu", "exec", "daemonset/nri-gpu", "--", "nri-gpu"}, args...)...)
}

// offered asks the kubelet itself, whose answer is newer than the node's status.
func (c *cluster) offered(resource string) []string {
	offered, _ := kubelet.Offered(c.t.Context(), hostfs.Root(c.Host), kubelet.DefaultDir)
	return offered[resource]
}

func (c *cluster) awaitOffered(resource string, count int) {
	c.t.Helper()
	c.until(fmt.Sprint(count, " of ", resource, " are offered"), func() error {
		if ids := c.offered(resource); len(ids) != count {
			return fmt.Errorf("the kubelet has %q", ids)
		}
		return nil
	})
	c.awaitAllocatable(resource, count)
}

func (c *cluster) awaitAllocatable(resource string, count int) {
	c.t.Helper()
	c.awaitOutput(fmt.Sprintf("%q:\"%d\"", resource, count), "get", "node/gpu-node", "-o", "jsonpath={.status.allocatable}")
}
