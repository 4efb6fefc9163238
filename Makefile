PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: lint types

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

# mypy names a package after its folder, so it sees the checkout through a link called kernelflow.
types:
	view=$$(mktemp -d) && ln -s "$(CURDIR)" "$$view/kernelflow" && cd "$$view" && \
	"$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" kernelflow; \
	status=$$?; rm "$$view/kernelflow"; rmdir "$$view"; exit $$status
