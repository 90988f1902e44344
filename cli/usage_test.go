package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/usage"
)

// aWeek gives each namespace ten days, on each of which it borrows so many CPU-hours and loses a thousandth.
func aWeek(now time.Time, hours map[string]int64) map[string]api.UsageStatus {
	ledgers := map[string]api.UsageStatus{}
	for name, perDay := range hours {
		var status api.UsageStatus
		for ago := 9; ago >= 0; ago-- {
			date := usage.Last(ago, now).From
			status.Days = append(status.Days, api.UsageDay{Date: date, UsageTotals: api.UsageTotals{
				CPUMilliseconds: perDay * 3600_000, MemoryMiBSeconds: 2 * perDay * 1024 * 3600, WaitedSeconds: 1800,
				Evictions: 1, LostCPUMilliseconds: perDay * 3600, ParkedSeconds: 900, Fallbacks: 2,
			}})
			status.LastEvictions = append(status.LastEvictions, api.PodEviction{
				Time: metav1.NewTime(now.AddDate(0, 0, -ago)), Pod: fmt.Sprint("etl-", ago), RanSeconds: 600,
				CPUMilliseconds: perDay * 3600, Reason: "memory is short, and services need the room",
			})
		}
		ledgers[name] = status
	}
	return ledgers
}

func TestUsageAsCSV(t *testing.T) {
	now := time.Date(2027, 3, 10, 1, 0, 0, 0, time.UTC)
	span, err := parseDays(" 1D", "0d", now)
	if err != nil {
		t.Fatal(err)
	}
	statement := usage.Of(aWeek(now, map[string]int64{"ci": 100, "=1+1": 1}), span, usage.Prices{CPU: 0.5})
	var text strings.Builder
	const want = "NAMESPACE,CPU-HOURS,GIB-HOURS,WAITED-HOURS,EVICTIONS," +
		`LOST-CPU-HOURS,PARKED-HOURS,FALLBACKS,MONEY,FROM,TO
ci,200.000000,400.000000,1.000000,2,0.200000,0.500000,4,100.000000,2027-03-09,2027-03-10
'=1+1,2.000000,4.000000,1.000000,2,0.002000,0.500000,4,1.000000,2027-03-09,2027-03-10
`
	if err := writeUsageCSV(&text, statement); err != nil || text.String() != want {
		t.Errorf("got %s%v", text.String(), err)
	}
}

func TestUsageDays(t *testing.T) {
	now := time.Date(2027, 3, 10, 1, 0, 0, 0, time.UTC)
	for flags, want := range map[[2]string]string{
		{"7d", "0d"}:                 "{2027-03-03 2027-03-10}",
		{"2h", "2030-01-01"}:         "{2027-03-09 2027-03-10}",
		{"2027-02-03", "2027-02-28"}: "{2027-02-03 2027-02-28}",
		{"36d", "0d"}:                "only 35 days are kept",
		{"999999d", "0d"}:            "only 35 days are kept",
		{"1d", "3d"}:                 "is after 2027-03-07",
		{"a week", "0d"}:             "is not a date",
	} {
		if got := fmt.Sprint(parseDays(flags[0], flags[1], now)); !strings.Contains(got, want) {
			t.Errorf("%v gave %s", flags, got)
		}
	}
}
