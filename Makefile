# Each target sets up what it needs. ARGS goes to its program: make run ARGS=--validate
PYTHON ?= python3
BIN := .venv/bin
NEW := $(CURDIR)/build/new-stack
ON_NEW_STACK := VK_DRIVER_FILES=$$(echo $(NEW)/share/vulkan/icd.d/lvp_icd.*.json) \
	VK_LAYER_PATH=$(NEW)/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=$(NEW)/lib
NEEDS := sh .ci/system-packages
DRIVER := libvulkan1 mesa-vulkan-drivers libx11-6
TEST_TOOLS := vulkan-validationlayers xvfb xdotool git
# Mesa prints errors when this is not set, as in a container.
export XDG_RUNTIME_DIR ?= /tmp

.PHONY: run test test-new lint bench bench-new shaders
.PRECIOUS: .venv/with-%

run: .venv/installed
	@$(NEEDS) $(DRIVER) $(if $(findstring --validate,$(ARGS)),vulkan-validationlayers)
ifeq ($(shell uname)$(DISPLAY)$(WAYLAND_DISPLAY),Linux)
	@$(NEEDS) xvfb xauth
	@echo "There is no display, so the triangle is drawn under Xvfb and saved as build/triangle.png"
	@mkdir -p build
	xvfb-run -a $(BIN)/python samples/triangle.py --frames 60 --screenshot build/triangle.png $(ARGS)
else
	$(BIN)/python samples/triangle.py $(ARGS)
endif

test: .venv/with-test
	@$(NEEDS) $(DRIVER) $(TEST_TOOLS)
	$(BIN)/python -m pytest $(ARGS)

# The same on a recent Mesa and validation layer, which checks more.
test-new: .venv/with-test $(NEW)/installed
	@$(NEEDS) $(DRIVER) $(TEST_TOOLS)
	$(ON_NEW_STACK) $(BIN)/python -m pytest $(ARGS)

lint: .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# On this machine's GPU. Without one, on the recent lavapipe, since slangpy cannot run on an old one.
bench: .venv/with-bench
	@$(NEEDS) $(DRIVER) gcc libc6-dev
	@if $(BIN)/python -c 'import timeline; exit("llvmpipe" in timeline.Device().gpu_name)'; \
	then $(BIN)/python tests/benchmarks/run.py $(ARGS); else $(MAKE) --no-print-directory bench-new; fi

bench-new: .venv/with-bench $(NEW)/installed
	$(ON_NEW_STACK) $(BIN)/python tests/benchmarks/run.py $(ARGS)

shaders:
	@$(NEEDS) glslang-tools
	for source in samples/shaders/*.vert samples/shaders/*.frag samples/shaders/*.comp; do \
		glslangValidator -V $$source -o $$source.spv || exit; done

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(NEEDS) python3 python3-venv
	@echo "Making the virtual environment in .venv"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/with-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

$(NEW)/installed:
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH"; exit 1; }
	micromamba create --yes --quiet --prefix $(NEW) --channel conda-forge \
		'mesa-lavapipe>=26' 'vulkan-validation-layers>=1.4.341'
	@touch $@
