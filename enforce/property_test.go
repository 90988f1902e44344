package enforce

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/plan"
)

// subject is a backend, with something for it to write to. Each backend has a test that makes one.
type subject struct {
	random *rand.Rand
	// start makes the reconciler of a new agent.
	start func(journalIsLost bool) *Reconciler
	// draw makes a random plan whose end state the backend allows.
	draw func() plan.Plan
	// state reads everything that a plan can change, without the backend's help.
	state func() map[string]string
	// journaled counts the entries that an agent would inherit.
	journaled    func() int
	kubeletValue plan.KubeletValues
	// fewestWrites shows that the plans have had an effect.
	fewestWrites int
}

// check holds the reconciler's properties through random plans and restarts: no write is refused,
// what a plan leaves does not depend on the way there, a plan in force causes no write, and
// observe mode and a release both restore everything.
func (s subject) check(t *testing.T) {
	t.Helper()
	original := s.state()
	r := s.start(false)
	apply := func(p plan.Plan) int {
		p.KubeletValue = s.kubeletValue
		return len(applyWhole(t, r, p))
	}
	writes := 0
	for step := range 150 {
		switch s.random.IntN(8) {
		case 0:
			r = s.start(false)
		case 1:
			r = s.start(true)
		case 2:
			apply(plan.Plan{Observe: true, Settings: s.draw().Settings})
			expectState(t, s.state(), original, fmt.Sprint("in observe mode at step ", step))
		}
		p := s.draw()
		writes += apply(p)
		if step%5 == 0 {
			reached := s.state()
			apply(plan.Plan{})
			apply(p)
			expectState(t, s.state(), reached, fmt.Sprint("from a fresh start at step ", step))
			if again := apply(p); again > 0 {
				t.Fatalf("at step %d, a plan in force caused %d writes", step, again)
			}
		}
	}
	apply(plan.Plan{})
	expectState(t, s.state(), original, "at the end")
	t.Logf("%d writes", writes)
	if left := s.journaled(); writes < s.fewestWrites || left > 0 {
		t.Errorf("%d writes left %d entries in the journal", writes, left)
	}
}

func seeded() *rand.Rand {
	seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("HEADROOM_TEST_SEED"), "1"), 10, 64)
	return rand.New(rand.NewPCG(seed, 0))
}

// applyWhole lets the slow writes finish.
func applyWhole(t *testing.T, r *Reconciler, p plan.Plan) (all []plan.Record) {
	t.Helper()
	for again := true; again; again = len(r.writing) > 0 {
		p.Time = time.Now()
		records, failures := r.Apply(p)
		all = append(all, records...)
		if len(failures) > 0 {
			t.Fatalf("a write was refused: %v\nthe records: %+v", failures, all)
		}
	}
	return all
}

func expectState(t *testing.T, got, want map[string]string, when string) {
	t.Helper()
	for name := range sets.KeySet(got).Union(sets.KeySet(want)) {
		if got[name] != want[name] {
			t.Errorf("%s, %s holds %q, not %q", when, name, got[name], want[name])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}
