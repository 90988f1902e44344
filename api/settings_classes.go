package api

import (
	"path"
	"slices"
	"strings"
)

// ClassSettings is the classes block. By default every namespace may use every class but ClassRealtime.
type ClassSettings struct {
	exclusive, pinned, realtime, latency, none, batch namespaces
}

func defaultClasses() ClassSettings { return ClassSettings{realtime: namespaces{limited: true}} }

// namespaces lists the namespaces that may use a class. The patterns are joined by spaces, so that Settings stays
// comparable with ==.
type namespaces struct {
	limited  bool
	patterns string
}

func (s *ClassSettings) of(class Class) *namespaces {
	all := []*namespaces{&s.exclusive, &s.pinned, &s.realtime, &s.latency, &s.none, &s.batch}
	return all[slices.Index(Classes(), class)]
}

// Allows reports whether a namespace's pods may have a class.
func (s ClassSettings) Allows(class Class, namespace string) bool {
	if !slices.Contains(Classes(), class) {
		return false
	}
	allowed := s.of(class)
	return !allowed.limited || slices.ContainsFunc(strings.Fields(allowed.patterns), func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace)
		return matched
	})
}

func (s *ClassSettings) keys() (keys []key) {
	for _, class := range Classes() {
		keys = append(keys, key{string(class), block(key{"namespaces", s.of(class).read})})
	}
	return keys
}

func (n *namespaces) read(v value) error {
	if v.show != nil {
		shown := `["*"]`
		if n.limited {
			shown = strings.Replace(`["`+strings.ReplaceAll(n.patterns, " ", `", "`)+`"]`, `[""]`, "[]", 1)
		}
		v.show(v.path, shown, "a list of names, in which * matches any text", false)
		return nil
	}
	// A list whose entries are all commented out could mean every namespace, or none.
	if isNull(v.Node) {
		return v.errorf(`the value is missing; write [] for no namespace, or ["*"] for all`)
	}
	var patterns []string
	err := list(func(v value) error {
		var pattern string
		if err := text(&pattern)(v); err != nil {
			return err
		}
		pattern = strings.TrimSpace(pattern)
		if pattern == "" || len(pattern) > 63 || strings.Trim(pattern, "abcdefghijklmnopqrstuvwxyz0123456789-*") != "" {
			return v.errorf("%.64q is not a namespace's name, or one with * in it", pattern)
		}
		patterns = append(patterns, pattern)
		return nil
	})(v)
	*n = namespaces{limited: true, patterns: strings.Join(patterns, " ")}
	if slices.Contains(patterns, "*") {
		*n = namespaces{}
	}
	v.lines[v.path] = v.Line
	return err
}
