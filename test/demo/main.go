// Command demo runs a GPU container through a private containerd, on a simulated GPU.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/nri-gpu/nri-gpu/test/node"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	if err := node.Check(node.Options{}); err != nil {
		return err
	}
	// The demo takes a few seconds, and must get as far as its clean-up.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	fmt.Println("The GPUs in this demo are simulated. containerd, runc and nri-gpu are real.")
	fmt.Println("\n1. Starting a private containerd on a Talos-shaped host with two GPUs.")
	n := node.Start(node.Options{})
	defer func() {
		n.Close()
		fmt.Println("\nEverything has been stopped and removed.")
	}()
	fmt.Printf("2. Starting `nri-gpu run --trusted-namespaces %s`.\n", node.Trusted)
	plugin := n.StartPlugin()

	const key, value = "devices.nri-gpu.io/pod", "1"
	annotations := map[string]string{key: value}
	fmt.Printf("3. Running `nvidia-smi -L` in a pod of that namespace with the annotation %s: %q.\n", key, value)
	answers, err := n.RunPod(node.PodSpec{Namespace: node.Trusted, Name: "demo", Annotations: annotations}).Run(node.ContainerSpec{Name: "main", Ask: []string{node.ListGPUs}})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, plugin.Log())
	}
	fmt.Printf("\n   %s\n\n", answers[node.ListGPUs])
	if got, want := strings.Join(answers.GPUs(), ","), n.Machine.GPUs[1].UUID; got != want {
		return fmt.Errorf("the container sees %q, and should see %s", got, want)
	}
	fmt.Println("4. Creating the same pod in a namespace that is not trusted.")
	_, err = n.RunPod(node.PodSpec{Name: "demo", Annotations: annotations}).Create(node.ContainerSpec{Name: "main"})
	_, reason, refused := strings.Cut(fmt.Sprint(err), "nri-gpu: ")
	if !refused {
		return fmt.Errorf("it should have been refused, and the result was: %s", fmt.Sprint(err))
	}
	fmt.Printf("\n   Refused: %s\n", reason)
	return nil
}
