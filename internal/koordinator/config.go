package koordinator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
)

// ConfigMaps lists where Koordinator and ACK keep their configuration.
func ConfigMaps() []metav1.ObjectMeta {
	return []metav1.ObjectMeta{
		{Namespace: "koordinator-system", Name: "slo-controller-config"},
		{Namespace: "kube-system", Name: "ack-slo-config"},
	}
}

const (
	// maxDataBytes is the most that the API server takes in a ConfigMap.
	maxDataBytes = 1 << 20
	// maxEntries bounds the node entries of one key, each of which is compared with all the others.
	maxEntries = 1000
)

// Imported is a configuration in Headroom's keys.
type Imported struct {
	Values []api.ConfigValue
	Pools  []Pool
	// Notes lists what has no equivalent, or changes its meaning.
	Notes []string
}

// Pool holds the keys that some nodes override.
type Pool struct {
	api.ConfigPool
	Values []api.ConfigValue
	// sourceKeys lists the ConfigMap's keys that have an entry for this pool.
	sourceKeys []string
	// selectorText tells it from other pools.
	selectorText string
}

// Import converts the data of Koordinator's ConfigMap. Settings that it does not mention keep Headroom's defaults.
func Import(data map[string]string) (*Imported, error) {
	size := 0
	for _, text := range data {
		size += len(text)
	}
	if size > maxDataBytes {
		return nil, fmt.Errorf("the ConfigMap's data is %d bytes; the most is 1 MiB", size)
	}
	im := new(Imported)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		convert := converter(key)
		if convert == nil {
			im.note("%s has no equivalent", key)
			continue
		}
		if err := im.read(key, data[key], convert); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
	}
	hasOtherKeys := func(p Pool) bool { return !slices.Equal(p.sourceKeys, im.Pools[0].sourceKeys) }
	if slices.ContainsFunc(im.Pools, hasOtherKeys) {
		im.note("a node takes only the first pool that matches it, not one for each key: merge the pools that overlap")
	}
	return im, nil
}

func (im *Imported) note(format string, args ...any) {
	im.Notes = append(im.Notes, fmt.Sprintf(format, args...))
}

// topMembers reads the value of one key of a ConfigMap.
func topMembers(text string) ([]member, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	top, err := members([]byte(cmp.Or(text, "{}")))
	if err != nil {
		return nil, fmt.Errorf("it is not the JSON that Koordinator reads: %w", err)
	}
	return top, nil
}

func (im *Imported) read(key, text string, convert func(*strategy)) error {
	top, err := topMembers(text)
	if err != nil {
		return err
	}
	var strategies, configs []json.RawMessage
	cluster := fields{}
	for _, m := range top {
		switch {
		case m.is("nodeStrategies"):
			err = json.Unmarshal(m.value, &strategies)
		case m.is("nodeConfigs"):
			err = json.Unmarshal(m.value, &configs)
		case m.is("clusterStrategy"):
			err = cluster.addObject(nil, m.value)
		default:
			err = cluster.add(nil, m)
		}
		if err != nil {
			return fmt.Errorf("it is not the JSON that Koordinator reads: %s: %w", m.key, err)
		}
	}
	im.Values = append(im.Values, im.convert(key, cluster, nil, convert)...)

	entries := slices.Concat(strategies, configs)
	if len(entries) > maxEntries {
		return fmt.Errorf("it has %d node entries; the most is %d", len(entries), maxEntries)
	}
	for i, text := range entries {
		entry, err := readEntry(text)
		if err != nil {
			return fmt.Errorf("node entry %d: %w", i+1, err)
		}
		where := fmt.Sprintf("%s, node entry %.64s", key, cmp.Or(entry.name, strconv.Itoa(i+1)))
		if entry.selector == nil {
			im.note("%s is left out: with no nodeSelector it matches no node", where)
			continue
		}
		for _, ignored := range entry.ignoredInSelector {
			im.note("%s: nodeSelector.%s is ignored, as it is by Koordinator", where, ignored)
		}
		index := im.pool(entry.name, *entry.selector)
		p := &im.Pools[index]
		if slices.Contains(p.sourceKeys, key) {
			im.note("%s is left out: an earlier entry has the same nodeSelector, so it matches no node", where)
			continue
		}
		p.sourceKeys = append(p.sourceKeys, key)
		p.Values = append(p.Values, im.convert(where, entry.fields, cluster, convert)...)
	}
	return nil
}

// nodeEntry is a strategy for some nodes.
type nodeEntry struct {
	name     string
	selector *metav1.LabelSelector
	// ignoredInSelector has the keys that a selector does not take, such as a label outside matchLabels.
	ignoredInSelector []string
	fields            fields
}

func readEntry(text []byte) (nodeEntry, error) {
	entry := nodeEntry{fields: fields{}}
	all, err := members(text)
	if err != nil {
		return entry, err
	}
	for _, m := range all {
		switch {
		case m.is("name"):
			err = json.Unmarshal(m.value, &entry.name)
		case m.is("nodeSelector"):
			err = entry.readSelector(m.value)
		default:
			err = entry.fields.add(nil, m)
		}
		if err != nil {
			return entry, fmt.Errorf("%s: %w", m.key, err)
		}
	}
	return entry, nil
}

func (e *nodeEntry) readSelector(text []byte) error {
	all, err := members(text)
	if err != nil {
		return err
	}
	for _, m := range all {
		if !m.is("matchLabels") && !m.is("matchExpressions") {
			e.ignoredInSelector = append(e.ignoredInSelector, m.key)
		}
	}
	return json.Unmarshal(text, &e.selector)
}

// pool returns the index of the pool with a selector, and adds it if need be.
func (im *Imported) pool(name string, selector metav1.LabelSelector) int {
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		selector.MatchExpressions = []metav1.LabelSelectorRequirement{
			{Key: "kubernetes.io/hostname", Operator: metav1.LabelSelectorOpExists},
		}
	}
	text := selector.String()
	if i := slices.IndexFunc(im.Pools, func(p Pool) bool { return p.selectorText == text }); i >= 0 {
		return i
	}
	for name == "" || slices.ContainsFunc(im.Pools, func(p Pool) bool { return p.Name == name }) {
		name = fmt.Sprint(cmp.Or(name, "pool"), "-", len(im.Pools)+1)
	}
	im.Pools = append(im.Pools, Pool{ConfigPool: api.ConfigPool{Name: name, Selector: selector}, selectorText: text})
	return len(im.Pools) - 1
}

// convert translates one strategy's fields. It validates each value alone, so that one that is out of Headroom's
// range is left out with a note and the rest are kept.
func (im *Imported) convert(where string, own, inherited fields, convert func(*strategy)) (values []api.ConfigValue) {
	s := &strategy{fields: own, inherited: inherited, used: map[string]bool{}}
	convert(s)
	for _, one := range s.settings {
		path := strings.Split(one.key, ".")
		document := "{" + strings.Join(path, ": {") + ": " + one.value + strings.Repeat("}", len(path))
		if _, err := api.ParseConfig([]byte(document)); err != nil {
			im.note("%s: left out, since %s", where, strings.TrimPrefix(err.Error(), "line 1: "))
		} else {
			values = append(values, api.ConfigValue{Key: one.key, JSON: one.value})
		}
	}
	for _, note := range s.notes {
		im.note("%s: %s", where, note)
	}
	for _, path := range slices.Sorted(maps.Keys(own)) {
		if !s.used[path] {
			im.note("%s: %s has no equivalent", where, own[path].path)
		}
	}
	return values
}
