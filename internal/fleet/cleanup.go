package fleet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/nri-gpu/nri-gpu/internal/report"
)

type cleanupOptions struct {
	image      string
	pullSecret string
	stateDir   string
	yes        bool
	onlyLabels bool
}

// cleanupResult is the result of cleanup.
type cleanupResult struct {
	Nodes []cleanedNode `json:"nodes"`
}

type cleanedNode struct {
	Name    string `json:"name"`
	Result  string `json:"result"`
	Message string `json:"message,omitempty"`
}

func (n cleanedNode) mayHaveFiles() bool {
	return n.Result != report.Removed && n.Result != report.NothingFound
}

func (r cleanupResult) writeText(w io.Writer) {
	rows := [][]string{{"NODE", "RESULT", "MESSAGE"}}
	for _, n := range r.Nodes {
		rows = append(rows, []string{n.Name, n.Result, n.Message})
	}
	report.Table(w, rows)
}

func (c *cluster) cleanup(ctx context.Context, names []string, o cleanupOptions) error {
	if o.onlyLabels {
		return c.cleanupLabels(ctx, names)
	}
	if o.pullSecret != "" && *c.kubectl.Namespace == "" {
		return usageError{errors.New("--image-pull-secret needs --namespace, to name the Secret's")}
	}
	nodes, err := c.nodesToClean(ctx, names)
	if err != nil {
		return err
	}
	if o.image == "" {
		o.image, err = guessImage(nodes, o.yes)
		if err != nil {
			return err
		}
	}
	c.announceCleanup(ctx, nodes, o.image)
	if !o.yes && !c.userAgrees(ctx) {
		return errors.New("nothing was removed; answer y, or use --yes")
	}
	return c.cleanNodes(ctx, nodes, o)
}

// nodesToClean refuses while nri-gpu is on one of the nodes.
func (c *cluster) nodesToClean(ctx context.Context, names []string) ([]*node, error) {
	all, err := c.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := c.pickNodes(all, names, func(n *node) bool { return n.hasGPU() || n.isLabelled() || len(n.ourImages()) > 0 })
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, errors.New("found no GPU node; name the nodes, as in `kubectl nri-gpu cleanup NODE`")
	}
	pods, err := c.ourPods(ctx)
	if err != nil {
		return nil, err
	}
	addPods(all, pods)
	for _, n := range nodes {
		for _, pod := range n.pods {
			if pod.Labels[componentLabel] == pluginName && pod.DeletionTimestamp == nil {
				return nil, fmt.Errorf("nothing was removed: nri-gpu is still installed, as the pod %s/%s on %s; uninstall it first", pod.Namespace, pod.Name, n.name)
			}
		}
	}
	return nodes, nil
}

// ourImages returns the tagged images called nri-gpu that the node says it has.
func (n *node) ourImages() []string {
	var images []string
	for _, image := range n.object.Status.Images {
		for _, name := range image.Names {
			if strings.HasPrefix(path.Base(name), "nri-gpu:") {
				images = append(images, name)
			}
		}
	}
	return images
}

// guessImage guesses only if the user will be asked first. Any pod can have a node pull an image of our name, and this one will run as root.
func guessImage(nodes []*node, skipsQuestion bool) (string, error) {
	var images []string
	for _, n := range nodes {
		images = append(images, n.ourImages()...)
	}
	slices.Sort(images)
	images = slices.Compact(images)
	switch {
	case len(images) == 0:
		return "", usageError{errors.New("name nri-gpu's image with --image, as the chart's image.repository and tag did")}
	case len(images) > 1 || skipsQuestion:
		return "", usageError{fmt.Errorf("name nri-gpu's image with --image, which will run as root on each node; they have %s", joinFirst(images, 8))}
	}
	return images[0], nil
}

func (c *cluster) announceCleanup(ctx context.Context, nodes []*node, image string) {
	var names []string
	for _, n := range nodes {
		names = append(names, n.name)
	}
	c.say("This will run the image %s as root on %s of %s: %s.", report.Line(image), report.Count(len(nodes), "node"), c.config.Host, report.Line(joinFirst(names, 20)))
	c.say("There it removes nri-gpu's copy of the driver, its hook, its CDI spec and its files in /run.")
	c.say("It removes nothing from a node where a container still uses them.")
	if slices.ContainsFunc(nodes, (*node).isLabelled) {
		c.say("It also removes nri-gpu's labels and its condition from the nodes.")
	}
	if sets, _ := c.daemonSets(ctx); len(sets) > 0 {
		c.say("warning: nri-gpu is still installed, as the DaemonSet %s/%s, and would put its files back if it came to these nodes", sets[0].Namespace, sets[0].Name)
	}
}

func (c *cluster) userAgrees(ctx context.Context) bool {
	fmt.Fprintf(c.ErrOut, "Go on? [y/N] ")
	// A read of standard input cannot be interrupted, so it runs by itself.
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.In).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func (c *cluster) cleanNodes(ctx context.Context, nodes []*node, o cleanupOptions) error {
	namespace := *c.kubectl.Namespace
	if namespace == "" {
		created, err := c.createCleanupNamespace(ctx)
		if err != nil {
			return err
		}
		defer c.deleteNamespace(ctx, created)
		namespace = created
	}
	cleaned, err := eachNode(ctx, c, nodes, func(ctx context.Context, n *node) cleanedNode {
		result := c.cleanNode(ctx, namespace, n, o)
		cleaned := cleanedNode{Name: n.name, Result: result.Result, Message: cleanupMessage(result)}
		// This comes second, because the cleanup pod has waited for nri-gpu's to end, which would put the labels back.
		if err := c.unlabel(ctx, n); err != nil {
			cleaned.Result = report.Failed
			cleaned.Message = joinNonEmpty("; ", cleaned.Message, "the labels and the condition are left: "+err.Error())
		}
		return cleaned
	})
	if err != nil {
		return err
	}
	return c.printCleaned(cleaned)
}

func (c *cluster) printCleaned(cleaned []cleanedNode) error {
	result := cleanupResult{Nodes: cleaned}
	if err := c.print(result, result.writeText); err != nil {
		return err
	}
	if slices.ContainsFunc(cleaned, cleanedNode.mayHaveFiles) {
		return errReported
	}
	return nil
}

func (c *cluster) cleanNode(ctx context.Context, namespace string, n *node, o cleanupOptions) report.Cleanup {
	log, succeeded, err := c.runCleanupPod(ctx, namespace, n, o)
	if err != nil && ctx.Err() != nil {
		err = c.timeoutError(n)
	}
	if err != nil {
		return report.Cleanup{Result: report.Failed, Message: err.Error()}
	}
	if result, found := report.FindCleanup(log); found {
		return result
	}
	return cleanupFromText(log, succeeded)
}

// cleanupMessage gives the reason and the warnings of a node's cleanup in one line.
func cleanupMessage(result report.Cleanup) string {
	var parts []string
	if result.Result == report.NothingFound {
		parts = append(parts, "if the chart had another stateDir, use --state-dir")
	}
	for _, spec := range result.StaleSpecs {
		parts = append(parts, "another program's CDI spec still names the removed files: "+spec)
	}
	if result.Message != "" {
		parts = append(parts, strings.Split(result.Message, "\n")...)
	}
	return strings.Join(parts, "; ")
}
