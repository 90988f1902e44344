package realtime

import (
	"encoding/json"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// guardSocket is the guard's end, as its first extra file.
const guardSocket = 3

// order is the agent's message. With no priority, it has the guard release the container.
type order struct {
	Layout    cgroup.Layout
	Container workload.CgroupPath
	Priority  *plan.Priority
}

// notice is the guard's message: the answer to an order, or the report that it sends each second.
type notice struct {
	IsAnswer bool                                     `json:",omitempty"`
	Error    string                                   `json:",omitempty"`
	Uses     map[workload.CgroupPath]plan.PriorityUse `json:",omitempty"`
}

// socket carries one JSON message in each packet. The kernel closes it when either process dies.
type socket struct {
	fd  int
	buf []byte
}

func newSocket(fd int) *socket { return &socket{fd, make([]byte, 64<<10)} }

// send never blocks, so a stopped agent cannot stop the guard.
func (s *socket) send(message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return unix.Send(s.fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func (s *socket) receive(message any) error {
	size, err := unix.Read(s.fd, s.buf)
	for errors.Is(err, unix.EINTR) {
		size, err = unix.Read(s.fd, s.buf)
	}
	switch {
	case err != nil:
		return err
	case size == 0:
		return io.EOF
	}
	return json.Unmarshal(s.buf[:size], message)
}
