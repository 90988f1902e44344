// Command reference prints docs/reference/settings.md from the configuration's own schema.
package main

import (
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
)

const intro = `# Settings

"make generate" writes this page from the schema. [Configuration](../rollout/configuration.md) says how to set these,
and each links to the page that explains it.

## Configuration keys

A key whose default is "true" or "false" takes either. "CLASS" stands for each class.

| Key | Default | Takes |
|---|---|---|`

const annotationsIntro = `
Only the top level takes "nodeLabels", a list of [rules for node labels](../jobs/labels.md).

## Annotations

| Annotation | Takes |
|---|---|`

func main() {
	config, err := api.ParseConfig(nil)
	if err != nil {
		log.Fatal(err)
	}
	values := config.Values("")
	printMarkdown(intro)
	printKeys(values)
	printMarkdown(annotationsIntro)
	printAnnotations(values)
}

func printKeys(values []api.ConfigValue) {
	// The kind of a value shows in its range.
	shorten := strings.NewReplacer("true or false", "", "one of ", "", "a percentage from ", "", "a duration from ", "",
		"a whole number from ", "", "a quantity from ", "", "*", `\*`)
	var printed []string
	for _, v := range values {
		key := foldClasses(v, values)
		if slices.Contains(printed, key) {
			continue
		}
		printed = append(printed, key)
		value := "none"
		if v.JSON != "" && v.JSON != `""` {
			value = "`" + strings.Trim(v.JSON, `"`) + "`"
		}
		fmt.Printf("| %s | %s | %s |\n", link(key, pageOf(key)), value, shorten.Replace(v.Takes))
	}
}

// foldClasses puts CLASS into a key that every class has with the same default.
func foldClasses(v api.ConfigValue, values []api.ConfigValue) string {
	class := regexp.MustCompile(`classes\.\w+`)
	fold := func(key string) string { return class.ReplaceAllString(key, "classes.CLASS") }
	differs := func(other api.ConfigValue) bool { return fold(other.Key) == fold(v.Key) && other.JSON != v.JSON }
	if slices.ContainsFunc(values, differs) {
		return v.Key
	}
	return fold(v.Key)
}

func printAnnotations(values []api.ConfigValue) {
	var classes []string
	for _, class := range api.Classes() {
		classes = append(classes, string(class))
	}
	printAnnotation(api.ClassKey, "try/classes", strings.Join(classes, ", "))

	var annotations []string
	keys := map[string][]string{}
	for _, v := range values {
		if v.Annotation != "" && !slices.Contains(annotations, v.Annotation) {
			annotations = append(annotations, v.Annotation)
		}
		keys[v.Annotation] = append(keys[v.Annotation], v.Key)
	}
	for _, name := range annotations {
		var fields []string
		for _, key := range keys[name] {
			fields = append(fields, key[strings.LastIndex(key, ".")+1:])
		}
		printAnnotation(name, pageOf(keys[name][0]), `"on", "off", or "{`+strings.Join(fields, ", ")+`}"`)
	}
	printAnnotation(api.LimitsKey, "operate/limits", `"{cpu, memory, containers, disks}"`)
	printAnnotation(api.LatencyTargetKey, "operate/targets", `"{metric, port, target, percentile, labels, path, unit}"`)
	const borrowing = "jobs/borrowing"
	printAnnotation(api.BorrowKey, borrowing, `Only as a label: "true", "false", or on a Namespace "allowed"`)
	printAnnotation(api.BorrowWaitKey, "jobs/fallback", `A duration, or "never"`)
	printAnnotation(api.OriginalRequestsKey, borrowing, "Set by Headroom")
	printAnnotation(api.NotBorrowingKey, borrowing, "Set by Headroom")
	printMarkdown("\nBraces hold the keys of a YAML or JSON object. " +
		"[The plugins for jobs](../jobs/placing.md) read more annotations.")
}

func printAnnotation(name, page, takes string) {
	printMarkdown(fmt.Sprintf("| %s | %s |", link(name, page), takes))
}

// printMarkdown prints a line with its double quotes turned into backticks, which a Go raw string cannot hold.
func printMarkdown(text string) { fmt.Println(strings.ReplaceAll(text, `"`, "`")) }

func link(name, page string) string { return fmt.Sprintf("[`%s`](../%s.md)", name, page) }

// pageOf returns the page that explains a key. Most pages are in operate/, and are named after the key's block.
func pageOf(key string) string {
	block, rest, _ := strings.Cut(key, ".")
	inner, _, _ := strings.Cut(rest, ".")
	switch {
	case block == "mode":
		return "rollout/configuration"
	case block == "report":
		return "reference/nodemetric"
	case block == "latencyTarget":
		return "operate/targets"
	case block == "classes":
		return "try/classes"
	case block == "topology":
		return "reference/topology"
	case slices.Contains([]string{"lending", "parking", "eviction", "gpu"}, block):
		return "jobs/" + block
	case block == "cpu" && slices.Contains([]string{"burst", "pinning", "realtime", "tail"}, inner):
		return "operate/" + inner
	}
	return "operate/" + block
}
