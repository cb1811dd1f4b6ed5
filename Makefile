PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
REQUIREMENTS ?= requirements.txt
MARKS = not slow
# Modules are compiled as they are first imported, which takes minutes less than compiling them all.
unexport PYTHONDONTWRITEBYTECODE

# Reproduction: see docs/reproducing.md.
BUDGET ?= paper
RESULTS := results/paper_tables.jsonl
# docs/results.md has the small budget's Table 3, and its ablations on SST-2 with six layers and three seeds.
SMALL := $(filter small,$(BUDGET))
ABLATIONS := reproduce-figure2 reproduce-table5 reproduce-table6 reproduce-table7
ABLATION = $(and $(SMALL),$(filter $(ABLATIONS),$@))
PUBLISHED = $(and $(SMALL),$(filter tune reproduce-table3 $(ABLATIONS),$@))
KEEP ?= $(if $(PUBLISHED),$(RESULTS))
# The comparison has a folder of its own, so that no method gains from the rates that `make tune` tried.
OUT ?= runs/$(if $(filter reproduce-comparison,$@),comparison-)$(if $(ABLATION),ablations-)$(BUDGET)
LAUNCHER ?= local
GPUS_PER_TRIAL ?= 1
SEEDS ?= $(if $(or $(filter paper,$(BUDGET)),$(ABLATION)),0 1 2,0)
BENCHMARKS ?= $(if $(ABLATION),sst2)
METHODS ?=
BASELINE ?= $(if $(filter reproduce-comparison,$@),$(firstword $(filter lora,$(or $(METHODS),lora)) $(METHODS)))
JOBS ?= $(if $(filter smoke,$(BUDGET)),2)
DRY := $(filter-out 0,$(DRY_RUN))
SWEEP = $(BIN)/mvp sweep --out "$(OUT)" --budget $(BUDGET) --launcher $(LAUNCHER) \
	--gpus_per_trial $(GPUS_PER_TRIAL) $(if $(JOBS),--jobs $(JOBS)) $(if $(DRY),--dry_run) $(if $(KEEP),--keep "$(KEEP)")
ON = $(if $(BENCHMARKS),--benchmarks $(BENCHMARKS))
SOME = $(ON) $(if $(METHODS),--methods $(METHODS))
FIT = -- $(if $(ABLATION),--model.backbone distilbert/distilroberta-base) $(FLAGS)
# The methods whose rates a published table needs. A single prompt takes MVP's, and a written prompt has none.
RATED = $(filter-out zero_shot,$(patsubst single_%,mvp,$(or $(METHODS),$(if $(ABLATION),mvp $(if $(filter table6,$*),full)))))
RATES = $(if $(filter-out zero_shot,$(or $(METHODS),all)),$(SWEEP) sweeps/rates.yaml $(ON) $(if $(RATED),--methods $(RATED)) $(FIT))

table3 := table3
table4 := dialect_backbones dialect
table5 := k
table6 := table6_full same_vs_different
table7 := table7
figure2 := length
regularisers := regularisers
glue := glue
comparison := comparison
all := $(table3) $(table4) $(table5) $(table6) $(table7) $(figure2)
REPRODUCE := $(addprefix reproduce-,table3 table4 table5 table6 table7 figure2 regularisers glue comparison all)

.PHONY: install demo help test test-all test-lowest lint bench bench-accuracy tune results reproduce-transfer $(REPRODUCE)

install: $(READY)

$(READY): $(REQUIREMENTS) pyproject.toml $(wildcard mvp_lightning/backbone/kernels/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -r $(REQUIREMENTS)
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	run=runs/demo-$$(date +%Y%m%d-%H%M%S) && $(BIN)/mvp fit --config configs/demo.yaml --run_dir $$run \
		&& echo && cat demo/new.jsonl && $(BIN)/mvp predict --pack $$run/pack --input demo/new.jsonl

help: $(READY)
	$(BIN)/python -m mvp_lightning.cli.fit_help > mvp_lightning/cli/fit_flags.txt

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m "$(MARKS)"

test-all:
	$(MAKE) test MARKS=

test-lowest:
	$(MAKE) test-all VENV=$(VENV)-lowest REQUIREMENTS=requirements-lowest.txt

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# Without their dependencies, OpenVINO and NNCF lack the package that sends telemetry.
bench: $(READY)
	$(BIN)/pip install --quiet jsonschema natsort ninja psutil pydot rich
	$(BIN)/pip install --quiet --no-deps openvino==2026.5.1 nncf==3.4.0
	NNCF_CI=1 HF_HUB_DISABLE_PROGRESS_BARS=1 HF_DATASETS_DISABLE_PROGRESS_BARS=1 $(BIN)/python -m benchmarks $(FLAGS)

bench-accuracy: $(READY)
	$(BIN)/pip install --quiet setfit==1.2.0 sentence-transformers==6.3.0
	$(BIN)/python -m benchmarks.own_files $(FLAGS)

tune: $(READY)
ifdef SMALL
	@$(RATES)
else
	@$(SWEEP) sweeps/lr.yaml $(SOME) -- $(if $(filter paper,$(BUDGET)),,--trainer.max_epochs 1) $(FLAGS)
endif

results: $(READY)
	@$(BIN)/mvp report $(RESULTS) --page docs/results.md

reproduce-transfer: $(READY)
	$(BIN)/python -m benchmarks.transfer $(FLAGS)

ifdef SMALL
reproduce-all: reproduce-table3 $(ABLATIONS)
endif

# The report is drawn even if a trial fails, and the target then fails too.
$(filter-out $(if $(SMALL),reproduce-all),$(REPRODUCE)): reproduce-%: $(READY)
	@$(if $(PUBLISHED),$(RATES))
	@$(SWEEP) $($*:%=sweeps/%.yaml) --seeds $(SEEDS) $(SOME) $(if $(DRY),,--report) $(if $(filter table7 all,$*),--analyze) $(FIT)
	@$(if $(DRY),,$(if $(filter $(RESULTS),$(KEEP)),$(MAKE) --no-print-directory results))
	@$(if $(DRY),,$(if $(BASELINE),$(BIN)/mvp report "$(OUT)" --baseline "$(BASELINE)"))
