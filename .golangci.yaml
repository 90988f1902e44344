version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - gochecknoglobals
    - gochecknoinits
    - gocritic
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    # Each folder lists what it may import of ours, and all else of ours is denied. "$" ends an exact name.
    depguard:
      rules:
        api:
          list-mode: lax
          files:
            - "${config-path}/api/**"
          deny: &ours
            - {pkg: github.com/headroom-dev/headroom, desc: this folder's list in .golangci.yaml does not allow it}
        hardware:
          list-mode: lax
          files:
            - "${config-path}/topology/**"
            - "${config-path}/resctrl/**"
            - "${config-path}/gpu/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/enforce/backend
            - github.com/headroom-dev/headroom/gpu/driver
            - github.com/headroom-dev/headroom/internal/cpulist
            - github.com/headroom-dev/headroom/internal/plan
            - github.com/headroom-dev/headroom/internal/sysfile
            - github.com/headroom-dev/headroom/internal/workload
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        internal:
          list-mode: lax
          files:
            - "${config-path}/internal/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/enforce/backend
            - github.com/headroom-dev/headroom/internal
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        plan:
          list-mode: lax
          files:
            - "${config-path}/internal/plan/**"
            - "${config-path}/internal/workload/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/internal/workload
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        enforce:
          list-mode: lax
          files:
            - "${config-path}/enforce/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/enforce/backend
            - github.com/headroom-dev/headroom/internal/plan
            - github.com/headroom-dev/headroom/internal/sysfile
            - github.com/headroom-dev/headroom/internal/workload
          deny: *ours
        metrics:
          list-mode: lax
          files:
            - "${config-path}/metrics/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/internal
            - github.com/headroom-dev/headroom/metrics$
            - github.com/headroom-dev/headroom/metrics/harm
            - github.com/headroom-dev/headroom/resctrl
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        qos:
          list-mode: lax
          files:
            - "${config-path}/qos/*.go"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/internal/cgroup
            - github.com/headroom-dev/headroom/internal/plan
            - github.com/headroom-dev/headroom/internal/workload
            - github.com/headroom-dev/headroom/metrics$
            - github.com/headroom-dev/headroom/metrics/harm
            - github.com/headroom-dev/headroom/qos/
          deny: *ours
        # What a policy needs from another is an argument of its constructor.
        policies:
          list-mode: lax
          files:
            - "${config-path}/qos/*/*.go"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/internal/cgroup
            - github.com/headroom-dev/headroom/internal/cpualloc
            - github.com/headroom-dev/headroom/internal/cpulist
            - github.com/headroom-dev/headroom/internal/plan
            - github.com/headroom-dev/headroom/internal/workload
            - github.com/headroom-dev/headroom/metrics$
            - github.com/headroom-dev/headroom/metrics/harm
            - github.com/headroom-dev/headroom/qos/share
            - github.com/headroom-dev/headroom/qos/policy
            - github.com/headroom-dev/headroom/qos/steer
            - github.com/headroom-dev/headroom/resctrl
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        agent:
          list-mode: lax
          files:
            - "${config-path}/agent/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/agent/
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/enforce
            - github.com/headroom-dev/headroom/gpu
            - github.com/headroom-dev/headroom/internal
            - github.com/headroom-dev/headroom/metrics
            - github.com/headroom-dev/headroom/qos
            - github.com/headroom-dev/headroom/resctrl
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        cli:
          list-mode: lax
          files:
            - "${config-path}/cli/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/central/reports
            - github.com/headroom-dev/headroom/cli/
            - github.com/headroom-dev/headroom/gpu
            - github.com/headroom-dev/headroom/internal
            - github.com/headroom-dev/headroom/metrics
            - github.com/headroom-dev/headroom/qos$
            - github.com/headroom-dev/headroom/qos/policy
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        central:
          list-mode: lax
          files:
            - "${config-path}/central/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/central
            - github.com/headroom-dev/headroom/gpu$
            - github.com/headroom-dev/headroom/internal
            - github.com/headroom-dev/headroom/topology
          deny: *ours
        cmd:
          list-mode: lax
          files:
            - "${config-path}/cmd/**"
            - "${config-path}/hack/**"
            - "!$test"
          allow:
            - github.com/headroom-dev/headroom/agent$
            - github.com/headroom-dev/headroom/api
            - github.com/headroom-dev/headroom/central/controller
            - github.com/headroom-dev/headroom/cli$
            - github.com/headroom-dev/headroom/gpu/driver
            - github.com/headroom-dev/headroom/internal
            - github.com/headroom-dev/headroom/metrics$
          deny: *ours
        no-api-server:
          files:
            - "${config-path}/{enforce,gpu,internal,metrics,qos,resctrl,topology}/**"
          deny:
            - {pkg: k8s.io/client-go, desc: this package does not talk to the API server}
        no-io:
          files:
            - "${config-path}/{qos,metrics/harm,internal/cpualloc,internal/plan,internal/workload}/**"
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: io, desc: this package does no I/O}
            - {pkg: net$, desc: this package does no I/O}
            - {pkg: net/http, desc: this package does no I/O}
            - {pkg: log, desc: this package does no I/O}
            - {pkg: github.com/headroom-dev/headroom/internal/sysfile, desc: this package does no I/O}
    gocritic:
      enabled-checks: [ruleguard]
      settings:
        ruleguard:
          rules: ${config-path}/hack/lint/rules.go
          failOn: all
    lll:
      line-length: 120
      tab-width: 4
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/headroom-dev/headroom]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
