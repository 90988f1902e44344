package resctrl

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// entry is one domain's value in a schemata file.
type entry struct {
	// resource is L3, or L3CODE and L3DATA under CDP, or MB.
	resource string
	domain   int
	value    uint64
}

// schemata leaves out the resources that Headroom does not set, such as L2.
type schemata []entry

func base(resource string) int {
	if resource == "MB" {
		return 10
	}
	return 16
}

// parseSchemata ignores the padding that the kernel adds.
func parseSchemata(text string) (s schemata, err error) {
	for line := range strings.Lines(text) {
		resource, domains, _ := strings.Cut(strings.TrimSpace(line), ":")
		if !slices.Contains([]string{"L3", "L3CODE", "L3DATA", "MB"}, resource) {
			continue
		}
		for pair := range strings.SplitSeq(domains, ";") {
			id, value, _ := strings.Cut(pair, "=")
			domain, idErr := strconv.Atoi(strings.TrimSpace(id))
			n, err := strconv.ParseUint(strings.TrimSpace(value), base(resource), 64)
			if idErr != nil || err != nil {
				return nil, fmt.Errorf("%.80q is not a line of a schemata file", line)
			}
			s = append(s, entry{resource, domain, n})
		}
	}
	return s, nil
}

func (s schemata) String() string {
	var out strings.Builder
	for i, e := range s {
		switch {
		case i == 0:
			out.WriteString(e.resource + ":")
		case e.resource != s[i-1].resource:
			out.WriteString("\n" + e.resource + ":")
		default:
			out.WriteString(";")
		}
		out.WriteString(strconv.Itoa(e.domain) + "=" + strconv.FormatUint(e.value, base(e.resource)))
	}
	return out.String()
}

// hardware is what resctrl's info folder says of the processor. goresctrl does not export it.
type hardware struct {
	// domains is the root group's schemata. Their ids can have gaps.
	domains         schemata
	ways, leastWays int
	// unit is the bytes a second in one step of MB, and zero where MB is a percentage.
	unit                      float64
	least, granule, unlimited uint64
	throttlesCore             bool
}

const (
	// amdUnlimited is 256 GB/s, in steps of an eighth. Later processors have a higher one.
	amdUnlimited   = 2048
	mbpsUnlimited  = math.MaxUint32
	percentOfWhole = 100
)

func readHardware(dir string) (h hardware, err error) {
	read := func(name string, base int) uint64 {
		data, _ := os.ReadFile(filepath.Join(dir, "info", name))
		n, _ := strconv.ParseUint(strings.TrimSpace(string(data)), base, 64)
		return n
	}
	h.domains, err = readSchemata(dir)
	if err != nil {
		return h, err
	}
	for _, e := range h.domains {
		if e.resource == "MB" {
			h.unlimited = max(h.unlimited, e.value)
		} else if h.ways == 0 {
			h.ways = bits.OnesCount64(read(e.resource+"/cbm_mask", 16))
			h.leastWays = max(1, int(read(e.resource+"/min_cbm_bits", 10)))
		}
	}
	if h.unlimited == 0 {
		return h, nil
	}
	mode, _ := os.ReadFile(filepath.Join(dir, "info/MB/thread_throttle_mode"))
	h.throttlesCore = strings.TrimSpace(string(mode)) == "max"
	h.least, h.granule = read("MB/min_bandwidth", 10), max(1, read("MB/bandwidth_gran", 10))
	switch {
	// Only AMD allows zero.
	case h.least == 0:
		h.unit = 1e9 / 8
		h.least = 1
		h.unlimited = max(h.unlimited, amdUnlimited)
	// Mounted with mba_MBps.
	case h.unlimited > percentOfWhole:
		h.unit = 1 << 20
		h.granule = 1
		h.unlimited = mbpsUnlimited
	default:
		h.unlimited = percentOfWhole
	}
	return h, nil
}

func readSchemata(group string) (schemata, error) {
	data, err := os.ReadFile(filepath.Join(group, "schemata"))
	if err != nil {
		return nil, err
	}
	return parseSchemata(string(data))
}

func (h hardware) canThrottle(peak api.Bytes) bool {
	return h.unlimited > 0 && (h.unit == 0 || peak > 0)
}

// schemata gives the values as the kernel will show them, so that they compare equal.
func (h hardware) schemata(g *plan.Partition) schemata {
	s := slices.Clone(h.domains)
	for i, e := range s {
		if e.resource == "MB" {
			share := min(g.Share.BandwidthPercent, cmp.Or(g.BandwidthCuts[e.domain], percentOfWhole))
			s[i].value = h.bandwidth(share, g.PeakBandwidth)
		} else {
			s[i].value = h.mask(g.Share.L3)
		}
	}
	return s
}

// mask returns a contiguous cache mask, which every processor accepts. Adjacent ranges do not overlap,
// unless one is narrower than the minimum.
func (h hardware) mask(r api.Range) uint64 {
	way := func(p api.Percent) int { return int(math.Round(float64(p) * float64(h.ways) / 100)) }
	width := max(way(r.To)-way(r.From), h.leastWays)
	return (1<<width - 1) << max(0, min(way(r.From), h.ways-width))
}

func (h hardware) bandwidth(share api.Percent, peak api.Bytes) uint64 {
	steps := float64(share)
	switch {
	case share >= percentOfWhole || !h.canThrottle(peak):
		return h.unlimited
	case h.unit > 0:
		steps = float64(share.OfBytes(peak)) / h.unit
	}
	granules := math.Ceil(max(steps, float64(h.least)) / float64(h.granule))
	return min(uint64(granules)*h.granule, h.unlimited)
}
