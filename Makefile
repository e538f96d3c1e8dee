PYTHON ?= python3
PYTEST_FLAGS ?= -n auto --dist worksteal

QUICK_TESTS = tests/base tests/kernel tests/mad tests/fabric tests/cli tests/report/test_documents.py \
	tests/scenario/test_pytest_plugin.py tests/scenario/test_scenarios.py tests/study/test_placement.py tests/study/test_workers.py

.PHONY: demo test test-lowest lint benchmark clean

demo: .venv-demo/.ready
	.venv-demo/bin/emu run fattree:radix=12,levels=3,cut=4,shuffle=all --out out/demo

test: .venv/.ready
	.venv/bin/pytest $(PYTEST_FLAGS)

# With the lowest version that pyproject.toml allows of each package that emu or its tests import.
test-lowest: .venv-lowest/.ready
	.venv-lowest/bin/pytest $(PYTEST_FLAGS) $(QUICK_TESTS)

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict
	.venv/bin/lint-imports

benchmark: .venv-demo/.ready
	.venv-demo/bin/python benchmarks/against_opensm.py

clean:
	rm -rf .venv .venv-demo .venv-lowest out

.venv-demo/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@

.venv-lowest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	sed -n '/^dependencies/,/^\[project.scripts/p' $< | grep -o '"[^"]*>=[^"]*"' | tr -d '"' \
		| grep -Ev '^(import-linter|mypy|ruff)' | sed 's/>=/==/' > .venv-lowest/requirements.txt
	.venv-lowest/bin/pip install --quiet --disable-pip-version-check -r .venv-lowest/requirements.txt -e .
	touch $@
