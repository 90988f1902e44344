package threads

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

func (b *Backend) oomScoreControl() *backend.Control {
	return &backend.Control{
		File: "oom_score_adj", Label: "OOM score", Format: backend.Verbatim, PerThread: true,
		Encode: func(_ workload.CgroupPath, v plan.Value, _ string) string { return strconv.FormatInt(v.Number, 10) },
		Size:   signedNumber,
		Open:   backend.ReadWith(b.readOOMScore),
		Write:  b.writeOOMScore,
	}
}

// maxScoreReads bounds the cost of a container with thousands of processes. The
// rest are nearly always descendants of the first, with their score.
const maxScoreReads = 32

func (b *Backend) oomFile(pid int) string {
	return filepath.Join(b.proc, strconv.Itoa(pid), "oom_score_adj")
}

// readOOMScore gives the lowest score among the processes.
func (b *Backend) readOOMScore(cgroup workload.CgroupPath) (string, error) {
	pids := b.members.Processes(cgroup)
	var scores []int64
	for _, pid := range pids[:min(len(pids), maxScoreReads)] {
		if text, err := sysfile.ReadText(b.oomFile(pid)); err == nil {
			scores = append(scores, signedNumber(text))
		}
	}
	if len(scores) == 0 {
		return "", fs.ErrNotExist
	}
	return strconv.FormatInt(slices.Min(scores), 10), nil
}

func (b *Backend) writeOOMScore(cgroup workload.CgroupPath, text string) error {
	for _, pid := range b.members.Processes(cgroup) {
		if err := sysfile.WriteText(b.oomFile(pid), text); err != nil && !sysfile.Gone(err) {
			return err
		}
	}
	return nil
}

func signedNumber(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
