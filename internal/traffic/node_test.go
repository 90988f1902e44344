package traffic

import (
	"slices"
	"testing"

	"github.com/headroom-dev/headroom/test/fixture"
)

func TestMissingModulesAreNamedOnlyIfTheNodeListsItsOwn(t *testing.T) {
	tree := fixture.New(t)
	tree.Write("sys/kernel/osrelease", "6.1.0")
	if got := MissingModules(tree.Root); got != nil {
		t.Errorf("with no lists, %v are missing", got)
	}
	tree.Write("1/root/lib/modules/6.1.0/modules.builtin", "kernel/net/sched/sch_ingress.ko")
	tree.Write("1/root/lib/modules/6.1.0/modules.dep",
		"kernel/net/sched/sch_tbf.ko.zst:\nkernel/net/sched/cls_u32.ko.xz:\nkernel/drivers/video/hgafb.ko:")
	if got := MissingModules(tree.Root); !slices.Equal(got, []string{"ifb", "act_mirred"}) {
		t.Errorf("%v are missing", got)
	}
}
