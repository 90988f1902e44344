// Package scrape decides who gets the Prometheus series that name pods or namespaces.
package scrape

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

// Review reports whether the holder of a bearer token may read the figures of a namespace's pods on the node, or
// of all its pods if the namespace is empty.
type Review func(ctx context.Context, token, namespace string) (bool, error)

// Access is whether a caller gets the series about pods, and if not, why.
type Access string

// Granted is the only kind that gets them.
const (
	Granted   Access = "granted"
	anonymous Access = "anonymous"
	refused   Access = "refused"
	// unchecked means that the API server did not answer, or that too many new tokens have come.
	unchecked Access = "unchecked"
)

// Accesses lists them all.
func Accesses() []Access { return []Access{Granted, anonymous, refused, unchecked} }

const (
	// These are how long an answer stands. They are the kubelet's defaults.
	grantedFor = 5 * time.Minute
	refusedFor = 30 * time.Second
	// reviewTimeout is well within a scrape's, so that the node's series are served while the API server is away.
	reviewTimeout = 2 * time.Second

	// Any pod can reach every agent, so the API server's load is these rates times the number of nodes. One
	// address gets only a part of the node's, so that it cannot keep Prometheus from its first review.
	nodeReviews, nodeReviewEvery       = 30, 30 * time.Second
	addressReviews, addressReviewEvery = 10, 2 * time.Minute

	// remembered bounds the tokens and the addresses that are kept.
	remembered = 128
)

// Gate decides who gets the series about pods. It is safe for concurrent use.
type Gate struct {
	review Review
	log    *slog.Logger

	// verdicts holds a verdict for the hash of each token and namespace.
	verdicts *lru.Cache
	underWay singleflight.Group

	mu sync.Mutex
	// addresses holds a rate limiter for each caller, and reviews is the node's.
	addresses *lru.Cache
	reviews   *rate.Limiter
}

type verdict struct {
	access Access
	until  time.Time
	// trusted is set if the API server's last answer was yes. The next review is then not rate-limited, so
	// that no flood can lock out a caller that is known.
	trusted bool
}

// NewGate remembers the answers of review.
func NewGate(review Review, log *slog.Logger) *Gate {
	return &Gate{
		review: review, log: log, verdicts: lru.New(remembered), addresses: lru.New(remembered),
		reviews: newLimiter(nodeReviews, nodeReviewEvery),
	}
}

func newLimiter(burst int, every time.Duration) *rate.Limiter {
	return rate.NewLimiter(rate.Every(every), burst)
}

// Check takes the namespace that the caller asks about, or "" for all.
func (g *Gate) Check(request *http.Request, namespace string) Access {
	scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return anonymous
	}
	address, _, _ := net.SplitHostPort(request.RemoteAddr)
	key := sha256.Sum256([]byte(namespace + "/" + token))
	// The replicas of a Prometheus share a token, and may scrape at the same moment.
	answer, _, _ := g.underWay.Do(string(key[:]), func() (any, error) {
		cached, _ := g.verdicts.Get(key)
		last, _ := cached.(verdict)
		if time.Now().Before(last.until) {
			return last.access, nil
		}
		if !last.trusted && !g.takeReview(address) {
			return unchecked, nil
		}
		// The answer is for other requests too, so it is awaited even if this caller has gone.
		next := g.ask(context.WithoutCancel(request.Context()), token, namespace, last)
		g.verdicts.Add(key, next)
		return next.access, nil
	})
	return answer.(Access)
}

func (g *Gate) takeReview(address string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	limiter, found := g.addresses.Get(address)
	if !found {
		limiter = newLimiter(addressReviews, addressReviewEvery)
		g.addresses.Add(address, limiter)
	}
	return limiter.(*rate.Limiter).Allow() && g.reviews.Allow()
}

func (g *Gate) ask(ctx context.Context, token, namespace string, last verdict) verdict {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	switch allowed, err := g.review(ctx, token, namespace); {
	case err != nil:
		g.log.Warn("cannot check a caller's token, so it gets no series about pods", "error", err)
		return verdict{access: unchecked, until: time.Now().Add(refusedFor), trusted: last.trusted}
	case allowed:
		return verdict{access: Granted, until: time.Now().Add(grantedFor), trusted: true}
	default:
		return verdict{access: refused, until: time.Now().Add(refusedFor)}
	}
}
