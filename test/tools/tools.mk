# The programs that tests run. Each Go program of another project comes from a module
# of its own in this folder, so that the product's go.mod stays small.
T := $(CURDIR)/.cache/tools
NODE_TOOLS := $(T)/containerd $(T)/runc $(T)/cni $(T)/nvml.h
RELEASES := $(T)/released $(T)/released-37df41e
TEST_TOOLS := $(NODE_TOOLS) $(T)/containerd-2.0 $(T)/nvidia $(T)/nvidia-driver $(T)/debian $(T)/loaders $(T)/crun-old $(T)/crun-new $(T)/talos $(RELEASES) $(T)/conda
CLUSTER_TOOLS := $(TEST_TOOLS) $(T)/runc-seccomp $(T)/dra-driver $(T)/release $(T)/registry
HELM := PATH="$(T)/conda/bin:$(PATH)" helm

# $(call go-tool,MODULE,CGO_ENABLED,TAGS,LDFLAGS[,PACKAGE])
define go-tool
	@echo "Building $(notdir $@), once; this can take two minutes..."
	@rm -rf $@ $@.part
	@CGO_ENABLED=$(2) go -C test/tools/$(1) build -tags '$(3)' -ldflags '-s -w $(4)' -o $@.part/ $(or $(5),tool)
	@mv $@.part $@
endef

$(T)/containerd $(T)/containerd-2.0 $(T)/cni: $(T)/%: test/tools/%/go.sum
	$(call go-tool,$*,0,no_btrfs no_zfs no_devmapper)

$(T)/runc: test/tools/runc/go.sum
	$(call go-tool,runc,1,netgo osusergo,-extldflags=-static)

# The kubelet's sandboxes need seccomp, and so libseccomp's static library.
$(T)/runc-seccomp: test/tools/runc/go.sum
	$(call go-tool,runc,1,netgo osusergo seccomp,-extldflags=-static)

$(T)/nvidia: test/tools/nvidia/go.sum test/tools/nvidia/go.mod
	$(call go-tool,nvidia,1,,$(LAZY))

$(T)/nvml.h: go.sum
	@go mod download github.com/NVIDIA/go-nvml
	@install -D -m 644 "$$(go list -m -f '{{.Dir}}' github.com/NVIDIA/go-nvml)/pkg/nvml/nvml.h" $@

$(T)/nvidia-driver:
	@test/tools/debian.sh $@ libcuda1 libcudadebugger1 libnvidia-ml1 nvidia-smi nvidia-cuda-mps firmware-nvidia-gsp \
		libnvidia-ptxjitcompiler1 libnvidia-nvvm4 libnvcuvid1 libnvidia-encode1 libnvidia-opticalflow1 libnvidia-cfg1 \
		libnvidia-allocator1 libegl-nvidia0 libglx-nvidia0 libgles-nvidia1 libgles-nvidia2 libnvidia-eglcore libnvidia-glcore \
		libnvidia-glvkspirv libnvidia-rtcore libnvoptix1 libnvidia-api1 libnvidia-ngx1 libnvidia-fbc1 libnvidia-egl-gbm1 \
		libnvidia-egl-wayland1 nvidia-vulkan-common nvidia-egl-common nvidia-opencl-icd nvidia-vdpau-driver

$(T)/debian:
	@test/tools/debian.sh $@ musl musl-dev patchelf busybox-static etcd-server prometheus

$(T)/registry:
	@test/tools/debian.sh $@ docker-registry

$(T)/loaders:
	@test/tools/debian.sh $@ libvulkan1 libegl1 libglvnd0 libx11-6 libxext6 libxcb1 libxau6 libxdmcp6 libbsd0 libmd0

# One from before 1.26, which makes the root read-only before it runs a hook, and one from after.
$(T)/crun-old:
	@test/tools/debian.sh $@ crun libyajl2

$(T)/crun-new:
	@if command -v micromamba >/dev/null; then micromamba create -q -y -p $@ -c conda-forge crun=1.27; fi

$(T)/talos: test/tools/talos/main.go test/tools/talos/go.sum
	$(call go-tool,talos,0,,,.)

# It is in the product's module, and has the tags of nri-gpu-kube, so that Kubernetes's libraries are compiled once.
$(T)/dra-driver: test/tools/dra-driver/main.go go.sum
	$(call go-tool,dra-driver,0,$(NODE_TAGS),,.)

# Each release, from the history, for the tests of upgrades and rollbacks.
$(T)/released: RELEASED := eac6e50
$(T)/released-37df41e: RELEASED := 37df41e
$(RELEASES):
	@if git cat-file -e $(RELEASED) 2>/dev/null; then \
		rm -rf $@.part && mkdir -p $@.part && git archive $(RELEASED) | tar -x -C $@.part && \
		GOFLAGS=-buildvcs=false $(MAKE) -s -C $@.part build && mv $@.part $@; \
	else \
		echo "This checkout lacks the commit $(RELEASED), so the tests that need it will skip."; \
	fi

$(T)/kernel:
	@test/tools/debian.sh $@ kernel

# $(call conda-tools,NAMES,PACKAGES). Without micromamba, the programs on PATH are used.
define conda-tools
	@if command -v micromamba >/dev/null; then \
		echo "Installing $(1) into $@..."; \
		micromamba create -q -y -p $@ -c conda-forge $(2); \
	fi
endef

$(T)/conda:
	$(call conda-tools,Kubernetes and Helm,kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0)

$(T)/release:
	$(call conda-tools,cosign and syft,cosign=3.0.4 syft=1.44.0)

$(T)/actionlint:
	$(call conda-tools,actionlint and shellcheck,actionlint=1.7.12 shellcheck=0.11.0)

LINT_VERSION := 2.12.2
$(T)/lint:
	@echo "Installing golangci-lint into $@..."
	@if command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $@ -c conda-forge golangci-lint=$(LINT_VERSION); \
	else \
		GOBIN=$@/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); \
	fi
