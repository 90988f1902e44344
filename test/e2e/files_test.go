package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/test/cluster"
)

// cpuFiles returns the CPU settings of the cast and of the QoS parents, one a
// line. On v2 it takes the effective cpuset: a set that has been written cannot
// be emptied again while the cgroup has processes.
//
// The burstable parent's weight is a line only while it leaves out the burstable
// pod. Its exact value lags the pods of earlier tests by up to a minute.
func (e *env) cpuFiles() []string {
	e.Helper()
	roots := e.node.Either("cpu/kubepods cpuset/kubepods", "kubepods*")
	names := e.node.Either("cpu.shares cpu.cfs_quota_us cpu.cfs_period_us cpuset.cpus",
		"cpu.weight cpu.max cpuset.cpus.effective")
	var include string
	for name := range strings.FieldsSeq(names + " cpu.idle") {
		include += " --include=" + name
	}
	lines := strings.Split(e.sh(`cd /sys/fs/cgroup; grep -rs %s . %s | sed "s|^|$PWD/|" | sort`, include, roots), "\n")
	anyPod := regexp.MustCompile("pod[0-9a-f]{8}")
	cast := append(e.shapes(), e.service, e.proxy)
	return slices.DeleteFunc(lines, func(line string) bool {
		if value, found := strings.CutPrefix(line, e.node.WeightFile(parent(e.burstable))+":"); found {
			weight, _ := strconv.Atoi(value)
			least, _ := strconv.Atoi(e.node.Either("614", "24")) // The burstable pod's 600m.
			return weight >= least
		}
		inPod := func(pod *cluster.Pod) bool { return strings.Contains(line, pod.Cgroup) }
		return anyPod.MatchString(line) && !slices.ContainsFunc(cast, inPod)
	})
}

// stockFiles is cpuFiles once the agent has released all that earlier tests made it set.
func (e *env) stockFiles() []string {
	e.Helper()
	e.settle("mode: observe")
	return e.cpuFiles()
}

func (e *env) awaitFiles(want []string) {
	e.Helper()
	e.await(func() error {
		got := e.cpuFiles()
		return unless(slices.Equal(got, want), "files differ\nnow:\n%s\nbefore:\n%s", only(got, want), only(want, got))
	})
}

func only(lines, notIn []string) string {
	shared := func(l string) bool { return slices.Contains(notIn, l) }
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), shared), "\n")
}

// watchGaps polls files on the node, which must hold what they hold now. The
// function that it returns ends the watch, and gives the longest time from the
// first reading that differed to the first that agreed again.
func (e *env) watchGaps(files ...string) (stop func() time.Duration) {
	e.Helper()
	flag := fmt.Sprintf("/run/watch-%d", time.Now().UnixNano())
	script := fmt.Sprintf(`
		look() { seen=; for file in %[1]s; do read -r value <$file; seen+=" $value"; done; now=${EPOCHREALTIME/[.,]/}; }
		renice -n -10 $BASHPID >/dev/null 2>&1 || true
		exec 3<> <(:)
		look; want=$seen longest=0 since=0
		: >%[2]s
		while [ -e %[2]s ] || ((since && now - since < 5000000)); do
			read -rt 0.05 -u 3 || true
			look
			if ((since && now - since > longest)); then longest=$((now - since)); fi
			if [ "$seen" = "$want" ]; then since=0; elif ((!since)); then since=$now; fi
		done
		echo $longest`, strings.Join(files, " "), flag)
	var out string
	done := make(chan error, 1)
	go func() {
		var err error
		out, err = e.node.Sh(e.ctx, script)
		done <- err
	}()
	e.sh("for _ in {1..300}; do [ -e %s ] && exit; sleep 0.1; done; false", flag)
	e.Cleanup(func() { e.sh("rm -f %s", flag) })
	return func() time.Duration {
		e.Helper()
		e.sh("rm %s", flag)
		e.must(<-done)
		microseconds, err := strconv.Atoi(out)
		e.must(err)
		return time.Duration(microseconds) * time.Microsecond
	}
}
