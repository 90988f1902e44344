// Command kernels is the only program of an emulated machine, on which it compares the CPU controls under a stock
// kernel. It makes the kubelet's cgroups, runs a service, batch work and a daemon in them, and prints the service's
// latencies as JSON, a turn on each line. "make bench" boots it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/realtime"
)

const (
	turnLength = time.Second
	mostTakes  = 3
	// settle covers the longest period of a quota, and the guard's start.
	settle = 1200 * time.Millisecond
)

// turn is what test/bench reads.
type turn struct {
	Condition string
	Round     int
	Latencies []time.Duration
	// BatchCPU is in cores.
	BatchCPU float64
	Retaken  int
}

func main() {
	if os.Getpid() != 1 {
		log.Fatal(runRole(os.Args[len(os.Args)-1]))
	}
	if err := measure(); err != nil {
		fmt.Println("error:", err)
	}
	// Without this, the last lines may not reach the serial port.
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1)
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

func runRole(role string) error {
	switch role {
	case "guard":
		if err := realtime.RunGuard(context.Background()); err != nil {
			return err
		}
		os.Exit(0)
	case "service":
		return echo()
	case "batch":
		spin()
	case "daemon":
		keepHouse()
	}
	return errors.New("this program must be the first process of a machine of its own")
}

func measure() error {
	// The kernel hands on the words of its command line that it does not know.
	rounds, err := strconv.Atoi(os.Getenv("rounds"))
	if err != nil {
		return fmt.Errorf("rounds: %w", err)
	}
	n, err := startNode()
	if err != nil {
		return err
	}
	all := n.conditions()
	var turns []turn
	for round := range rounds {
		for _, i := range rand.Perm(len(all)) {
			t, err := n.takeTurn(all[i], round)
			if err != nil {
				return fmt.Errorf("%s: %w", all[i].name, err)
			}
			turns = append(turns, t)
		}
	}
	out := json.NewEncoder(os.Stdout)
	for _, t := range turns {
		err = errors.Join(err, out.Encode(t))
	}
	return err
}

func (n *node) takeTurn(c condition, round int) (turn, error) {
	if err := n.enter(c); err != nil {
		return turn{}, err
	}
	wait := settle / 6
	if c.limited || c.realtime {
		wait = settle
	}
	if _, _, err := n.ask(wait, 0); err != nil {
		return turn{}, err
	}
	for takes := 1; ; takes++ {
		before, beforeErr := n.batchUse.CPUTime()
		start := time.Now()
		// Every condition of a round gets the same arrivals.
		latencies, stalled, askErr := n.ask(turnLength, uint64(round))
		after, err := n.batchUse.CPUTime()
		cores := float64(after-before) / float64(time.Since(start))
		if !stalled || takes == mostTakes {
			return turn{c.name, round, latencies, cores, takes - 1}, errors.Join(beforeErr, askErr, err)
		}
	}
}
