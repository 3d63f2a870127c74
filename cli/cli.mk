# Targets that install and package the CLI. The Makefile includes this file.

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
DIST ?= dist

.PHONY: install dist

install: ## Put podcreds and kubectl-podcreds in GOBIN
	CGO_ENABLED=0 go install -trimpath -ldflags '$(LDFLAGS)' ./cmd/podcreds
	@set -e; program=$$(go list -f '{{.Target}}' ./cmd/podcreds); \
	for name in kubectl-podcreds kubectl_complete-podcreds; do \
		ln -sf "$$(basename "$$program")" "$$(dirname "$$program")/$$name$$(go env GOEXE)"; \
	done; echo "installed $$program"

dist: ## Build the CLI's archives and their checksums into DIST (PLATFORMS, VERSION)
	CGO_ENABLED=0 go run -trimpath ./cli/pack -dir '$(DIST)' -version '$(VERSION)' -ldflags '$(LDFLAGS)' $(PLATFORMS)
