package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

const compileSource = `#include <algorithm>
#include <map>
#include <string>
#include <vector>
std::vector<std::string> common(const std::vector<std::string>& words) {
	std::map<std::string, int> counts;
	for (auto& word : words) counts[word]++;
	std::vector<std::string> out;
	for (auto& entry : counts) out.push_back(entry.first);
	std::stable_sort(out.begin(), out.end(), [&](auto& a, auto& b) { return counts[a] > counts[b]; });
	return out;
}
`

// batchScript returns a shell script that runs for ever.
func batchScript(kind string, jobs int) (string, error) {
	loops := func(command string) string {
		return strings.Repeat("while "+command+" >/dev/null; do :; done & ", jobs) + "wait"
	}
	switch kind {
	case "compile":
		err := os.WriteFile("/tmp/source.cc", []byte(compileSource), 0o644)
		return loops("g++ -O2 -c /tmp/source.cc -o /dev/null"), err
	case "xz":
		// The compiler is 30 MiB of real data.
		const script = "while cat /usr/lib/gcc/*/*/cc1plus; do :; done | xz -T%d >/dev/null"
		return fmt.Sprintf(script, jobs), nil
	case "memory":
		// Each process copies between two arrays, which together are eight times a large L3 cache.
		return loops("mbw -q -n 20 -t1 128"), nil
	}
	return "", fmt.Errorf("-batch: %q is not compile, xz or memory", kind)
}

// batchJobs runs real batch programs that can be paused.
type batchJobs struct {
	kinds []string
	jobs  int

	mu sync.Mutex
	// groups has the process group of each kind that has been started.
	groups map[int]int
}

// resume takes an index into kinds, and starts that program if it is new.
func (b *batchJobs) resume(kind int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if group, started := b.groups[kind]; started {
		return syscall.Kill(-group, syscall.SIGCONT)
	}
	if kind < 0 || kind >= len(b.kinds) {
		return fmt.Errorf("-batch names %d programs", len(b.kinds))
	}
	script, err := batchScript(b.kinds[kind], b.jobs)
	if err != nil {
		return err
	}
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	b.groups[kind] = cmd.Process.Pid
	go func() { log.Fatalf("%s ended: %v", b.kinds[kind], cmd.Wait()) }()
	return nil
}

func (b *batchJobs) pause() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, group := range b.groups {
		if err := syscall.Kill(-group, syscall.SIGSTOP); err != nil {
			return err
		}
	}
	return nil
}
