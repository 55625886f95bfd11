.PHONY: build demo test test-unit test-matrix lint bench clean

build:
	@scripts/deps build
	@scripts/build

demo:
	@scripts/demo $(if $(filter-out 0,$(KEEP)),-keep)

test:
	@scripts/test

test-unit:
	@scripts/test unit

test-matrix:
	@scripts/test matrix

lint:
	@scripts/lint

bench:
	@scripts/test bench

clean:
	rm -rf dist .build pkg/agent/payload/embedded/*.zst
