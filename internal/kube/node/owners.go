package node

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/internal/kube/labels"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

// metadata is our part of a Node's.
type metadata struct {
	labels labels.Labels
	// taken is the value of the annotation names.TakenLabels.
	taken string
}

func (m metadata) equal(other metadata) bool {
	return m.taken == other.taken && maps.Equal(m.labels, other.labels)
}

// owned returns what we have written to the Node, and nobody has changed since.
func owned(node *corev1.Node) metadata {
	ours := metadata{labels: labels.Labels{}, taken: node.Annotations[names.TakenLabels]}
	for _, entry := range node.ManagedFields {
		if entry.Manager != names.FieldManager {
			continue
		}
		for _, key := range labelsIn(entry) {
			ours.labels[key] = node.Labels[key]
		}
	}
	return ours
}

// claim returns the wanted labels that are free or ours alone. One that another has set stays theirs, also if it has our value.
func claim(node *corev1.Node, wanted labels.Labels) metadata {
	ours := owned(node).labels
	for _, entry := range node.ManagedFields {
		if entry.Manager == names.FieldManager {
			continue
		}
		for _, key := range labelsIn(entry) {
			delete(ours, key)
		}
	}

	claimed := labels.Labels{}
	var taken []string
	for key, value := range wanted {
		present, isSet := node.Labels[key]
		_, isOurs := ours[key]
		switch {
		case !isSet || isOurs:
			claimed[key] = value
		case present != value:
			taken = append(taken, key+"="+value)
		}
	}
	slices.Sort(taken)
	return metadata{labels: claimed, taken: strings.Join(taken, ",")}
}

// labelsIn returns the keys of the labels that one manager owns.
func labelsIn(entry metav1.ManagedFieldsEntry) []string {
	var set struct {
		Metadata struct {
			Labels map[string]struct{} `json:"f:labels"`
		} `json:"f:metadata"`
	}
	if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &set) != nil {
		return nil
	}
	var keys []string
	for field := range set.Metadata.Labels {
		if key, isLabel := strings.CutPrefix(field, "f:"); isLabel {
			keys = append(keys, key)
		}
	}
	return keys
}

// ownsStatus reports whether the Node has a condition that we have written.
func ownsStatus(node *corev1.Node) bool {
	return slices.ContainsFunc(node.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == names.FieldManager && entry.Subresource == "status"
	})
}
