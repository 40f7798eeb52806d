package monitor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weft/weft/debug"
	"github.com/weft/weft/metrics"
)

// debugPath is where the manual tells programs to put the debug handler.
const debugPath = "/debug/weft/"

// Serve serves on the first of the addresses that is free, until the process ends.
func Serve(addresses []string) (net.Addr, error) {
	listener, err := listen(addresses)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.Handle(debugPath, debug.Handler())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }() // Serve retries temporary errors, and the listener is never closed
	return listener.Addr(), nil
}

func listen(addresses []string) (listener net.Listener, err error) {
	for _, address := range addresses {
		listener, err = net.Listen("tcp", address)
		if !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
	}
	return nil, fmt.Errorf("%w: each process needs a port, so give a range that has enough", err)
}
