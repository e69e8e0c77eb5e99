package kernel

import (
	"regexp"
	"strconv"
)

// WholeGPU is the GPU instance of an error that names none.
const WholeGPU = -1

var xidInstance = regexp.MustCompile(kernelRecord + `NVRM: Xid \([^ )]* GPU-I:(\d{1,4})\b`)

// GPUInstanceOf returns the MIG GPU instance that an Xid's line of the log blames.
func GPUInstanceOf(line []byte) int {
	match := xidInstance.FindSubmatch(line)
	if match == nil {
		return WholeGPU
	}
	instance, _ := strconv.Atoi(string(match[1]))
	return instance
}
