package koordinator

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// strategy holds the fields of one key of the ConfigMap, for the cluster or for some nodes, and their translation.
type strategy struct {
	// inherited holds the cluster-wide fields, if this strategy is for some nodes.
	fields, inherited fields
	used              map[string]bool
	settings          []setting
	notes             []string
}

func converter(key string) func(*strategy) {
	switch key {
	case "colocation-config":
		return colocation
	case "resource-threshold-config":
		return thresholds
	case "cpu-burst-config":
		return bursts
	case "resource-qos-config":
		return resourceQoS
	}
	return nil
}

// take marks a field as used. It returns its JSON, or else the inherited JSON, and whether this strategy sets it.
func (s *strategy) take(field string) (value string, own bool) {
	s.used[strings.ToLower(field)] = true
	value = s.fields.value(field)
	return cmp.Or(value, s.inherited.value(field)), value != ""
}

func (s *strategy) note(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

func (s *strategy) number(field string) (n *int64, own bool) {
	text, own := s.take(field)
	parsed, err := strconv.ParseInt(text, 10, 64)
	if err == nil {
		return &parsed, own
	}
	if own {
		s.note("%s is left out, since %.64s is not a whole number", field, text)
	}
	return nil, false
}

func (s *strategy) set(key, value string) { s.settings = append(s.settings, setting{key, value}) }

// copy sets some of Headroom's keys to a field's value, unchanged.
func (s *strategy) copy(field string, keys ...string) {
	if value, own := s.take(field); own {
		for _, key := range keys {
			s.set(key, value)
		}
	}
}

// copyEnum sets a key to a field's value, renamed by pairs of Koordinator's name and Headroom's.
func (s *strategy) copyEnum(field, key string, pairs ...string) {
	if value, own := s.take(field); own {
		if i := slices.Index(pairs, strings.Trim(value, `"`)); i >= 0 && i%2 == 0 {
			value = strconv.Quote(pairs[i+1])
		}
		s.set(key, value)
	}
}

func colocation(s *strategy) {
	s.copy("enable", "lending.enabled")
	for _, resource := range []string{"cpu", "memory"} {
		s.copyEnum(resource+"CalculatePolicy", "lending."+resource+".rule", "maxUsageRequest", "request")
		policy, own := s.take(resource + "CalculatePolicy")
		if own && policy == `"maxUsageRequest"` {
			s.note("%sCalculatePolicy maxUsageRequest became the rule request", resource)
		}
		// Koordinator's threshold is a safety margin for its default rule, usage. Our default rule needs a far smaller
		// margin, so the threshold is imported together with their rule.
		if _, given := s.take(resource + "ReclaimThresholdPercent"); given && policy == "" {
			s.set("lending."+resource+".rule", `"usage"`)
		}
		s.copy(resource+"ReclaimThresholdPercent", "lending."+resource+".thresholdPercent")
	}
}

func thresholds(s *strategy) {
	s.copy("enable", "cpu.suppress.enabled", "eviction.enabled")
	s.copy("cpuSuppressThresholdPercent", "cpu.suppress.thresholdPercent")
	s.copy("cpuSuppressMinPercent", "cpu.suppress.minPercent")
	s.copyEnum("cpuSuppressPolicy", "cpu.suppress.method", "cfsQuota", "quota")
	if enabled, own := s.take("enable"); own && enabled == "true" {
		if ceiling, _ := s.take("cpuSuppressThresholdPercent"); ceiling == "" {
			s.note("their default ceiling of 65%% is not carried over; " +
				"set cpu.suppress.thresholdPercent if you want one")
		}
	}
	s.copy("memoryEvictThresholdPercent", "eviction.memory.thresholdPercent")
	upper, ownUpper := s.number("memoryEvictThresholdPercent")
	if lower, own := s.number("memoryEvictLowerPercent"); lower != nil && (own || ownUpper) {
		if upper == nil {
			upper = new(int64(70))
			s.set("eviction.memory.thresholdPercent", "70")
		}
		s.set("eviction.memory.reliefPercent", fmt.Sprint(*upper-*lower))
	}
	s.copy("cpuEvictBESatisfactionLowerPercent", "eviction.cpu.starvedPercent")
	if seconds, own := s.number("cpuEvictTimeWindowSeconds"); own {
		s.set("eviction.cpu.starvedFor", fmt.Sprintf(`"%ds"`, *seconds))
	}
}

func bursts(s *strategy) {
	policy, ownPolicy := s.take("policy")
	percent, ownPercent := s.number("cfsQuotaBurstPercent")
	seconds, ownSeconds := s.number("cfsQuotaBurstPeriodSeconds")
	if ownPolicy || ownPercent || ownSeconds {
		b := burst{strings.Trim(policy, `"`), percent, seconds}
		// On a node, Koordinator's policy none is only the default, which a pod's annotation overrides.
		optIn := b.Policy == "none"
		if optIn {
			b.Policy = "cfsQuotaBurstOnly"
		}
		settings, known := b.settings()
		if optIn || ownPolicy && s.inherited.value("policy") == `"none"` {
			settings = append(settings, setting{"optIn", strconv.FormatBool(optIn)})
		}
		if !known {
			s.note("the policy %.64s is unknown", policy)
		}
		for _, one := range settings {
			s.set("cpu.burst."+one.key, one.value)
		}
		noteBurstChanges(s, b, settings)
	}
	if ownSeconds && *seconds < 0 {
		s.note("a burst without end has no equivalent; cpu.burst.credit bounds it")
	}
	s.copy("sharePoolThresholdPercent", "cpu.burst.busyPercent")
}

// noteBurstChanges tells of the figures that a burst's settings do not have as they were given.
func noteBurstChanges(s *strategy, b burst, settings []setting) {
	valueOf := func(key string) string {
		if i := slices.IndexFunc(settings, func(one setting) bool { return one.key == key }); i >= 0 {
			return settings[i].value
		}
		return ""
	}
	if ceiling := valueOf("ceilingPercent"); b.Percent != nil && ceiling != fmt.Sprint(*b.Percent) {
		s.note("cfsQuotaBurstPercent %d is not carried over; cpu.burst.ceilingPercent is %s",
			*b.Percent, cmp.Or(ceiling, "left at its default"))
	}
	if b.Seconds == nil || *b.Seconds < 0 {
		return
	}
	credit := cmp.Or(strings.Trim(valueOf("credit"), `"`), "left at its default")
	s.note("cfsQuotaBurstPeriodSeconds %d is a time at the ceiling; cpu.burst.credit is CPU time, and is %s",
		*b.Seconds, credit)
}

func resourceQoS(s *strategy) {
	// Koordinator has a switch for each class. Headroom has one, which is on if any of those is.
	enable := func(feature, key string) {
		given, on := false, false
		var off []string
		for _, class := range []string{"lsrClass", "lsClass", "beClass"} {
			field := class + "." + feature + ".enable"
			value, own := s.take(field)
			if own && value != "true" && value != "false" {
				s.note("%s is left out, since %.64s is not true or false", field, value)
				continue
			}
			given = given || own
			on = on || value == "true"
			if value == "false" {
				off = append(off, class)
			}
		}
		if given {
			s.set(key, strconv.FormatBool(on))
		}
		if given && on && len(off) > 0 {
			s.note("%s is no longer off for %s, since %s is for all classes", feature, strings.Join(off, " and "), key)
		}
	}
	enable("cpuQOS", "cpu.qos.enabled")
	enable("memoryQOS", "memory.qos.enabled")
	if slices.Contains(s.settings, setting{"memory.qos.enabled", "false"}) {
		s.note("with memory QoS off, a pod can no longer turn it on with its memoryQOS annotation")
	}
	enable("resctrlQOS", "rdt.enabled")
	s.copy("lsClass.memoryQOS.minLimitPercent", "memory.qos.minPercent")
	s.copy("lsClass.memoryQOS.lowLimitPercent", "memory.qos.lowPercent")
	if percent, own := s.number("beClass.memoryQOS.throttlingPercent"); own {
		s.set("memory.qos.highPercent", fmt.Sprint(cmp.Or(*percent, 100)))
	}
	for _, c := range []struct {
		theirs string
		ours   []string
		end    int64
	}{
		{"lsrClass", []string{"exclusive", "pinned"}, 100},
		{"lsClass", []string{"latency", "none"}, 100},
		{"beClass", []string{"batch"}, 30},
	} {
		from, ownFrom := s.number(c.theirs + ".resctrlQOS.catRangeStartPercent")
		to, ownTo := s.number(c.theirs + ".resctrlQOS.catRangeEndPercent")
		for _, class := range c.ours {
			if ownFrom || ownTo {
				share := fmt.Sprintf(`"%d-%d"`, *cmp.Or(from, new(int64)), *cmp.Or(to, &c.end))
				s.set("rdt.classes."+class+".l3", share)
			}
			s.copy(c.theirs+".resctrlQOS.mbaPercent", "rdt.classes."+class+".bandwidthPercent")
		}
	}
}
