# What is delivered: the image, the tarballs and the chart.
.PHONY: image dist

# Older versions of buildah do not set the two platforms.
image:
	$(ENGINE) build --platform linux/$(ARCH) --build-arg BUILDPLATFORM=linux/$(HOST_ARCH) --build-arg TARGETPLATFORM=linux/$(ARCH) \
		--build-arg VERSION=$(VERSION) $(IMAGE_FLAGS) -t $(IMAGE) .

dist: build $(T)/conda
	@rm -rf dist
	@for arch in amd64 arm64; do \
		name=nri-gpu-$(VERSION)-linux-$$arch && \
		$(MAKE) -s build-node ARCH=$$arch BIN=dist/$$name && \
		cp -r LICENSE README.md docs deploy dist/$$name/ && \
		tar -C dist --owner=0 --group=0 --sort=name -czf dist/$$name.tar.gz $$name && \
		rm -r dist/$$name || exit 1; \
	done
	@$(HELM) package $(CHART) --destination dist --app-version $(VERSION)
	@cd dist && sha256sum *.tar.gz *.tgz >SHA256SUMS
