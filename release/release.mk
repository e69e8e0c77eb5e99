# What is delivered: the image, the tarballs and the chart.
.PHONY: image dist packages release-check release release-login release-push release-github

DIST := dist

# The Dockerfile names its base outright, for Dependabot. So a BASE_IMAGE among the flags replaces it as a build context.
PINNED_BASE = $(lastword $(shell grep '^FROM ' Dockerfile))
OTHER_BASE = $(patsubst BASE_IMAGE=%,--build-context $(PINNED_BASE)=docker-image://%,$(filter BASE_IMAGE=%,$(IMAGE_FLAGS)))

# Older versions of buildah do not set the two platforms.
image:
	$(ENGINE) build --platform linux/$(ARCH) --build-arg BUILDPLATFORM=linux/$(HOST_ARCH) --build-arg TARGETPLATFORM=linux/$(ARCH) \
		--build-arg VERSION=$(VERSION) $(IMAGE_FLAGS) $(OTHER_BASE) -t $(IMAGE) .

dist: build packages

packages: $(T)/conda
	@rm -rf $(DIST)
	@for arch in amd64 arm64; do \
		name=nri-gpu-$(VERSION)-linux-$$arch && \
		$(MAKE) -s build-host ARCH=$$arch BIN=$(DIST)/$$name && \
		cp -r LICENSE README.md docs $(DEPLOY) $(DIST)/$$name/ && \
		tar -C $(DIST) --owner=0 --group=0 --sort=name -czf $(DIST)/$$name.tar.gz $$name && \
		rm -r $(DIST)/$$name || exit 1; \
	done
	@$(HELM) package $(CHART) --destination $(DIST) --app-version $(VERSION)
	@cd $(DIST) && sha256sum *.tar.gz *.tgz >SHA256SUMS

# These need TAG and REPOSITORY. docs/releasing.md describes them.
release-check:
	@release/release.sh check

release: release-check $(T)/conda $(T)/release
	@PATH="$(T)/release/bin:$(T)/conda/bin:$(PATH)" release/release.sh build

release-login release-push release-github: release-%: release-check $(T)/conda $(T)/release
	@PATH="$(T)/release/bin:$(T)/conda/bin:$(PATH)" release/release.sh $*
