package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nri-gpu/nri-gpu/internal/kube/dra"
	"github.com/nri-gpu/nri-gpu/internal/names"
)

func draFeature(flags *pflag.FlagSet) func(inputs) ([]service, error) {
	enabled := flags.Bool("dra", false, "run the DRA driver "+names.OurDRADriver)
	kubeletDir := flags.String("kubelet-dir", "/var/lib/kubelet", "the kubelet's --root-dir; its plugin folders must be mounted at the host's paths")
	return func(in inputs) ([]service, error) {
		if !*enabled {
			return nil, nil
		}
		if !filepath.IsAbs(*kubeletDir) {
			return nil, fmt.Errorf("--kubelet-dir is %q; give the absolute path of the kubelet's --root-dir", *kubeletDir)
		}
		// Each claim takes one request, and the default of 5 a second would delay a node's pods. The kubelet paces them.
		api := rest.CopyConfig(in.api)
		api.QPS = -1
		client, err := kubernetes.NewForConfig(api)
		if err != nil {
			return nil, err
		}
		driver := dra.New(dra.Config{
			Client:     client,
			Node:       in.nodeName,
			KubeletDir: *kubeletDir,
			RunDir:     in.dir,
			Files:      in.files,
			Log:        in.log,
		})
		return []service{{name: "DRA driver", run: driver.Run, ready: driver.Ready}}, nil
	}
}
