package main

import (
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/nri-gpu/nri-gpu/cdi"
	"github.com/nri-gpu/nri-gpu/test/node"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

// stopwatch runs $PROGRAM in a hook's place, with the arguments unless $BARE is set, and appends its milliseconds to $LOG.
//
//nolint:gosec // It holds no password.
const stopwatch = `#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1e3 + t.tv_nsec / 1e6; }
int main(int argc, char **argv) {
	int status;
	if (getenv("BARE")) argv[1] = NULL;
	double start = now();
	if (vfork() == 0) _exit(execv(getenv("PROGRAM"), argv));
	wait(&status);
	double took = now() - start;
	return fprintf(fopen(getenv("LOG"), "a"), "%f\n", took) < 0 || status != 0;
}`

// measureHook times programs in the hook's place, on the slim image. A whole start varies by more than these differ.
func measureHook(n *node.Node, rounds int) {
	const hook = "/var/nri-gpu/bin/nri-gpu-hook"
	// NRI would complete a container whose hook has another name.
	n.Host.Copy("/var/bench/nri-gpu-hook", tools.Must(tools.Compile(stopwatch, "-static")))
	n.Host.Copy("/var/bench/nothing", tools.Must(tools.Compile("int main(void) { return 0; }", "-static")))
	programs := [][2]string{
		{"A C program that does nothing", "PROGRAM=/var/bench/nothing"},
		{"Our hook, which only starts and ends", "PROGRAM=" + hook + " BARE="},
		{"Our hook", "PROGRAM=" + hook},
	}
	pod := n.RunPod(node.PodSpec{})
	var arms []*arm
	for i, program := range programs {
		var spec specs.Spec
		tools.Check(json.Unmarshal([]byte(n.Host.Read(cdi.SpecPath)), &spec))
		timed := spec.ContainerEdits.Hooks[0]
		spec.Kind, timed.Path = fmt.Sprintf("timed%d.example/gpu", i), "/var/bench/nri-gpu-hook"
		timed.Env = append(timed.Env, strings.Fields(fmt.Sprint(program[1], " LOG=/var/bench/", i))...)
		n.Host.Write("/run/cdi/"+path.Dir(spec.Kind)+".json", string(tools.Must(json.Marshal(spec))))
		arms = append(arms, &arm{pod: pod, spec: node.ContainerSpec{CDIDevices: []string{spec.Kind + "=0"}}, hasDriver: i == len(programs)-1})
	}
	tools.Check(node.Await(time.Minute, func() error {
		_, err := pod.Create(arms[len(arms)-1].spec)
		return err
	}))
	runRounds(arms, rounds)
	fmt.Println("\n| In the hook's place | Its own time, ms |\n|---|---|")
	for i, program := range programs {
		var took []float64
		for line := range strings.FieldsSeq(n.Host.Read(fmt.Sprint("/var/bench/", i))) {
			took = append(took, tools.Must(strconv.ParseFloat(line, 64)))
		}
		fmt.Printf("| %s | %s |\n", program[0], summarize(took))
	}
}
