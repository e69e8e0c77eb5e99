// Command progress reads `go test -json`. It shows each test as it ends, and
// all that a failed or skipped one printed. It fails unless tests ran and none failed.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strings"
)

func main() {
	output, count, panicked := map[string]string{}, map[string]int{}, map[string]bool{}
	for decoder := json.NewDecoder(os.Stdin); decoder.More(); {
		var event struct {
			Action, Package, Test, Output string
			Elapsed                       float64
		}
		if err := decoder.Decode(&event); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		name := path.Base(event.Package) + " " + event.Test
		switch event.Action {
		case "build-output":
			fmt.Print(event.Output)
		case "output":
			// go test can credit a panic to a test that has passed.
			if panicked[event.Package] = panicked[event.Package] || strings.HasPrefix(event.Output, "panic: "); panicked[event.Package] {
				fmt.Print(event.Output)
			} else if !strings.HasPrefix(event.Output, "=== ") {
				output[name] += event.Output
			}
		case "pass", "fail", "skip":
			if event.Test == "" && event.Action != "fail" {
				continue
			}
			count[event.Action]++
			if event.Action != "pass" {
				fmt.Print(output[name])
			} else if !strings.Contains(event.Test, "/") {
				fmt.Printf("ok   %s (%.1fs)\n", name, event.Elapsed)
			}
			delete(output, name)
		}
	}
	// What a test printed before it was cut short.
	for name, text := range output {
		if !strings.HasSuffix(name, " ") {
			fmt.Print(text)
		}
	}
	fmt.Printf("%d passed, %d failed, %d skipped\n", count["pass"], count["fail"], count["skip"])
	if count["fail"] > 0 || count["pass"]+count["skip"] == 0 {
		os.Exit(1)
	}
}
