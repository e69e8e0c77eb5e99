package labels

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var notInAValue = regexp.MustCompile(`[^A-Za-z0-9_. -]`)

// value makes a label's value of a text and a suffix, such as "-SHARED". If they are too long, the text is cut, so that the suffix still tells values apart.
func value(text, suffix string) string {
	text, suffix = words(text), words(suffix)
	text = text[:min(len(text), max(0, validation.LabelValueMaxLength-len(suffix)))]
	whole := text + suffix
	return strings.Trim(whole[:min(len(whole), validation.LabelValueMaxLength)], "-_.")
}

func words(text string) string {
	return strings.Join(strings.Fields(notInAValue.ReplaceAllString(text, "")), "-")
}
