package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// row is what a GPU adds to one image's start.
type row struct {
	name             string
	base, ours, peer estimate
}

// measureStarts times CRI create plus start. Each round runs every arm once, in
// a new order, and what a GPU adds is the difference within a round.
func measureStarts(n *node.Node, rounds int) []row {
	n.WriteNVIDIASpec("peer.example/gpu", node.NVIDIAHook)
	n.Import("500", node.Debian().WithLibraries(500))
	n.Import("5000", node.Debian().WithLibraries(5000))
	pod := n.RunPod(node.PodSpec{})
	node.WriteAllocations(n.Host, node.Allocation{PodUID: pod.UID, Container: "0", Reply: node.EnvReply("0")},
		node.Allocation{PodUID: pod.UID, Container: "all", Reply: node.EnvReply("0,1,2,3,4,5,6,7")})
	cases := []struct{ name, image, gpus string }{
		{"slim image, 1 GPU", node.DefaultImage, "0"},
		{"500 libraries, 1 GPU", "500", "0"},
		{"5,000 libraries, 1 GPU", "5000", "0"},
		{"slim image, 8 GPUs", node.DefaultImage, "all"},
	}
	if n.RealGPU {
		// The machine may have only one.
		cases = cases[:3]
	}
	var arms []node.ContainerSpec
	for _, c := range cases {
		arms = append(arms, node.ContainerSpec{Image: c.image},
			node.ContainerSpec{Image: c.image, Name: c.gpus, Env: []string{"NVIDIA_VISIBLE_DEVICES=" + c.gpus}},
			node.ContainerSpec{Image: c.image, CDIDevices: []string{"peer.example/gpu=" + c.gpus}})
	}
	samples := make([][]float64, len(arms))
	random := rand.New(rand.NewPCG(1, 2))
	const warmUp = 2
	for round := -warmUp; round < rounds; round++ {
		for _, arm := range random.Perm(len(arms)) {
			if took := startOnce(pod, arms[arm], arm%3 != 0); round >= 0 {
				samples[arm] = append(samples[arm], took)
			}
		}
		if round%25 == 0 {
			fmt.Printf("round %d of %d\n", round+1, rounds)
		}
	}
	added := func(arm int) estimate {
		var differences []float64
		for round, took := range samples[arm] {
			differences = append(differences, took-samples[arm-arm%3][round])
		}
		return summarize(differences)
	}
	var rows []row
	fmt.Println("\n| Container | No GPU, ms | nri-gpu adds | NVIDIA's spec adds | Ratio |\n|---|---|---|---|---|")
	for i, c := range cases {
		r := row{c.name, summarize(samples[3*i]), added(3*i + 1), added(3*i + 2)}
		fmt.Printf("| %s | %s | %s | %s | 1/%.1f |\n", r.name, r.base, r.ours, r.peer, r.peer.median/r.ours.median)
		rows = append(rows, r)
	}
	return rows
}

// startOnce also checks, outside the timing, that the container has what the arm is meant to give.
func startOnce(pod *node.Pod, spec node.ContainerSpec, wantGPU bool) float64 {
	const question = "load:libcuda.so.1"
	spec.Ask = []string{question, "stay"}
	start := time.Now()
	ctr := tools.Must(pod.Start(spec))
	took := since(start)
	if answer := tools.Must(ctr.Answers())[question]; (answer != "not loaded") != wantGPU {
		panic(fmt.Sprintf("%+v: libcuda is %s", spec, answer))
	}
	ctr.Remove()
	return took
}
