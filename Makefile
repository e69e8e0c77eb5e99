# A release points this at a copy that names the published image.
DEPLOY := deploy
CHART := $(DEPLOY)/helm/nri-gpu
VERSION ?= $(shell sed -n 's/^appVersion: *"\(.*\)"/\1/p' $(CHART)/Chart.yaml)
BIN ?= bin
HOST_ARCH := $(shell go env GOHOSTARCH)
ARCH ?= $(HOST_ARCH)
IMAGE ?= localhost/nri-gpu:$(VERSION)
ENGINE ?= $(if $(shell command -v buildah),buildah,docker)
# More arguments for the image's build, such as --build-arg BASE_IMAGE=...
IMAGE_FLAGS ?=
# More arguments for `go test`, such as -run Doctor -v.
TESTFLAGS ?=

# go-nvml wraps many deprecated calls, and the compiler would name each one.
export CGO_CFLAGS := -O2 -Wno-deprecated-declarations
# NVML's symbols are found when they are first called.
LAZY := -extldflags=-Wl,-z,lazy
# The daemon needs no WebAssembly. gRPC's tracing would keep the linker from dropping unused methods.
NODE_TAGS := nri_no_wasm,grpcnotrace
CPU := $(subst amd64,x86_64,$(subst arm64,aarch64,$(ARCH)))
CROSS := $(if $(filter $(ARCH),$(HOST_ARCH)),,GOARCH=$(ARCH) CC=$(CPU)-linux-gnu-gcc)

.PHONY: build build-host build-node build-plugin demo unit test test-cluster test-modules test-gpu soak bench lint manifest clean

build: build-node build-plugin

# nri-gpu-kube works only in a pod, so the tarballs for hosts lack it.
build-node: build-host
	@GOARCH=$(ARCH) CGO_ENABLED=0 go build -tags $(NODE_TAGS) -ldflags '-s -w -X main.version=$(VERSION)' -o $(BIN)/ ./cmd/nri-gpu-kube

build-host:
	@echo "Building nri-gpu for $(ARCH); the first time takes a minute or two..."
	@$(CROSS) CGO_ENABLED=1 go build -tags $(NODE_TAGS) -ldflags '-s -w -X main.version=$(VERSION) $(LAZY)' -o $(BIN)/ ./cmd/nri-gpu
	@$(CROSS) CGO_ENABLED=0 go build -ldflags '-s -w' -o $(BIN)/ ./cmd/nri-gpu-hook

build-plugin:
	@echo "Building the kubectl plugin; the first time takes a minute or two..."
	@CGO_ENABLED=0 go build -ldflags '-s -w -X main.version=$(VERSION)' -o $(BIN)/ ./cmd/kubectl-nri_gpu

include test/tools/tools.mk
include release/release.mk

ifneq ($(shell id -u),0)
SUDO := sudo --preserve-env=CI env "PATH=$(PATH)"
endif
NEEDS_ROOT = @test -z '$(SUDO)' || echo "The test node needs root for its private namespaces, so this runs under sudo."
GO_TEST = go test -count=1 -timeout 60m $(if $(SUDO),-exec '$(SUDO)')
# Shows each test as it ends, and all that a failed or skipped one printed.
PROGRESS = -json | go run ./test/tools/progress

demo: build-node $(NODE_TOOLS)
	@go build -o .cache/demo ./test/demo
	$(NEEDS_ROOT)
	@$(SUDO) .cache/demo

unit: build
	@echo "Running the tests that need no root..."
	@go test -count=1 ./cdi ./cmd/... ./discovery ./internal/... ./plugin ./test/layers $(TESTFLAGS) $(PROGRESS)

test: build $(TEST_TOOLS)
	$(NEEDS_ROOT)
	@echo "Running the unit and end-to-end tests; this takes a few minutes..."
	@$(GO_TEST) -race -parallel 6 ./... $(TESTFLAGS) $(PROGRESS)

test-cluster: dist $(CLUSTER_TOOLS)
	$(NEEDS_ROOT)
	@echo "Running the tests of the chart, the image and the tarballs on Kubernetes; this takes a few minutes..."
	@$(GO_TEST) -race -parallel 5 -tags cluster ./test/cluster $(TESTFLAGS) $(PROGRESS)

test-modules: demo $(T)/debian $(T)/kernel
	@echo "Booting Debian's kernel under QEMU; this takes a few minutes..."
	@$(GO_TEST) -tags modules ./test/modules $(TESTFLAGS) $(PROGRESS)

test-gpu: dist $(CLUSTER_TOOLS)
	$(NEEDS_ROOT)
	@$(GO_TEST) -p 1 -v -tags cluster -run OnARealGPU ./test/gpu ./test/e2e ./test/cluster $(TESTFLAGS)

soak: dist $(CLUSTER_TOOLS)
	$(NEEDS_ROOT)
	@$(GO_TEST) -v ./test/soak -containers 2000 $(TESTFLAGS)
	@$(GO_TEST) -v -tags cluster ./test/cluster -run Soak -rounds 28 -claim-rounds 28

bench: dist $(CLUSTER_TOOLS)
	@go test -run '^$$' -bench . -count 5 ./plugin
	@go test -run '^$$' -bench . -benchtime 1x -count 3 ./internal/fleet
	@go build -o .cache/bench ./test/bench
	$(NEEDS_ROOT)
	@$(SUDO) .cache/bench $(BENCHFLAGS)
	@test -n '$(BENCHFLAGS)' || $(GO_TEST) -v -tags cluster ./test/cluster -run '^$$' -bench 'Providers|Standalone|Claims' -benchtime 1x

# A shared cache would report another checkout's paths, which no exclusion matches.
# With -race, both programs use what `make test` has compiled.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint
lint: $(T)/lint $(T)/actionlint
	PATH="$(T)/actionlint/bin:$$PATH" && actionlint && shellcheck .ci/run release/release.sh test/tools/debian.sh
	go vet -race -tags cluster,modules ./...
	GOFLAGS=-race $(T)/lint/bin/golangci-lint run ./...
	cd test/tools/talos && export CGO_ENABLED=0 && go vet ./... && $(T)/lint/bin/golangci-lint run ./...

manifest: $(T)/conda
	@{ echo '# Made from values.yaml by `make manifest`. Templates cannot read that file, and need it for values that are left blank.'; \
		grep -v '^ *#\|^$$' $(CHART)/values.yaml; } >$(CHART)/files/defaults.yaml
	@{ echo '# Made from the chart by `make manifest`.'; cat $(DEPLOY)/namespace.yaml; \
		$(HELM) template nri-gpu $(CHART) --namespace nri-gpu --skip-tests | grep -v 'managed-by: Helm'; } >$(DEPLOY)/nri-gpu.yaml

clean:
	$(SUDO) rm -rf bin dist .cache
