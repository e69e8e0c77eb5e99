// Package dra is the built-in DRA driver: the snapshot as ResourceSlices, and each claim as CDI names.
//
// It keeps no state and decides nothing. The daemon says what is offered, and containerd resolves the names or refuses the container.
package dra

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	healthapi "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/nri-gpu/nri-gpu/internal/diagnose"
	"github.com/nri-gpu/nri-gpu/internal/kube/published"
	"github.com/nri-gpu/nri-gpu/internal/latest"
	"github.com/nri-gpu/nri-gpu/internal/names"
	"github.com/nri-gpu/nri-gpu/internal/rundir"
)

// Config holds a driver's inputs.
type Config struct {
	Client kubernetes.Interface
	// Node is the node's name, which is also that of its one pool.
	Node string
	// KubeletDir must be the same path here as on the host, because the kubelet dials the path that we name.
	KubeletDir string
	// RunDir is where the daemon publishes, and Files follows it.
	RunDir rundir.Dir
	Files  *published.Files
	Log    logrus.FieldLogger
}

// Driver serves the kubelet, and publishes the node's slices.
type Driver struct {
	healthapi.UnimplementedDRAResourceHealthServer

	config Config
	// registration and permission say why the kubelet and the API server have not yet accepted this instance, or are nil.
	registration, permission latest.Value[error]
	// failed takes the error of a server that has ended.
	failed chan error
}

// New does no I/O.
func New(config Config) *Driver {
	d := &Driver{config: config, failed: make(chan error, 1)}
	d.registration.Set(fmt.Errorf("the kubelet has not registered the DRA driver; is its folder %s (Helm: kubeletDir)?", config.KubeletDir))
	d.permission.Set(errors.New("the API server has not yet answered the DRA driver"))
	return d
}

// Ready says why this instance could not take the place of another. It stays nil while the API server is away.
func (d *Driver) Ready() error { return errors.Join(d.registration.Get(), d.permission.Get()) }

// Run serves until ctx ends. It leaves the slices to the next instance, or to the kubelet, which deletes them if none comes.
func (d *Driver) Run(ctx context.Context) error {
	d.removeDeadSockets()
	helper, err := kubeletplugin.Start(ctx, d,
		kubeletplugin.DriverName(names.OurDRADriver),
		kubeletplugin.KubeClient(d.config.Client),
		kubeletplugin.RegistrarDirectoryPath(d.registryDir()),
		kubeletplugin.PluginDataDirectoryPath(d.socketDir()),
		// Each instance has its own sockets. A pod's whole UID would make their paths too long under MicroK8s.
		kubeletplugin.RollingUpdate(types.UID(strings.ToLower(rand.Text()[:8]))),
		kubeletplugin.Serialize(false),
		kubeletplugin.NodeV1beta1(false),
		kubeletplugin.GRPCInterceptor(d.noteRegistration),
	)
	if err != nil {
		return fmt.Errorf("serve the kubelet in %s, which takes the user root: %w", d.config.KubeletDir, err)
	}
	defer helper.Stop()
	return d.publish(ctx)
}

// HandleError takes the error of a server that has ended. Only a new process can serve again.
func (d *Driver) HandleError(_ context.Context, err error, message string) {
	select {
	case d.failed <- fmt.Errorf("%s: %w", message, err):
	default:
	}
}

// noteRegistration sees the kubelet's verdict on its way to the library, whose own getter is not safe for concurrent use.
func (d *Driver) noteRegistration(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	status, isVerdict := request.(*registerapi.RegistrationStatus)
	switch {
	case !isVerdict:
	case status.GetPluginRegistered():
		d.config.Log.Info("the kubelet has registered the DRA driver")
		d.registration.Set(nil)
	default:
		d.registration.Set(fmt.Errorf("the kubelet refuses the DRA driver: %s", status.GetError()))
	}
	return handler(ctx, request)
}

// blocker says why no device at all may be given out, whatever its health. s may be nil.
func (d *Driver) blocker(s *published.Snapshot) error {
	if s == nil {
		return errNotKnownYet
	}
	if s.SpecUnread != nil {
		return errors.New(s.SpecUnread.String())
	}
	// Only the daemon's findings say that it could not copy its spec to where containerd looks.
	if copyFailure := d.config.Files.Findings.Get().Only(diagnose.SpecCopyFailed.Code).Blocker(); copyFailure != nil {
		return errors.New(copyFailure.String())
	}
	// That driver's claims outlive its socket, and only the daemon sees those.
	if twoDrivers := diagnose.TwoDRADrivers.With(); d.hasNVIDIAsDriver() || slices.Contains(d.config.Files.Findings.Get(), twoDrivers) {
		return errors.New(twoDrivers.String())
	}
	return nil
}
