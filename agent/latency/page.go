package latency

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	// maxPageBytes bounds the whole page, which is only scanned, and maxOwnBytes the chosen series, which are parsed.
	maxPageBytes, maxOwnBytes = 32 << 20, 1 << 20
	maxBuckets                = 500
)

// totals is a histogram as one page shows it.
type totals struct {
	// series holds those that match, by their labels. All have the same bounds.
	series map[string]metrics.Histogram
	// process tells the programs behind one port apart, if the page has its start time.
	process string
}

// page is what scan has found.
type page struct {
	// lines holds the buckets that may have the target's labels, and hasOthers is set if any have not.
	lines     bytes.Buffer
	hasOthers bool
	kind      string
	process   string
}

// scan picks one histogram's lines out of a page, since parsing all of it each second would cost too much.
func scan(body io.Reader, target *api.LatencyTarget) (*page, error) {
	p := new(page)
	bucket, kind := []byte(target.Metric+"_bucket{"), []byte("# TYPE "+target.Metric+" ")
	var pairs [][]byte
	for name, value := range target.Labels {
		if value != "" {
			escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value)
			pairs = append(pairs, []byte(name+`="`+escaped+`"`))
		}
	}
	limited := &io.LimitedReader{R: body, N: maxPageBytes + 1}
	lines := bufio.NewScanner(limited)
	for lines.Scan() && p.lines.Len() <= maxOwnBytes {
		line := lines.Bytes()
		switch {
		case bytes.HasPrefix(line, kind):
			p.kind = string(line[len(kind):])
		case bytes.HasPrefix(line, []byte("process_start_time_seconds")):
			p.process = string(line)
		case !bytes.HasPrefix(line, bucket):
		case slices.ContainsFunc(pairs, func(pair []byte) bool { return !bytes.Contains(line, pair) }):
			p.hasOthers = true
		default:
			// OpenMetrics may add an exemplar, which the parser does not take.
			line, _, _ = bytes.Cut(line, []byte(" # {"))
			p.lines.Write(line)
			p.lines.WriteByte('\n')
		}
	}
	switch {
	case p.lines.Len() > maxOwnBytes:
		return nil, fmt.Errorf("has over 1 MiB of %s, which is the most; choose some series with labels", target.Metric)
	case limited.N == 0:
		return nil, errors.New("is over 32 MiB, which is the most")
	case errors.Is(lines.Err(), bufio.ErrTooLong):
		return nil, errors.New("has a line of over 64 KiB")
	case lines.Err() != nil:
		return nil, describe(lines.Err())
	}
	return p, nil
}

func (p *page) parse(target *api.LatencyTarget) (totals, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&p.lines)
	if err != nil {
		return totals{}, fmt.Errorf("the lines of %s are not in Prometheus's text format", target.Metric)
	}
	counts := map[string]map[time.Duration]float64{}
	for _, line := range families[target.Metric+"_bucket"].GetMetric() {
		labels := labelsOf(line)
		if !matches(labels, target.Labels) {
			p.hasOthers = true
			continue
		}
		bound, err := strconv.ParseFloat(labels[model.BucketLabel], 64)
		count := line.GetUntyped().GetValue()
		if err != nil || math.IsNaN(bound) || !(count >= 0 && count < math.MaxInt64) {
			return totals{}, fmt.Errorf("%s has a bucket whose bound or count is not valid", target.Metric)
		}
		delete(labels, model.BucketLabel)
		name := strconv.FormatUint(model.LabelsToSignature(labels), 16)
		if counts[name] == nil {
			counts[name] = map[time.Duration]float64{}
		}
		if nanoseconds := math.Round(bound * float64(target.Unit)); nanoseconds >= math.MaxInt64 {
			counts[name][metrics.NoBound] = count
		} else if nanoseconds > 0 {
			counts[name][time.Duration(nanoseconds)] = count
		}
	}
	if len(counts) == 0 {
		return totals{process: p.process}, p.whyEmpty(target)
	}
	series, err := onSharedBounds(counts, target)
	return totals{series, p.process}, err
}

// whyEmpty is nil for a histogram that is declared, and has yet to get a request.
func (p *page) whyEmpty(target *api.LatencyTarget) error {
	switch {
	case p.hasOthers:
		return fmt.Errorf("no series of %s has the labels of the annotation, or has had a request yet", target.Metric)
	case p.kind == "":
		return fmt.Errorf("the page has no series %s_bucket: the name is wrong, or no request has come yet",
			target.Metric)
	case p.kind != "histogram":
		return fmt.Errorf("%s is no histogram; a summary cannot be used", target.Metric)
	}
	return nil
}

// onSharedBounds leaves out each bound that some series lacks, since its sum would miss that series's requests.
func onSharedBounds(
	counts map[string]map[time.Duration]float64, target *api.LatencyTarget,
) (map[string]metrics.Histogram, error) {
	seen := map[time.Duration]int{}
	for _, series := range counts {
		for bound := range series {
			seen[bound]++
		}
	}
	all := len(seen)
	maps.DeleteFunc(seen, func(_ time.Duration, times int) bool { return times < len(counts) })
	bounds := slices.Sorted(maps.Keys(seen))
	if len(bounds) < all && seen[target.Target] == 0 {
		return nil, fmt.Errorf("the series of %s have different bounds, and not all have %v; choose some with labels",
			target.Metric, target.Target)
	}
	histograms := make(map[string]metrics.Histogram, len(counts))
	for name, series := range counts {
		for _, bound := range bounds {
			histograms[name] = append(histograms[name], metrics.Bucket{UpTo: bound, Count: series[bound]})
		}
	}
	return histograms, checkBounds(bounds, target)
}

func checkBounds(bounds []time.Duration, target *api.LatencyTarget) error {
	switch n := len(bounds); {
	case n <= 1 || bounds[n-1] != metrics.NoBound:
		return fmt.Errorf("%s needs a bucket with a bound, and the bucket +Inf; a native histogram has only that",
			target.Metric)
	case n > maxBuckets:
		return fmt.Errorf("%s has over %d buckets, which is the most", target.Metric, maxBuckets)
	case target.Target < bounds[0] || target.Target > bounds[n-2]:
		return fmt.Errorf("the buckets of %s go from %v to %v, so they cannot show %v; check the unit",
			target.Metric, bounds[0], bounds[n-2], target.Target)
	}
	return nil
}

func labelsOf(line *dto.Metric) map[string]string {
	labels := make(map[string]string, len(line.GetLabel()))
	for _, pair := range line.GetLabel() {
		labels[pair.GetName()] = pair.GetValue()
	}
	return labels
}

func matches(labels, wanted map[string]string) bool {
	for name, value := range wanted {
		if labels[name] != value {
			return false
		}
	}
	return true
}
