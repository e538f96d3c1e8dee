PYTHON ?= python3
PYTEST_FLAGS ?= -n auto --dist worksteal

.PHONY: demo test lint benchmark clean

demo: .venv-demo/.ready
	.venv-demo/bin/emu run fattree:radix=12,levels=3,cut=4,shuffle=all --out out/demo

test: .venv/.ready
	.venv/bin/pytest $(PYTEST_FLAGS)

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict
	.venv/bin/lint-imports

benchmark: .venv-demo/.ready
	.venv-demo/bin/python benchmarks/against_opensm.py

clean:
	rm -rf .venv .venv-demo out

.venv-demo/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@
