package fleet

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/nri-gpu/nri-gpu/internal/names"
)

// selectDevices runs a selector with the scheduler's own evaluator. As there, an error on any one device is the end of the request.
func selectDevices(ctx context.Context, selector resourcev1.DeviceSelector, devices []publishedDevice) ([]publishedDevice, error) {
	compiler := cel.GetCompiler(cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	compiled := compiler.CompileCELExpression(expressionOf(selector), cel.Options{DisableCostEstimation: true})
	if compiled.Error != nil {
		return nil, compiled.Error
	}
	var selected []publishedDevice
	for _, device := range devices {
		matches, _, err := compiled.DeviceMatches(ctx, cel.Device{
			Driver:                   device.driver,
			AllowMultipleAllocations: device.AllowMultipleAllocations,
			Attributes:               device.Attributes,
			Capacity:                 device.Capacity,
		})
		if err != nil {
			return nil, fmt.Errorf("%w, for the device %s of %s", err, device.Name, device.pool)
		}
		if matches {
			selected = append(selected, device)
		}
	}
	return selected, nil
}

func expressionOf(selector resourcev1.DeviceSelector) string {
	if selector.CEL == nil {
		return ""
	}
	return selector.CEL.Expression
}

// quoteSelector puts an expression, which may have 10 KiB, on a part of one line.
func quoteSelector(selector resourcev1.DeviceSelector) string {
	return fmt.Sprintf("`%.300s`", strings.Join(strings.Fields(expressionOf(selector)), " "))
}

// adviseOnFailure is for a selector that reads what a device lacks. A claim that has moved to our class may have kept NVIDIA's domain.
func adviseOnFailure(selector resourcev1.DeviceSelector, device publishedDevice) string {
	if device.driver == names.OurDRADriver && strings.Contains(expressionOf(selector), names.NVIDIAsDRADriver) {
		return fmt.Sprintf(" In the selector, write %s in place of %s.", names.OurDRADriver, names.NVIDIAsDRADriver)
	}
	return fmt.Sprintf(" The device %s has the attributes %v, and the capacities %v.",
		device.Name, slices.Sorted(maps.Keys(device.Attributes)), slices.Sorted(maps.Keys(device.Capacity)))
}

var identifier = regexp.MustCompile(`\w+`)

// describeValues says what the devices have for each attribute and capacity that a selector names.
func describeValues(selector resourcev1.DeviceSelector, devices []publishedDevice) string {
	named := identifier.FindAllString(expressionOf(selector), -1)
	values := map[string][]string{}
	add := func(qualified resourcev1.QualifiedName, value string) {
		name := string(qualified[strings.LastIndex(string(qualified), "/")+1:])
		if slices.Contains(named, name) {
			values[name] = append(values[name], value)
		}
	}
	for _, device := range devices {
		for name, attribute := range device.Attributes {
			add(name, attributeText(attribute))
		}
		for name, capacity := range device.Capacity {
			add(name, capacity.Value.String())
		}
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(values)) {
		distinct := slices.Compact(slices.Sorted(slices.Values(values[name])))
		fmt.Fprintf(&text, " For %s they have %s.", name, joinFirst(distinct, 8))
	}
	return text.String()
}

func attributeText(attribute resourcev1.DeviceAttribute) string {
	switch {
	case attribute.StringValue != nil:
		return strconv.Quote(*attribute.StringValue)
	case attribute.VersionValue != nil:
		return *attribute.VersionValue
	case attribute.IntValue != nil:
		return strconv.FormatInt(*attribute.IntValue, 10)
	case attribute.BoolValue != nil:
		return strconv.FormatBool(*attribute.BoolValue)
	}
	return "a list"
}
