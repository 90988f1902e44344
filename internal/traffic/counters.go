package traffic

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/internal/plan"
)

// Counters are an interface's totals.
type Counters struct {
	Bytes       plan.EachWay[uint64]
	PacketsSent uint64
}

// Counters reads every interface's, by its name. It replaces procfs's NetDev, which panics on a short line.
func (n Namespace) Counters() (map[string]Counters, error) {
	const receivedColumn, sentColumn, packetsSentColumn = 0, 8, 9
	data, err := os.ReadFile(filepath.Join(n.dir, "net/dev"))
	all := map[string]Counters{}
	for line := range strings.Lines(string(data)) {
		name, rest, _ := strings.Cut(line, ":")
		columns := strings.Fields(rest)
		if len(columns) <= packetsSentColumn {
			continue
		}
		received, receivedErr := strconv.ParseUint(columns[receivedColumn], 10, 64)
		sent, sentErr := strconv.ParseUint(columns[sentColumn], 10, 64)
		packets, packetsErr := strconv.ParseUint(columns[packetsSentColumn], 10, 64)
		if receivedErr == nil && sentErr == nil && packetsErr == nil {
			all[strings.TrimSpace(name)] = Counters{plan.EachWay[uint64]{received, sent}, packets}
		}
	}
	return all, err
}

// ReceivedByIP is the bytes that the namespace's IP stack has taken in, on any interface.
func (n Namespace) ReceivedByIP() (uint64, error) {
	procFS, err := procfs.NewFS(filepath.Dir(n.dir))
	pid, pidErr := strconv.Atoi(filepath.Base(n.dir))
	if err := errors.Join(err, pidErr); err != nil {
		return 0, err
	}
	process, err := procFS.Proc(pid)
	if err != nil {
		return 0, err
	}
	v4, err := process.Netstat()
	// A kernel may have no IPv6.
	v6, _ := process.Snmp6()
	return uint64(ptr.Deref(v4.InOctets, 0) + ptr.Deref(v6.InOctets, 0)), err
}
