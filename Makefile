VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS = -s -w -X podcreds.io/podcreds/internal/version.Version=$(VERSION)

# Most test packages start an API server, so only a few run at once. Those that spend longest waiting go first.
TEST_PACKAGES ?= ./test/soak ./test/agent ./test/webhook ./test/clients ./test/cli ./...
TEST_JOBS ?= 3
SOAK_TIME ?= 5m
SOAK_SEED ?= 0
FUZZ_TIME ?= 1m

# What ships is built with a Go whose standard library passes `make vuln`. The go
# command fetches it. RELEASE_GO=local uses the installed one.
RELEASE_GO ?= $(shell cat scripts/release-go)
build install dist vuln: export GOTOOLCHAIN = $(RELEASE_GO)

# SDKs fall back to the instance metadata address, which no test may reach.
demo test test-new-kubernetes soak fuzz bench: export AWS_EC2_METADATA_DISABLED = true

.DEFAULT_GOAL := help
.PHONY: help build demo playground conformance test test-new-kubernetes lint vuln soak fuzz bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-20s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the programs into bin/
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

demo: ## Show the race being won, against a real API server and emulated AWS
	@RELEASE_GO=local CGO_ENABLED=0 go run -trimpath ./test/demo

# Ctrl-C must reach the programs themselves, so that they can clean up, hence no `go run`.
playground: ## Run a cluster with podcreds and emulated AWS to try by hand, until Ctrl-C (PLAYGROUND_FLAGS)
	@CGO_ENABLED=0 go build -trimpath -o bin/ ./test/playground
	@RELEASE_GO=local exec bin/playground $(PLAYGROUND_FLAGS)

# Only the command line can name a cluster. A variable that happens to be exported must not choose real AWS.
conformance: ## Check podcreds against emulated AWS, or with CLUSTER=name against EKS (CONFORMANCE_FLAGS)
	@CGO_ENABLED=0 go build -trimpath -o bin/ ./test/playground ./test/conformance
ifeq ($(origin CLUSTER),command line)
	@exec bin/conformance --cluster '$(CLUSTER)' $(CONFORMANCE_FLAGS)
else
	@RELEASE_GO=local exec bin/playground --kubelets=false -- bin/conformance --cluster test --yes $(CONFORMANCE_FLAGS)
	@echo; echo 'That was the emulator. For EKS: make conformance CLUSTER=<name>'
endif

# Go's test cache cannot see the binaries that tests build, hence -count=1.
test: ## Run the tests with the race detector
	go test -race -count=1 -p $(TEST_JOBS) -parallel 8 -timeout 25m $(TEST_FLAGS) $(TEST_PACKAGES)

# The default is what depends most on the API server: rights, watches, CRDs and admission.
NEW_KUBERNETES_TESTS ?= TheChartsRights|PodIsServedUntil|InALargeCluster|TheCRD|LookupsFind|AreAcceptedWired|BadAssociation|OnAnAPIServer|TestWatcher
test-new-kubernetes: ## Run NEW_KUBERNETES_TESTS on the newest supported API server
	scripts/tools.sh kube-new
	KUBEBUILDER_ASSETS='$(CURDIR)/.tools/kube-new/bin' go test -race -count=1 -p $(TEST_JOBS) -parallel 16 -timeout 25m \
		-run '$(NEW_KUBERNETES_TESTS)' ./internal/association ./test/agent ./test/webhook ./test/deploy

# Cached findings keep the paths of the checkout that made them, and our exclusions
# go by path, so checkouts cannot share a cache.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint-cache
lint: vuln ## Run golangci-lint and govulncheck
	scripts/tools.sh lint
	.tools/lint/bin/golangci-lint run
	cd test/clients/gosdks && $(CURDIR)/.tools/lint/bin/golangci-lint run
	cd test/clients/old/oldgosdks && $(CURDIR)/.tools/lint/bin/golangci-lint run

# A scan by package is stricter than one by symbol, and takes seconds.
vuln: ## Check the programs against a pinned copy of the Go vulnerability database
	scripts/tools.sh vuln
	CGO_ENABLED=0 .tools/vuln/bin/govulncheck -scan package -db 'file://$(CURDIR)/.tools/vuln/db' ./cmd/...

soak: ## Inject random faults under load for SOAK_TIME
	go test -count=1 -v -timeout 0 ./test/soak -run TestSoak -soak.time $(SOAK_TIME) -soak.seed $(SOAK_SEED)

# Unbounded minimizing can take the whole run when a target's coverage varies.
fuzz: ## Run each fuzz target for FUZZ_TIME
	@set -e; grep -rHo --include '*_test.go' --exclude-dir .tools '^func Fuzz[A-Za-z0-9_]*' . | \
	while IFS=': ' read -r file _ target; do \
		echo "$$target"; go test "$${file%/*}" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 20x; \
	done

bench: ## Measure the real binaries; see BENCH_FLAGS=-help
	go run ./test/bench $(BENCH_FLAGS)

-include deploy/deploy.mk cli/cli.mk
