package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// cluster is the connection to the API server.
type cluster struct {
	*options
	config *rest.Config
	core   coreclient.CoreV1Interface
	apps   appsclient.AppsV1Interface
	// namespace is that of --namespace, or of the context.
	namespace string
}

func connect(o *options) (*cluster, error) {
	loader := o.kubectl.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or use --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	// --parallel is the limit. The library's own would allow 5 requests a second.
	config.QPS, config.Timeout = -1, cmp.Or(config.Timeout, time.Minute)
	config.UserAgent, config.WarningHandler = "kubectl-nri_gpu/"+o.version, rest.NoWarnings{}
	c := &cluster{options: o, config: config}
	if c.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	if c.core, err = coreclient.NewForConfig(config); err != nil {
		return nil, err
	}
	c.apps, err = appsclient.NewForConfig(config)
	return c, err
}

// denied is a missing permission. Its text is the same for every node, so that it is said once.
type denied struct{ verb, resource, namespace string }

func (d denied) Error() string {
	where := "in the whole cluster"
	if d.namespace != "" {
		where = "in the namespace " + d.namespace
	}
	return fmt.Sprintf("you lack the permission to %s %s %s", d.verb, d.resource, where)
}

func isDenied(err error) bool { return errors.As(err, &denied{}) }

// while says what a request that failed was for. err may be nil.
func while(verb, resource, namespace string, err error) error {
	switch {
	case err == nil:
		return nil
	// Pod Security and quotas refuse a new pod with the same status.
	case apierrors.IsForbidden(err) && (verb+resource != "createpods" || strings.Contains(err.Error(), " cannot ")):
		return denied{verb, resource, namespace}
	case apierrors.IsUnauthorized(err):
		return errors.New("the cluster does not accept your credentials; log in again")
	}
	return fmt.Errorf("%s %s: %w", verb, resource, err)
}
