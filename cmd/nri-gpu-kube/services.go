package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nri-gpu/nri-gpu/internal/config"
)

// service is one loop of the program.
type service struct {
	name string
	// run works until ctx ends. An error ends the program, so it must outlast an API server that is away.
	run func(ctx context.Context) error
	// ready is nil for a service that the pod's readiness must not wait for. In a rollout, its passing ends the old pod.
	ready func() error
}

// serve runs the services until ctx ends, or one fails.
func serve(ctx context.Context, in inputs, listen string, services []service) error {
	if len(services) == 0 {
		return errors.New("no flag gives it anything to do; see `nri-gpu-kube --help`")
	}
	if listen != "" {
		services = append(services, readinessServer(listen, services))
	}
	in.log.WithField("version", config.Version(version)).WithField("node", in.nodeName).Info("starting")
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return in.files.Follow(ctx, in.dir) })
	for _, s := range services {
		group.Go(func() error {
			if err := s.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func readinessServer(listen string, services []service) service {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		for _, s := range services {
			if s.ready == nil {
				continue
			}
			if err := s.ready(); err != nil {
				http.Error(w, s.name+": "+err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Addr: listen, Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	return service{name: "--listen", run: func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}}
}
