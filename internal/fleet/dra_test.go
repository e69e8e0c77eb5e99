package fleet

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/report"
)

// withDRA returns a cluster in which NVIDIA's DRA driver serves nvidia.com/gpu on the node "a", and no device plugin does.
func withDRA(moreNodes ...string) *server {
	s := newServer(append([]string{"a"}, moreNodes...)...)
	s.nodes[0].Status.Allocatable = gpus(0)
	s.classes = []resourcev1.DeviceClass{{
		ObjectMeta: metav1.ObjectMeta{Name: "gpu.nvidia.com"},
		Spec:       resourcev1.DeviceClassSpec{ExtendedResourceName: new("nvidia.com/gpu")},
	}}
	s.publish("a")
	return s
}

func (s *server) publish(node string) {
	spec := resourcev1.ResourceSliceSpec{Driver: names.NVIDIAsDRADriver, NodeName: &node, Devices: []resourcev1.Device{{Name: "gpu-0"}}}
	s.slices = append(s.slices, resourcev1.ResourceSlice{Spec: spec})
}

func TestAdviceOnALimitThatDRAMayServe(t *testing.T) {
	limitOf := func(resource corev1.ResourceName) func(*server, *corev1.Pod) {
		return func(_ *server, pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{resource: gpus(1)["nvidia.com/gpu"]}
		}
	}
	for name, c := range map[string]struct {
		change func(*server, *corev1.Pod)
		want   string
	}{
		"all are taken": {
			change: func(*server, *corev1.Pod) {},
			want:   "The DeviceClass gpu.nvidia.com serves nvidia.com/gpu through DRA, on each node",
		},
		"the driver does not run": {
			change: func(s *server, _ *corev1.Pod) { s.slices = nil },
			want:   "but its driver has published no GPU",
		},
		"a class is left over beside a device plugin": {
			change: func(s *server, _ *corev1.Pod) {
				s.slices = nil
				s.nodes[0].Status.Allocatable = gpus(2)
			},
			want: "no node offers more than 2",
		},
		"the feature is off": {
			change: func(s *server, _ *corev1.Pod) { s.classes[0].Spec.ExtendedResourceName = nil },
			want:   "no DeviceClass serves nvidia.com/gpu. Give the pod a claim",
		},
		"the class's own resource": {
			change: limitOf("deviceclass.resource.kubernetes.io/gpu.nvidia.com"),
			want:   "serves deviceclass.resource.kubernetes.io/gpu.nvidia.com through DRA",
		},
		"a resource with no class": {
			change: limitOf("nvidia.com/gpu.shared"),
			want:   "No node offers nvidia.com/gpu.shared. They offer nvidia.com/gpu.",
		},
		"the user may not look": {
			change: func(s *server, _ *corev1.Pod) { s.forbidden = []string{"/resourceslices"} },
			want:   "Whether a DRA driver does is not known: you lack the permission to list resourceslices",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := withDRA()
			pod := workload("", 3)
			c.change(s, &pod)
			s.pods = append(s.pods, pod)
			r := s.run(t, "explain ml/job")
			require.Contains(t, r.stdout, c.want)
			require.NotContains(t, r.stdout, "No node offers a GPU")
			require.Zero(t, r.status)
		})
	}
}

func TestExplainNamesTheClaimOfALimit(t *testing.T) {
	pod := workload("a", 1)
	pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
		ResourceClaimName: "job-extended-resources-x7k2p",
		RequestMappings:   []corev1.ContainerExtendedResourceRequest{{ContainerName: "main", ResourceName: "nvidia.com/gpu"}},
	}
	s := withDRA()
	s.pods = append(s.pods, pod)
	s.alwaysAnswer(explained(report.Container{Container: "main", Outcome: "injected", Reason: "claim"}))
	require.Contains(t, s.run(t, "explain ml/job").stdout, "asked: limit nvidia.com/gpu: 1, served by the DRA claim job-extended-resources-x7k2p")
}

func TestStatusNamesTheNodesThatDRAServes(t *testing.T) {
	s := withDRA("both", "plugin")
	s.publish("both")
	require.Contains(t, s.run(t, "status").stdout, "DRA driver serves nvidia.com/gpu on a.\n", "a device plugin comes first")
	var status statusResult
	require.NoError(t, json.Unmarshal([]byte(s.run(t, "status -o json").stdout), &status))
	require.Equal(t, []string{"nvidia.com/gpu"}, status.Nodes[0].ServedByDRA)

	s.forbidden = []string{"/deviceclasses"}
	require.Zero(t, s.run(t, "status").status)
	require.Zero(t, s.run(t, "doctor").status)
}

func TestAClassServesOnlyTheNodesOfItsOwnDriver(t *testing.T) {
	s := withDRA()
	s.slices[0].Spec.Driver = names.OurDRADriver
	require.NotContains(t, s.run(t, "status").stdout, "serves nvidia.com/gpu")
	s.classes[0].Name = "gpu.nri-gpu.io"
	require.Contains(t, s.run(t, "status").stdout, "serves nvidia.com/gpu on a.")
}
