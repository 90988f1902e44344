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
    # Imports point down: cmd, then agent and cli, qos, metrics and enforce, the backends, plan, workload, api.
    depguard:
      rules:
        api:
          files:
            - "${config-path}/api/**"
          deny:
            - {pkg: github.com/headroom-dev/headroom, desc: api imports nothing of ours}
        below-plan:
          files:
            - "${config-path}/workload/**"
            - "${config-path}/topology/**"
            - "${config-path}/internal/**"
          deny:
            - {pkg: github.com/headroom-dev/headroom/plan, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/decisions, desc: imports point down}
        below-the-backends:
          files:
            - "${config-path}/workload/**"
            - "${config-path}/topology/**"
            - "${config-path}/internal/**"
            - "${config-path}/plan/**"
            - "${config-path}/decisions/**"
            - "${config-path}/enforce/**"
            - "!$test"
          deny:
            - {pkg: github.com/headroom-dev/headroom/cgroup, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/resctrl, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/threads, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/traffic, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/gpu, desc: imports point down}
        below-metrics:
          files:
            - "${config-path}/workload/**"
            - "${config-path}/topology/**"
            - "${config-path}/internal/**"
            - "${config-path}/plan/**"
            - "${config-path}/decisions/**"
            - "${config-path}/cgroup/**"
            - "${config-path}/resctrl/**"
            - "${config-path}/threads/**"
            - "${config-path}/traffic/**"
            - "${config-path}/gpu/**"
            - "!$test"
          deny:
            - {pkg: github.com/headroom-dev/headroom/metrics, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/enforce$, desc: imports point down}
        below-qos:
          files:
            - "${config-path}/workload/**"
            - "${config-path}/topology/**"
            - "${config-path}/internal/**"
            - "${config-path}/plan/**"
            - "${config-path}/decisions/**"
            - "${config-path}/cgroup/**"
            - "${config-path}/resctrl/**"
            - "${config-path}/threads/**"
            - "${config-path}/traffic/**"
            - "${config-path}/gpu/**"
            - "${config-path}/metrics/**"
            - "${config-path}/enforce/**"
          deny:
            - {pkg: github.com/headroom-dev/headroom/qos, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/agent, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/cli, desc: imports point down}
            - {pkg: k8s.io/client-go, desc: only the agent and the command talk to the API server}
        qos:
          files:
            - "${config-path}/qos/**"
          deny:
            - {pkg: github.com/headroom-dev/headroom/agent, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/cli, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/enforce, desc: imports point down}
        no-io:
          files:
            - "${config-path}/qos/**"
            - "${config-path}/plan/**"
            - "${config-path}/workload/**"
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: io, desc: this package does no I/O}
            - {pkg: net$, desc: this package does no I/O}
            - {pkg: net/http, desc: this package does no I/O}
            - {pkg: log, desc: this package does no I/O}
            - {pkg: k8s.io/client-go, desc: this package does no I/O}
            - {pkg: github.com/headroom-dev/headroom/internal/sysfile, desc: this package does no I/O}
        policies:
          files:
            - "${config-path}/qos/*/*.go"
          list-mode: lax
          allow:
            - github.com/headroom-dev/headroom/qos/policy
            - github.com/headroom-dev/headroom/internal/cpualloc
            - github.com/headroom-dev/headroom/qos/iobudget
          deny:
            - {pkg: github.com/headroom-dev/headroom/qos, desc: what a policy needs from another is a named input}
        edges:
          files:
            - "${config-path}/agent/*/*.go"
            - "${config-path}/cli/*/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/headroom-dev/headroom/agent$, desc: imports point down}
            - {pkg: github.com/headroom-dev/headroom/cli$, desc: imports point down}
        controller:
          files:
            - "${config-path}/controller/**"
          deny:
            - {pkg: github.com/headroom-dev/headroom/agent, desc: the controller knows nothing of nodes}
            - {pkg: github.com/headroom-dev/headroom/cli, desc: imports point down}
        product:
          files:
            - "$all"
            - "!$test"
            - "!${config-path}/test/**"
          deny:
            - {pkg: github.com/headroom-dev/headroom/test, desc: the product does not depend on its tests}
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
