VENV ?= .venv
RANKS ?= 2
FUZZ_SECONDS ?= 600
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test test-all test-bounds fuzz lint soak test-slurm test-hosts venv

# The main job on generated data, under the mpirun of the mpich wheel.
demo: $(VENV)/.mpi
	mpirun -n $(RANKS) python -m hpcfs

# The tests start hundreds of processes, which need the bytecode. The bounds checks fill the time in which tests wait.
test: $(VENV)/.dev
	python -m compileall -q hpcfs
	$(MAKE) --no-print-directory --jobs 2 test-all test-bounds

test-all: $(VENV)/.dev
	python -m pytest -n 2

# Lightly optimised kernels compile sooner.
test-bounds: $(VENV)/.dev
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 nice python -m pytest -q tests/test_kernels.py tests/test_passes.py -k "test_kernels or products or ranks_follow or exact"

# The kernel tests on fresh random data with bounds checks, round after round until the time is up.
fuzz: $(VENV)/.dev
	end=$$(($$(date +%s) + $(FUZZ_SECONDS))); \
	while [ $$(date +%s) -lt $$end ]; do \
		NUMBA_BOUNDSCHECK=1 python -m pytest -q --hypothesis-profile fuzz tests/test_kernels.py || exit 1; \
	done

lint: $(VENV)/.dev
	ruff check .
	ruff format --check .
	mypy

# 100 kills at random moments, and 64 ranks.
soak: $(VENV)/.dev
	python -m pytest -m slow

# Starts and stops a private two-node SLURM. Needs root; see docs/cluster.md.
test-slurm: $(VENV)/.dev
	python -m pytest -m slurm

# One job on four hosts in network namespaces, and what their messages cost. Needs root and iproute2.
test-hosts: $(VENV)/.dev
	python -m pytest -m hosts
	python benchmarks/network.py

# Set PYTHON to choose the interpreter.
venv:
	@.ci/create-venv $(VENV)

$(VENV)/.%: pyproject.toml constraints.txt | venv
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
