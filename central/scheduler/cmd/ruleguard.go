//go:build ruleguard

// Package cmd keeps a dependency in this module's go.mod: golangci-lint needs it to load hack/lint/rules.go.
package cmd

import _ "github.com/quasilyte/go-ruleguard/dsl"
