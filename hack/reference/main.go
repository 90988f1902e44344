// Command reference prints docs/reference.md from the configuration's own schema.
package main

import (
	"cmp"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
)

const intro = `# Configuration and annotation reference

"make generate" writes this page from the schema. [Configuration](configuration.md) says how to set these, and each block's page what they mean.
`

func main() {
	config, err := api.ParseConfig(nil)
	if err != nil {
		log.Fatal(err)
	}
	say(intro + "\n## Configuration keys\n")
	say("A node pool takes the same keys, and a \"name\" and a \"selector\".\n")
	say("| Key | Default | Takes | Explained in |\n|---|---|---|---|")
	var annotations []string
	keys := map[string][]string{}
	for _, v := range config.Values("") {
		value := "none"
		if v.JSON != "" && v.JSON != `""` {
			value = "`" + strings.Trim(v.JSON, `"`) + "`"
		}
		fmt.Printf("| `%s` | %s | %s | [%s](%[4]s.md) |\n", v.Key, value, strings.ReplaceAll(v.Takes, "*", `\*`), page(v.Key))
		if v.Annotation != "" && !slices.Contains(annotations, v.Annotation) {
			annotations = append(annotations, v.Annotation)
		}
		keys[v.Annotation] = append(keys[v.Annotation], v.Key)
	}

	say("\nOnly the top level takes \"nodeLabels\", a list of [rules for node labels](labels.md).")
	say("\n## Annotations\n\n| Annotation | Takes | Explained in |\n|---|---|---|")
	say(fmt.Sprintf(`| "%s" | One of %s. It can also be a label, and on a Namespace is its pods' default | [classes](classes.md) |`, api.ClassKey, strings.Join(strings.Fields(strings.Trim(fmt.Sprint(api.Classes()), "[]")), ", ")))
	for _, name := range annotations {
		var own []string
		for _, key := range keys[name] {
			own = append(own, key[strings.LastIndex(key, ".")+1:])
		}
		say(fmt.Sprintf(`| "%s" | "on", "off", or YAML or JSON with "%s" | [%s](%[3]s.md) |`, name, strings.Join(own, `", "`), page(keys[name][0])))
	}
	say(fmt.Sprintf(`| "%s" | YAML or JSON with "cpu", "memory", "containers" and "disks" | [limits](limits.md#the-annotation) |`, api.LimitsKey))
	say("\n[Placing jobs](jobs.md#what-pods-and-objects-say) lists those that the scheduler reads.")
}

// say turns quotes into code spans, which a Go raw string cannot hold.
func say(text string) { fmt.Println(strings.ReplaceAll(text, `"`, "`")) }

// page is the one named after the key's block, with a few exceptions.
func page(key string) string {
	parts := append(strings.Split(key, "."), "")
	if parts[0] == "cpu" && (parts[1] == "burst" || parts[1] == "pinning" || parts[1] == "tail") {
		return parts[1]
	}
	return cmp.Or(map[string]string{"mode": "configuration"}[parts[0]], parts[0])
}
