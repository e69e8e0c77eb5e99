VERSION ?= $(shell sed -n 's/^appVersion: *"\(.*\)"/\1/p' deploy/helm/nri-gpu/Chart.yaml)
BIN ?= bin
IMAGE ?= localhost/nri-gpu:$(VERSION)
# Arguments for `go test`, such as TESTFLAGS='-run Demo -v'.
TESTFLAGS ?=

# go-nvml wraps many deprecated calls, and the compiler would name each one.
export CGO_CFLAGS := -O2 -Wno-deprecated-declarations
# NVML's symbols are found when they are first called.
LAZY := -extldflags=-Wl,-z,lazy

.PHONY: build demo test test-cluster test-modules test-gpu soak bench lint image dist manifest clean

build:
	@echo "Building nri-gpu..."
	@CGO_ENABLED=1 go build -tags nri_no_wasm -ldflags '-s -w -X main.version=$(VERSION) $(LAZY)' -o $(BIN)/ ./cmd/nri-gpu
	@CGO_ENABLED=0 go build -ldflags '-s -w' -o $(BIN)/ ./cmd/nri-gpu-hook

include test/tools/tools.mk

ifneq ($(shell id -u),0)
SUDO := sudo --preserve-env=CI,SOAK_CONTAINERS,SOAK_SEED
endif
NEEDS_ROOT = @test -z "$(SUDO)" || echo "The test node needs root for its private namespaces, so this runs under sudo."
GO_TEST = go test -race -count=1 -timeout 60m -exec '$(SUDO) env "PATH=$(PATH)"' $(TESTFLAGS)

demo: build $(NODE_TOOLS)
	@go build -o .cache/demo ./test/demo
	$(NEEDS_ROOT)
	@$(SUDO) .cache/demo

test: build $(TEST_TOOLS)
	$(NEEDS_ROOT)
	@echo "Running the unit and end-to-end tests; this takes a few minutes..."
	@$(GO_TEST) ./...

clean:
	$(SUDO) rm -rf bin dist .cache
