package latency

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/bpf"
)

// What a pod sends is a tenant's, and may be anything. No error quotes it.
const (
	timeout        = 2 * time.Second
	maxHeaderBytes = 16 << 10
)

var errTimeout = fmt.Errorf("does not answer within %v; a NetworkPolicy may keep the agent out", timeout)

// newClient uses no proxy and follows no redirect. It does not ask for a compressed page, which would cost the pod CPU.
func newClient() *http.Client {
	return &http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:            (&net.Dialer{Control: bpf.MarkAsProbe}).DialContext,
			DisableCompression:     true,
			MaxResponseHeaderBytes: maxHeaderBytes,
			MaxIdleConnsPerHost:    1,
			IdleConnTimeout:        2 * idleInterval,
		},
	}
}

// scrape returns the totals of a histogram's matching series.
func scrape(
	ctx context.Context, client *http.Client, address netip.AddrPort, target *api.LatencyTarget,
) (totals, error) {
	url := "http://" + address.String() + target.Path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return totals{}, err
	}
	request.Header.Set("Accept", "text/plain;version=0.0.4")
	response, err := client.Do(request)
	if err != nil {
		return totals{}, fmt.Errorf("%s %w", url, describe(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return totals{}, fmt.Errorf("%s answers with the status %d, and no redirect is followed",
			url, response.StatusCode)
	}
	var body io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		body, err = gzip.NewReader(body)
		if err != nil {
			return totals{}, fmt.Errorf("%s says that its answer is gzip, which it is not", url)
		}
	}
	found, err := scan(body, target)
	if err != nil {
		return totals{}, fmt.Errorf("%s %w", url, err)
	}
	return found.parse(target)
}

// describe gives the same text for the same trouble, so that it is reported once.
func describe(err error) error {
	var system *os.SyscallError
	switch {
	case os.IsTimeout(err):
		return errTimeout
	case errors.As(err, &system):
		return fmt.Errorf("cannot be read: %w", system.Err)
	}
	return errors.New("does not answer in plain HTTP")
}
