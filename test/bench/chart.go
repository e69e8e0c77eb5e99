package main

import (
	"bytes"
	"fmt"
)

// drawChart returns an SVG with two bars for each row.
func drawChart(rows []row) []byte {
	const left, width, rowHeight, top = 170, 440, 56, 44
	longest := 0.0
	for _, r := range rows {
		longest = max(longest, summarize(r.peer.added()).median)
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="780" height="%d" font-family="sans-serif" font-size="13">`+"\n", top+len(rows)*rowHeight)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintln(&svg, `<text x="10" y="24" font-weight="bold">Time that GPUs add to a container's start (median, simulated GPU)</text>`)
	for i, r := range rows {
		y := top + i*rowHeight
		fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text>`+"\n", y+25, r.name)
		bar := func(y int, name, color string, ms float64) {
			length := max(0, ms) / longest * width
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="19" fill="%s"/><text x="%.1f" y="%d">%.1f ms, %s</text>`+"\n",
				left, y, length, color, left+length+6, y+14, ms, name)
		}
		bar(y, "nri-gpu", "#1f77b4", summarize(r.nri.added()).median)
		bar(y+22, "NVIDIA's spec", "#999999", summarize(r.peer.added()).median)
	}
	fmt.Fprintln(&svg, "</svg>")
	return svg.Bytes()
}
