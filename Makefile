# A thin layer over `lockin`. The store, not Make, decides what needs measuring.
RUN ?= pages-smolvlm-256m
MODELS := smolvlm-256m smolvlm-500m smolvlm2-256m smolvlm2-500m
RUNS ?= $(addprefix pages-,$(MODELS)) $(addprefix paraphrase-,$(MODELS)) marks-smolvlm-500m marks-smolvlm2-500m
PAPER := paper-internvl3.5-8b paper-qwen3-vl-8b paper-holo2-8b
AGENT ?= marks-smolvlm-500m
PYTHON ?= python3

# Three homes: a project laid out by `lockin init` uses the installed package; a checkout uses the active conda
# environment (but never `base`), or else its own .venv.
ifeq ($(wildcard lockin_utils),)
  READY :=
else ifneq ($(filter-out base,$(CONDA_DEFAULT_ENV)),)
  PY := $(CONDA_PREFIX)/bin/python
  READY := $(CONDA_PREFIX)/.lockin-$(firstword $(shell echo "$(CURDIR)" | cksum))
else
  PY := .venv/bin/python
  READY := .venv/.ready
endif
PY ?= $(PYTHON)
LOCKIN := $(if $(READY),$(PY) -m lockin_utils,lockin)

.PHONY: quick setup models study compare paper figures lab test test-slow test-browser test-slurm test-served test-quantised clicks origin episodes lint bench bench-gpu bench-recheck

quick: $(READY)
	$(LOCKIN) run params/quick.yaml

setup: $(READY)

study: $(READY)
	$(LOCKIN) run params/$(RUN).yaml

compare: $(READY)
	$(LOCKIN) compare $(addprefix outputs/,$(RUNS))

# For a GPU. The models come after the dataset, which is your own download.
paper: data/ScreenSpot-Pro/annotations models
	for run in $(PAPER); do $(LOCKIN) run params/$$run.yaml || exit; done
	$(LOCKIN) compare $(addprefix outputs/,$(PAPER)) --out outputs/compare-paper

data/ScreenSpot-Pro/annotations:
	$(error Download ScreenSpot-Pro first: hf download likaixin/ScreenSpot-Pro --repo-type dataset --local-dir data/ScreenSpot-Pro)

figures: $(READY)
	$(LOCKIN) figures $(patsubst %/tables,%,$(wildcard outputs/*/tables))

lab: $(READY)
	$(LOCKIN) lab

# What large models need. Naming the installed torch makes pip choose the torchvision that goes with it.
models: $(READY)
	$(PY) -m pip install "torch==$$($(PY) -c 'import torch; print(torch.__version__.split("+")[0])')" torchvision \
	  $(if $(READY),-e ".[models]","visual-lockin[models]")

ifeq ($(READY),)
test:
	$(LOCKIN) test
else
test: $(READY)
	OMP_NUM_THREADS=1 $(PY) -m pytest -n 2 --dist loadfile --no-loadscope-reorder

test-slow: $(READY)
	OMP_NUM_THREADS=1 $(PY) -m pytest -n 2 -m slow

test-browser: $(READY)
	$(PY) -m pytest -m browser

test-slurm: $(READY)
	bash tests/commands/cluster.sh $(PY) -m pytest -m slurm

test-served: $(READY)
	$(PY) -m pip install --quiet "transformers[serving]" requests
	$(PY) -m pytest -m served

# In a folder of their own, since torchao slows every import of transformers.
test-quantised: $(READY)
	$(PY) -m pip install --quiet --no-deps --upgrade --target .venv/quantisers torchao bitsandbytes
	PYTHONPATH=.venv/quantisers $(PY) -m pytest -m quantised tests/model/test_checkpoints.py

# The small agent of adapters/, trained anew into outputs/train-histories-adapter.
clicks: $(READY)
	test -e data/training/sheet.png || $(PY) data/training_pages.py data/training
	$(LOCKIN) train params/train-clicks.yaml
	$(LOCKIN) train params/train-histories.yaml

origin: $(READY)
	test -e data/training/sheet.png || $(PY) data/training_pages.py data/training
	$(LOCKIN) run params/clicks-smolvlm-256m.yaml
	$(LOCKIN) origin params/clicks-smolvlm-256m.yaml

episodes: $(READY)
	$(PY) data/sites.py data/sites
	$(LOCKIN) run params/$(AGENT).yaml
	$(LOCKIN) episodes params/$(AGENT).yaml

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(dir $(PY))lint-imports

bench: $(READY)
	$(PY) -m pip install --quiet -e ".[bench]"
	$(PY) -m benchmarks outputs/bench.json $(PARTS)

bench-gpu: $(READY)
	$(PY) -m benchmarks.gpu outputs/bench-gpu.json

bench-recheck: $(READY)
	$(PY) data/sites.py data/sites
	for logs in niuzaisheng/ScreenAgent MinorJerry/WebVoyager xlang-ai/OpenCUA; do \
	  test -d data/sites/$${logs#*/} || git clone --depth 1 https://github.com/$$logs data/sites/$${logs#*/} || exit; \
	done
	OMP_NUM_THREADS=1 $(PY) -m benchmarks.rechecks data/sites outputs/recheck.json

# The committed studies were measured with this release of torch. conda brings its own.
.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PY) -m pip install --quiet torch==2.13.0
	$(PY) -m pip install --quiet -e ".[test]"
	touch $@

$(CONDA_PREFIX)/.lockin-%: pyproject.toml
	$(PY) -m pip install --quiet -e ".[test]"
	rm -f $(CONDA_PREFIX)/.lockin-*
	touch $@
endif
