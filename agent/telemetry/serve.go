package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// ListenOnLoopback listens on a TCP address, which must be a loopback address.
func ListenOnLoopback(ctx context.Context, address string) (net.Listener, error) {
	if parsed, err := netip.ParseAddrPort(address); err != nil || !parsed.Addr().IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address with a port, such as 127.0.0.1:9754; "+
			"on any other, anyone could read the records", address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// Serve serves HTTP on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) {
	server := &http.Server{
		Handler:      handler,
		ReadTimeout:  10 * time.Second,
		WriteTimeout: time.Minute,
		IdleTimeout:  2 * time.Minute,
		// A caller's token is passed on to the API server.
		MaxHeaderBytes: 32 << 10,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		log.Error("an address is no longer served", "address", listener.Addr(), "error", err)
	}
}
