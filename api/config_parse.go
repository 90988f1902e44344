package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const maxConfigBytes = 1 << 20

// ParseConfig reads the text of config.yaml. An error gives the line and the
// key at fault.
func ParseConfig(text []byte) (Config, error) {
	root, err := parseDocument(text)
	if err != nil {
		return Config{}, err
	}
	c := Config{base: DefaultSettings(), poolIndex: map[string]int{}, lines: root.lines}
	// A pool inherits the top-level settings, even those that come after it in the file, so pools are read last.
	var nodes value
	deferNodes := key{"nodes", func(v value) error { nodes = v; return nil }}
	if err := readSettings(root, &c.base, deferNodes, key{"nodeLabels", list(c.readLabelRule)}); err != nil {
		return Config{}, fmt.Errorf("%w%s", err, pasteHint(text))
	}
	if nodes.Node != nil {
		if err := list(c.readPool)(nodes); err != nil {
			return Config{}, fmt.Errorf("%w%s", err, pasteHint(text))
		}
	}
	return c, nil
}

func parseDocument(text []byte) (value, error) {
	if len(text) > maxConfigBytes {
		return value{}, fmt.Errorf("the configuration is %d bytes; the most is 1 MiB", len(text))
	}
	root := value{Node: &yaml.Node{Kind: yaml.MappingNode}, documentState: &documentState{lines: map[string]int{}}}
	found := false
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return value{}, fmt.Errorf("%w%s", err, pasteHint(text))
		case isNull(document.Content[0]):
		case found:
			return value{}, fmt.Errorf("line %d: a second YAML document; the configuration is one", document.Line)
		default:
			root.Node = document.Content[0]
			found = true
		}
	}
}

// pasteHint points at characters that copying and pasting leaves behind, and that are hard to spot in an editor.
func pasteHint(text []byte) string {
	for _, suspect := range []struct{ text, name string }{
		{"\t", "a tab"}, {"\u00a0", "a non-breaking space"}, {"```", "a Markdown fence"},
	} {
		if before, _, found := bytes.Cut(text, []byte(suspect.text)); found {
			return fmt.Sprintf(" (line %d has %s)", 1+bytes.Count(before, []byte("\n")), suspect.name)
		}
	}
	return ""
}

func readSettings(v value, s *Settings, more ...key) error {
	if err := block(append(s.keys(), more...)...)(v); err != nil {
		return err
	}
	if suppress := s.CPU.Suppress; suppress.MinPercent > suppress.ThresholdPercent {
		return v.at("cpu.suppress.minPercent", v.Node).errorf("%v is above thresholdPercent, which is %v",
			suppress.MinPercent, suppress.ThresholdPercent)
	}
	if s.GPU.DevicePlugin && !s.GPU.Enabled {
		return v.at("gpu.devicePlugin", v.Node).errorf("it needs gpu.enabled")
	}
	if memory := s.Eviction.Memory; memory.ReliefPercent >= memory.ThresholdPercent {
		return v.at("eviction.memory.reliefPercent", v.Node).errorf("%v is not below thresholdPercent, which is %v",
			memory.ReliefPercent, memory.ThresholdPercent)
	}
	return nil
}

func (c *Config) readPool(v value) error {
	p := pool{settings: c.base}
	selector := &p.spec
	err := readSettings(v, &p.settings, key{"name", text(&p.name)}, key{"selector", labelSelector(selector)})
	_, nameTaken := c.poolIndex[p.name]
	switch {
	case err != nil:
		return err
	case p.name == "":
		return v.at("name", v.Node).errorf("a pool needs a name")
	case nameTaken:
		return v.at("name", v.Node).errorf("an earlier pool is also named %.64q", p.name)
	case len(selector.MatchLabels)+len(selector.MatchExpressions) == 0:
		// An empty selector matches every node, so an unfinished canary pool would apply to the whole cluster.
		return v.at("selector", v.Node).errorf("a pool needs matchLabels or matchExpressions")
	}
	p.selector, err = metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return v.at("selector", v.Node).errorf("%.500s", err.Error())
	}
	c.poolIndex[p.name] = len(c.pools)
	c.pools = append(c.pools, p)
	return nil
}

func labelSelector(s *metav1.LabelSelector) reader {
	s.MatchLabels = map[string]string{}
	return block(
		key{"matchLabels", entries(func(name string, v value) error {
			var label string
			err := text(&label)(v)
			s.MatchLabels[name] = label
			return err
		})},
		key{"matchExpressions", list(func(v value) error {
			var r metav1.LabelSelectorRequirement
			err := block(
				key{"key", text(&r.Key)},
				key{"operator", text(&r.Operator)},
				key{"values", list(func(v value) error {
					r.Values = append(r.Values, "")
					return text(&r.Values[len(r.Values)-1])(v)
				})},
			)(v)
			s.MatchExpressions = append(s.MatchExpressions, r)
			return err
		})},
	)
}
