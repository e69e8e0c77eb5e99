package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

const stuckAfter = 2 * time.Minute

func (a *agent) serveHTTP(ctx context.Context, listener net.Listener) {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", check(a.unhealthy))
	mux.Handle("GET /readyz", check(a.unready))
	mux.Handle("GET /metrics", a.metrics.Handler())
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		a.Log.WithError(err).Error("the HTTP server stopped")
	}
}

func check(problem func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if reason := problem(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// unhealthy ignores the driver and containerd: a restart mends neither, and lets containers slip through.
func (a *agent) unhealthy() string {
	if time.Since(time.Unix(a.lastKept.Load(), 0)) > stuckAfter {
		return "the main loop is stuck"
	}
	return ""
}

func (a *agent) unready() string {
	switch s := a.status.Load(); {
	case s == nil:
		return "preparing the driver"
	case s.NoCard():
		return ""
	case !s.Usable():
		return s.Findings.Blocker().String()
	case !a.plugin.Connected():
		return "not connected to containerd"
	}
	return ""
}
