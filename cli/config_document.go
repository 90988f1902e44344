package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/koordinator"
)

// configDocument nests values by their keys, as JSON that api.ParseConfig reads back.
func configDocument(values []api.ConfigValue, pools []koordinator.Pool) json.RawMessage {
	var entries []string
	for _, p := range pools {
		name, _ := json.Marshal(p.Name)
		selector, _ := json.Marshal(p.Selector)
		header := []api.ConfigValue{{Key: "name", JSON: string(name)}, {Key: "selector", JSON: string(selector)}}
		entries = append(entries, nest(slices.Concat(header, p.Values)))
	}
	if len(entries) > 0 {
		nodes := api.ConfigValue{Key: "nodes", JSON: "[" + strings.Join(entries, ",") + "]"}
		values = append(slices.Clone(values), nodes)
	}
	return json.RawMessage(nest(values))
}

// labelRules returns the value of the key nodeLabels. Its JSON is empty if there are no rules.
func labelRules(rules []api.LabelRule) api.ConfigValue {
	var entries []string
	for _, r := range rules {
		side := "above"
		if r.Below {
			side = "below"
		}
		entries = append(entries, fmt.Sprintf(`{"name":%q,"field":%q,%q:%d,"until":%d,"for":"%v"}`,
			r.Name, r.Field, side, r.Threshold, r.Until, r.For))
	}
	if len(entries) == 0 {
		return api.ConfigValue{Key: "nodeLabels"}
	}
	return api.ConfigValue{Key: "nodeLabels", JSON: "[" + strings.Join(entries, ",") + "]"}
}

// nest turns values with dotted keys into one JSON object. It skips empty values, and the last value of a key wins.
func nest(values []api.ConfigValue) string {
	var names []string
	below := map[string][]api.ConfigValue{}
	for _, v := range values {
		name, rest, _ := strings.Cut(v.Key, ".")
		if v.JSON == "" {
			continue
		}
		if below[name] == nil {
			names = append(names, name)
		}
		below[name] = append(below[name], api.ConfigValue{Key: rest, JSON: v.JSON})
	}
	for i, name := range names {
		inner := below[name][len(below[name])-1].JSON
		if below[name][0].Key != "" {
			inner = nest(below[name])
		}
		names[i] = strconv.Quote(name) + ":" + inner
	}
	return "{" + strings.Join(names, ",") + "}"
}
