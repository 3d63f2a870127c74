# Targets that install the CLI. The Makefile includes this file.

.PHONY: install

install: ## Put podcreds and kubectl-podcreds in GOBIN
	CGO_ENABLED=0 go install -trimpath -ldflags '$(LDFLAGS)' ./cmd/podcreds
	@set -e; program=$$(go list -f '{{.Target}}' ./cmd/podcreds); \
	for name in kubectl-podcreds kubectl_complete-podcreds; do \
		ln -sf "$$(basename "$$program")" "$$(dirname "$$program")/$$name$$(go env GOEXE)"; \
	done; echo "installed $$program"
