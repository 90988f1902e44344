// Command reference prints docs/reference/settings.md from the configuration's own schema.
package main

import (
	"fmt"
	"log"
	"path"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
)

const intro = `# Configuration and annotation reference

"make generate" writes this page from the schema. [Configuration](../rollout/configuration.md) says how to set these,
and each block's page what they mean.

## Configuration keys

A node pool takes the same keys, and a "name" and a "selector".

| Key | Default | Takes | Explained in |
|---|---|---|---|`

const annotationsIntro = `
Only the top level takes "nodeLabels", a list of [rules for node labels](../jobs/labels.md).

## Annotations

| Annotation | Takes | Explained in |
|---|---|---|`

func main() {
	config, err := api.ParseConfig(nil)
	if err != nil {
		log.Fatal(err)
	}
	printMarkdown(intro)
	var annotations []string
	keys := map[string][]string{}
	for _, v := range config.Values("") {
		value := "none"
		if v.JSON != "" && v.JSON != `""` {
			value = "`" + strings.Trim(v.JSON, `"`) + "`"
		}
		fmt.Printf("| `%s` | %s | %s | %s |\n", v.Key, value, strings.ReplaceAll(v.Takes, "*", `\*`), link(v.Key))
		if v.Annotation != "" && !slices.Contains(annotations, v.Annotation) {
			annotations = append(annotations, v.Annotation)
		}
		keys[v.Annotation] = append(keys[v.Annotation], v.Key)
	}

	printMarkdown(annotationsIntro)
	var classes []string
	for _, class := range api.Classes() {
		classes = append(classes, string(class))
	}
	printAnnotation(api.ClassKey,
		"One of "+strings.Join(classes, ", ")+". It can also be a label, and on a Namespace is its pods' default",
		"[classes](../try/classes.md)")
	for _, name := range annotations {
		var fields []string
		for _, key := range keys[name] {
			fields = append(fields, key[strings.LastIndex(key, ".")+1:])
		}
		takes := `"on", "off", or YAML or JSON with "` + strings.Join(fields, `", "`) + `"`
		printAnnotation(name, takes, link(keys[name][0]))
	}
	printAnnotation(api.LimitsKey, `YAML or JSON with "cpu", "memory", "containers" and "disks"`,
		"[limits](../operate/limits.md#the-annotation)")
	printAnnotation(api.LatencyTargetKey,
		`YAML or JSON with "metric", "port", "target", "percentile", "labels", "path" and "unit"`,
		"[targets](../operate/targets.md)")
	const borrowing = "[borrowing](../jobs/borrowing.md)"
	printAnnotation(api.BorrowKey,
		`"true" or "false", or on a Namespace "allowed". It works only as a label, of a Namespace or a pod`, borrowing)
	printAnnotation(api.BorrowWaitKey, `A duration, or "never", on a Namespace, a Job or a pod`, borrowing)
	printAnnotation(api.OriginalRequestsKey, "Set by Headroom: the requests that it has moved", borrowing)
	printAnnotation(api.NotBorrowingKey, "Set by Headroom: why it has not moved them", borrowing)
	printMarkdown("\n[Placing jobs](../jobs/placing.md#what-pods-and-objects-say) " +
		"lists those that the scheduler reads.")
}

func printAnnotation(name, takes, explained string) {
	printMarkdown(fmt.Sprintf(`| "%s" | %s | %s |`, name, takes, explained))
}

// printMarkdown prints a line with its double quotes turned into backticks, which a Go raw string cannot hold.
func printMarkdown(text string) { fmt.Println(strings.ReplaceAll(text, `"`, "`")) }

// link returns a link to the page that explains a key. Most pages are in operate/, and are named after the key's block.
func link(key string) string {
	block, rest, _ := strings.Cut(key, ".")
	inner, _, _ := strings.Cut(rest, ".")
	page := "operate/" + block
	switch {
	case block == "mode":
		page = "rollout/configuration"
	case block == "report":
		page = "reference/nodemetric"
	case block == "latencyTarget":
		page = "operate/targets"
	case block == "classes":
		page = "try/classes"
	case block == "topology":
		page = "reference/topology"
	case slices.Contains([]string{"lending", "eviction", "gpu"}, block):
		page = "jobs/" + block
	case block == "cpu" && slices.Contains([]string{"burst", "pinning", "tail"}, inner):
		page = "operate/" + inner
	}
	return fmt.Sprintf("[%s](../%s.md)", path.Base(page), page)
}
