package e2e

import (
	"os"
	"path"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/test/cluster"
)

func TestReconcilerOnTheKernel(t *testing.T) { runOnTheKernels(t, "enforce") }

func TestProgramsOnTheKernel(t *testing.T) { runOnTheKernels(t, "internal/bpf") }

// runOnTheKernels runs a package's own tests whose names start with TestKernel, on each node.
func runOnTheKernels(t *testing.T, folder string) {
	name := path.Base(folder)
	program := t.TempDir() + "/" + name
	onBoth(t, func(e *env) {
		if _, err := os.Stat(program); err != nil {
			_, err := cluster.Run(e.ctx, "go", "test", "-C", e.cluster.Source, "-c", "-ldflags=-s -w",
				"-o", program, "./"+folder)
			e.must(err)
		}
		there := "/var/lib/lab/" + name + ".test"
		e.must(e.node.Put(e.ctx, program, there))
		e.Cleanup(func() { e.sh("rm %s", there) })
		out := e.sh("HEADROOM_TEST_CGROUP=/%s-test HEADROOM_TEST_SEED=%s %s -test.v -test.run Kernel 2>&1",
			name, os.Getenv("HEADROOM_TEST_SEED"), there)
		e.Log(out)
		if !strings.Contains(out, "--- PASS") || strings.Contains(out, "--- SKIP") {
			e.Error("the tests did not run")
		}
	})
}
