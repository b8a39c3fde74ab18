# Each target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
# As an installed wheel is, even where PYTHONDONTWRITEBYTECODE is set.
COMPILE = -m compileall -q kortecx kortecx_cli kortecx_server

.PHONY: demo test check bench

demo: .venv/.installed
	.venv/bin/kx demo
	@printf '\nTo have kx on your PATH, first run: . .venv/bin/activate\n'

test: .venv/.dev-installed
	.venv/bin/python $(COMPILE)
	PATH="$(CURDIR)/.venv/bin:$$PATH" pytest -n auto --dist worksteal $(ARGS)

check: .venv/.dev-installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/.installed
	.venv-bench/bin/python $(COMPILE)
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv/bin/pip .venv-bench/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)
	$@ install --quiet --upgrade "pip>=24"

.venv/.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable ".[server]"
	touch $@

.venv/.dev-installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt | .venv-bench/bin/pip
	.venv-bench/bin/pip install --quiet --editable ".[server,postgres]" -r benchmarks/requirements.txt
	touch $@
