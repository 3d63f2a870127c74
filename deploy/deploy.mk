# Targets that package podcreds and try it on real nodes. The Makefile includes this file.

IMAGE ?= localhost/podcreds
# The chart asks for its appVersion unless image.tag is set.
TAG ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
NAMESPACE ?= kube-system
DIST ?= dist

.PHONY: image push manifests dist e2e

image: ## Build the image for this machine (IMAGE, TAG)
	VERSION='$(TAG)' scripts/image.sh build '$(IMAGE)'

push: ## Build the image for amd64 and arm64, and push it (IMAGE, TAG)
	VERSION='$(TAG)' scripts/image.sh push '$(IMAGE)'

manifests: ## Write plain YAML to dist/podcreds.yaml (CLUSTER_NAME, REGION, IMAGE, TAG, NAMESPACE, HELM_FLAGS)
	$(if $(REGION),,$(error name the region: make manifests REGION=eu-west-1 CLUSTER_NAME=prod IMAGE=<registry>/podcreds))
	@command -v helm >/dev/null || scripts/tools.sh kube
	@mkdir -p dist
	PATH="$$PATH:.tools/kube/bin" helm template podcreds deploy/chart --include-crds --namespace '$(NAMESPACE)' \
		--set-string 'clusterName=$(CLUSTER_NAME),region=$(REGION),image.repository=$(IMAGE),image.tag=$(TAG)' \
		$(HELM_FLAGS) >dist/podcreds.yaml.new
	@mv dist/podcreds.yaml.new dist/podcreds.yaml

dist: ## Build a release into DIST: CLI, chart, YAML, image and SBOMs (VERSION, PLATFORMS, ARCHES, DOWNLOAD_URL)
	VERSION='$(VERSION)' scripts/release.sh build '$(DIST)'

e2e: ## Run the chart on real kubelets, as root (E2E_FLAGS go to go test)
	test/nodes/packages.sh
	AWS_EC2_METADATA_DISABLED=true go test -tags e2e -count=1 -v -p 1 -parallel 4 -timeout 30m $(E2E_FLAGS) ./test/nodes ./test/e2e ./test/playground
