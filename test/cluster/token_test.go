//go:build cluster

package cluster

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// checkToken uses the very token that the kubelet has given to the container.
func (c *cluster) checkToken(t *testing.T) {
	holders := c.kubectl("-n", "nri-gpu", "get", "pods", "-o", `go-template={{range .items}}{{range .spec.initContainers}}{{range .volumeMounts}}{{if eq .name "token"}}init {{end}}{{end}}{{end}}`+
		`{{range $c := .spec.containers}}{{range .volumeMounts}}{{if eq .name "token"}}{{$c.name}} {{end}}{{end}}{{end}}{{end}}`)
	require.Equal(t, "nri-gpu-kube", holders)
	tokens := tools.Must(filepath.Glob(c.Host.Path("/var/lib/kubelet/pods/*/volumes/kubernetes.io~projected/*/token")))
	require.Len(t, tokens, 1, "the pod has one token")
	token := tools.Tree("/").Read(tokens[0])
	c.apply(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}`)
	defer c.kubectl("delete", "node", "other")

	// kubectl gets a node before it patches it. The token can list nodes already, so this lets it do nothing more.
	c.kubectl("create", "clusterrole", "get-nodes", "--verb=get", "--resource=nodes,nodes/status")
	c.kubectl("create", "clusterrolebinding", "get-nodes", "--clusterrole=get-nodes", "--user", kubeUser)
	defer c.kubectl("delete", "clusterrole,clusterrolebinding", "get-nodes")

	// expect runs kubectl with the token. It must succeed if wantErr is empty.
	expect := func(wantErr string, args ...string) {
		t.Helper()
		result := c.try("kubectl", append(args, "--token", token)...)
		if wantErr == "" {
			assert.NoError(t, result.Err(), args)
		} else {
			assert.Contains(t, result.Stderr, wantErr, args)
		}
	}
	c.checkNodePatches(expect)
	c.checkEventSources(expect)
	assert.Empty(t, c.kubectl("get", "validatingadmissionpolicies", "-o", "jsonpath={.items[*].status.typeChecking.expressionWarnings}"))
	expect("cannot delete", "delete", "--dry-run=server", "node", "other")
	expect("cannot list", "get", "pods", "--all-namespaces")
	expect("cannot list", "get", "secrets", "--namespace", "nri-gpu")
}

// checkNodePatches sends dry runs, which pass admission as any write does.
func (c *cluster) checkNodePatches(expect func(wantErr string, args ...string)) {
	for _, try := range []struct {
		node, patch string
		status      bool
		wantErr     string
	}{
		{node: "gpu-node", patch: `{"metadata": {"labels": {"nvidia.com/mig-1g.10gb.me.slices.gi": "1"}}}`},
		{node: "gpu-node", patch: `{"status": {"conditions": [{"type": "GPUsHealthy", "status": "False"}]}}`, status: true},
		{node: "other", patch: `{"metadata": {"labels": {"nvidia.com/gpu.count": "1"}}}`, wantErr: "only the node that its pod runs on"},
		{node: "other", patch: `{"status": {"conditions": [{"type": "GPUsHealthy", "status": "False"}]}}`, status: true, wantErr: "only the node that its pod runs on"},
		{node: "gpu-node", patch: `{"metadata": {"labels": {"team": "a"}}}`, wantErr: "only its own labels"},
		{node: "gpu-node", patch: `{"metadata": {"labels": {"team": "a"}}}`, status: true, wantErr: "only its own labels"},
		{node: "gpu-node", patch: `{"metadata": {"labels": {"kubernetes.io/os": null}}}`, wantErr: "only its own labels"},
		{node: "gpu-node", patch: `{"metadata": {"labels": {"nvidia.com/gpu.present": "false"}}}`, wantErr: "only its own labels"},
		{node: "gpu-node", patch: `{"metadata": {"labels": {"nvidia.com/mig.config": "all-disabled"}}}`, wantErr: "only its own labels"},
		{node: "gpu-node", patch: `{"metadata": {"annotations": {"team": "a"}}}`, wantErr: "only its own annotation"},
		{node: "gpu-node", patch: `{"metadata": {"finalizers": ["example.com/stay"]}}`, wantErr: "owners or finalizers"},
		{node: "gpu-node", patch: `{"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}`, wantErr: "such as its taints"},
		{node: "gpu-node", patch: `{"spec": {"unschedulable": true}}`, wantErr: "such as its taints"},
		{node: "gpu-node", patch: `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`, status: true, wantErr: "only the condition GPUsHealthy"},
		{node: "gpu-node", patch: `{"status": {"capacity": {"nvidia.com/gpu": "9"}}}`, status: true, wantErr: "only the condition GPUsHealthy"},
	} {
		args := []string{"patch", "node", try.node, "--dry-run=server", "--patch", try.patch}
		if try.status {
			args = append(args, "--subresource=status")
		}
		expect(try.wantErr, args...)
	}
}

func (c *cluster) checkEventSources(expect func(wantErr string, args ...string)) {
	for _, try := range []struct{ kind, name, component, host, wantErr string }{
		{kind: "Node", name: "gpu-node", component: "nri-gpu", host: "gpu-node"},
		{kind: "Node", name: "other", component: "nri-gpu", host: "gpu-node", wantErr: "about its own node"},
		{kind: "Service", name: "web", component: "nri-gpu", host: "gpu-node", wantErr: "about its own node"},
		{kind: "Pod", name: "web", component: "nri-gpu", host: "other", wantErr: "as its source"},
		{kind: "Pod", name: "web", component: "kubelet", host: "gpu-node", wantErr: "as its source"},
	} {
		c.Dir.Write("event.json", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Event", "metadata": {"name": "try"},
			"involvedObject": {"kind": %q, "name": %q}, "source": {"component": %q, "host": %q}}`, try.kind, try.name, try.component, try.host))
		expect(try.wantErr, "create", "--dry-run=server", "--validate=false", "-f", c.Dir.Path("event.json"))
	}
}
