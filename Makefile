.PHONY: install release test-vm test-arm64 build demo test test-unit test-long test-race test-matrix test-tailscale test-release test-datastores test-ecosystem test-page screenshot test-recovery test-compat soak conformance lint bench clean

build:
	@scripts/deps build
	@scripts/build

install: build
	@INSTALL_SKERRY_SOURCE=dist/skerry sh install.sh $(ARGS)

release:
	@SKERRY_SIGNING_KEY='$(KEY)' scripts/release '$(BASE_URL)' $(ARCHS)

demo:
	@scripts/demo $(if $(filter-out 0,$(KEEP)),-keep) $(if $(filter-out 0,$(SITES)),-sites)

test:
	@scripts/test

test-unit:
	@scripts/test unit

test-long:
	@scripts/test long

test-race:
	@scripts/test race
	@scripts/test race_e2e

test-matrix:
	@scripts/test matrix

test-vm:
	@scripts/test vm

test-arm64:
	@scripts/test arm64

test-tailscale:
	@scripts/test tailscale

test-release:
	@scripts/test release

test-datastores:
	@scripts/test datastores

test-ecosystem:
	@scripts/test ecosystem

test-page:
	@scripts/test page

screenshot:
	@scripts/test page -run RealCluster -screenshot '$(CURDIR)/docs/page.png'

test-recovery:
	@scripts/test recovery

test-compat:
	@scripts/test compat

soak:
	@scripts/test soak

conformance:
	@scripts/test conformance

lint:
	@scripts/lint

bench:
	@scripts/test bench $(ARGS)

clean:
	rm -rf dist .build cmd/skerry/imports/imports.txt pkg/payload/embedded/*.zst pkg/payload/embedded/index pkg/upstream/helm/embedded/*.zst
