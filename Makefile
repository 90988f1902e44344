# One setting for every build, so that they share Go's cache. Only the race
# detector and the GPU helper need cgo.
export CGO_ENABLED := 0
# With -trimpath, clones share the cache too. Nothing here is run under a debugger, and builds are quicker
# without its tables. make verify vets everything, so go test need not.
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false -vet=off)
# NVML's bindings call every function that its header has deprecated.
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations

# KUBERNETES picks the lab's version, and KERNEL the guest's.
# LONG=1 adds the slow tests, and SEED changes the faults' order and moments.
export KUBERNETES KERNEL
export HEADROOM_TEST_LONG := $(LONG)
export HEADROOM_TEST_SEED := $(SEED)

# The guest and the tests of borrowing have the newest Kubernetes, and all else the oldest, or KUBERNETES.
NEWEST_KUBERNETES := 1.37.2

ROOT := $(filter 0,$(shell id -u))
LAB := $(if $(ROOT),,sudo env "PATH=$$PATH" "HEADROOM_TEST_DATA=$$HEADROOM_TEST_DATA" "HEADROOM_CHART=$$HEADROOM_CHART" "KUBERNETES=$(KUBERNETES)" "KERNEL=$(KERNEL)") $(CURDIR)/bin/lab
tool = "$$(hack/tool $(1))/$(1)"
# The race detector needs cgo.
RACE := $(if $(shell command -v gcc),-race)
GO_RACE := CGO_ENABLED=$(if $(RACE),1,0) go
TIMEOUT := $(if $(LONG),5h,40m)

.PHONY: help build dist demo test unit integration simulate fuzz e2e e2e-host e2e-newest e2e-guest e2e-cleanup e2e-dist bench lab verify generate lab-programs bench-program e2e-program

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 13

build: ## Build every program into bin/
	go build -o bin/ ./cmd/...
	go build -C central/scheduler -o $(CURDIR)/bin/ ./cmd/...
	@command -v gcc >/dev/null || echo "SKIPPED: headroom-nvml, which needs gcc"
	! command -v gcc >/dev/null || CGO_ENABLED=1 go build -o bin/ ./cmd/headroom-nvml

dist: ## Build the archives, the chart's package and the images into dist/
	hack/dist

# The lab's tools mostly wait for the network, so they are installed beside the builds.
demo: ## Show Redis alone, beside a compile job, and with Headroom
	hack/tool kubernetes helm cni etcd servers runc containerd >/dev/null & tools=$$!; \
	$(MAKE) -s lab-programs bench-program; built=$$?; wait $$tools && exit $$built
	$(LAB) run -servers bin/bench demo

# One lab runs at a time, and spends most of it waiting. What runs beside a lab has a lower priority, so that the lab's
# measurements hold. The guest needs every CPU, and e2e-dist has no timeouts, so it can take the lowest.
test: ## Run every test, and print each tier's time; without root, those that need no lab
	@rm -rf bin/tiers; failed=; \
	$(MAKE) -s $(if $(ROOT),lab-programs) e2e-program || exit; \
	chrt --idle 0 $(MAKE) -s e2e-dist & dist=$$!; \
	$(MAKE) -s -k -o e2e-program unit integration & beside=$$!; \
	$(MAKE) -s -k -o e2e-program e2e-cleanup e2e-host e2e-newest || failed="$$failed e2e-cleanup e2e-host e2e-newest"; \
	wait $$beside || failed="$$failed unit integration"; \
	$(MAKE) -s e2e-guest || failed="$$failed e2e-guest"; \
	wait $$dist || failed="$$failed e2e-dist"; \
	hack/tier --report; \
	[ -z "$$failed" ] || { echo "FAILED among:$$failed"; exit 1; }

unit: ## Run the tests that need only Go
	@[ -n "$(RACE)" ] || echo "SKIPPED: the race detector, which needs gcc"
	@hack/tier unit nice env $(GO_RACE) test -v $(RACE) $$(go list ./... | grep -v -e /test/ -e headroom-nvml) ./test/bench ./test/inprocess ./test/steersim ./test/memorysim
	@hack/tier unit-scheduler nice env $(GO_RACE) test -C central/scheduler -v $(RACE) $$(go list -C central/scheduler ./... | grep -v /cmd/)

# in-tier runs the subtests of test/e2e that are named after one tier.
in-tier = env -C test/e2e $(CURDIR)/bin/e2e.test -test.v -test.parallel 4 -test.timeout $(TIMEOUT) -test.run "$(RUN)" \
	-test.skip "/^($(subst $() ,|,$(filter-out $(1),simulated host newest guest)))$$"
# in-lab takes the tier, and the lab's flags.
in-lab = hack/tier $(1) $(LAB) run $(2) $(if $(LOGS),-logs $(abspath $(LOGS))-$(1)) $(call in-tier,$(1))

integration: e2e-program ## Run the chart and the central programs against an API server, with simulated nodes
	nice go build -ldflags='-s -w' -o bin/integration/ ./cmd/headroom
	nice env $(GO_RACE) build $(RACE) -ldflags='-s -w' -o bin/integration/ ./cmd/headroom-controller
	nice env $(GO_RACE) build -C central/scheduler $(RACE) -ldflags='-s -w' -o $(CURDIR)/bin/integration/ ./cmd/...
	@newest=$$(KUBERNETES=$(NEWEST_KUBERNETES) hack/tool kubernetes) && tools=$$(hack/tool kubernetes etcd helm) && \
	PATH=$(CURDIR)/bin/integration:$$(echo "$$tools" | tr '\n' :)$$PATH \
	HEADROOM_TEST_NEWEST=$$newest HEADROOM_TEST_PROGRAMS=$(CURDIR)/bin/integration \
	hack/tier integration nice $(call in-tier,simulated)

simulate: ## Run the agent on random nodes in one process, for 1000 node-hours or for HOURS
	HEADROOM_TEST_NODE_HOURS=$(or $(HOURS),1000) go test -count=1 -timeout 3h -run RandomNodes ./test/inprocess

fuzz: ## Run each fuzzer for a minute, or for FUZZTIME
	for file in $$(git ls-files '*_test.go'); do for name in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
		go test -C $$(dirname $$file) -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),1m) || exit; done; done

ifeq ($(ROOT),0)
e2e: e2e-host e2e-newest e2e-guest e2e-cleanup e2e-dist ## Run the tests that need root; RUN=REGEXP picks some

e2e-host: lab-programs e2e-program ## Run those of the host node, on the oldest Kubernetes
	@$(if $(LONG),HEADROOM_TEST_KUBE_PROXY=$$(hack/tool kube-proxy)/kube-proxy) $(call in-lab,host)

e2e-newest: lab-programs e2e-program ## Run those of borrowing and of the upgrade, on the host node with the newest Kubernetes
	@HEADROOM_TEST_RELEASED=$$(hack/tool released) $(if $(LONG),HEADROOM_TEST_SPARK=$$(hack/tool spark)) \
	KUBERNETES=$(NEWEST_KUBERNETES) $(call in-lab,newest)

e2e-guest: lab-programs e2e-program ## Run those of the guest, which has cgroup v2
	@tools=$$(hack/tool prometheus) && PATH=$$tools:$$PATH KUBERNETES=$(or $(KUBERNETES),$(NEWEST_KUBERNETES)) \
	$(call in-lab,guest,-guest -scheduler)

e2e-cleanup: lab-programs ## Test that the lab cleans up after itself
	@HEADROOM_TEST_LAB=$(CURDIR)/bin/lab hack/tier cleanup go test -count=1 -v -timeout $(TIMEOUT) -run '$(RUN)' ./test/lab

e2e-dist: ## Test the archives and the images
	@HEADROOM_TEST_DIST=1 hack/tier dist go test -count=1 -v -timeout 5h -run '$(RUN)' ./test/dist
else
e2e e2e-host e2e-newest e2e-guest e2e-cleanup e2e-dist:
	@echo "SKIPPED: $@, which needs root"
	@[ -z "$(REQUIRE_LAB)" ] || { echo "REQUIRE_LAB is set, so that is a failure"; exit 1; }
endif

bench: lab-programs bench-program ## Measure, and write docs/reference/figures.md; ARGS=-h lists options
	go build -o bin/ ./test/kernels
	bash -c '. hack/packages.sh && need cpio:cpio tcpdump:tcpdump'
	java=$$(hack/tool java) && qemu=$$(hack/tool qemu) && \
	kernels=$$(for kernel in 6.1 6.12 newest; do KERNEL=$$kernel hack/tool kernel || exit; done) || exit; \
	$(LAB) run -scheduler -servers $(if $(findstring disk,$(ARGS)),-guest) \
		env HEADROOM_JAVA=$$java HEADROOM_QEMU=$$qemu "HEADROOM_KERNELS=$$kernels" bin/bench $(ARGS); status=$$?; \
	$(if $(findstring -only,$(ARGS))$(filter -h,$(ARGS)),,$(LAB) run -guest -servers bin/bench -only disk $(ARGS) &&) exit $$status

lab: lab-programs ## Open a shell in a lab; ARGS=-guest adds the second node, and -scheduler that image
	$(LAB) run $(ARGS) bash

verify: ## Lint, vet, and check the generated files and the compatibility of api
	bash -c '. hack/packages.sh && need gcc:gcc'
	go vet ./...
	CGO_ENABLED=1 go vet ./cmd/headroom-nvml
	go vet -C central/scheduler ./...
	hack/golangci-lint
	go mod tidy -diff
	go mod tidy -C central/scheduler -diff
	hack/generate --check
	hack/apidiff
	$(call tool,helm) lint --strict charts/headroom --set scheduler.enabled=true,descheduler.enabled=true \
		--set borrow.policy=true,openshift=true \
		--set monitoring.podMonitor.enabled=true,monitoring.rules.enabled=true,monitoring.dashboard.enabled=true
	"$$(hack/tool prometheus)/promtool" check rules charts/headroom/monitoring/rules.yaml
	"$$(hack/tool prometheus)/promtool" test rules test/alerts.yaml

generate: ## Write the CRDs, the deep-copy functions, the BPF objects and docs/reference/settings.md
	hack/generate

lab-programs:
	go build -o bin/ ./test/lab

bench-program:
	go build -o bin/ ./test/bench

e2e-program:
	go test -c -ldflags='-s -w' -o bin/e2e.test ./test/e2e
