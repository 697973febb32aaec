# Each target sets up what it needs. ARGS goes to its program: make run ARGS=--validate
PYTHON ?= python3
BIN := .venv/bin
NEW := $(CURDIR)/build/new-stack
ON_NEW_STACK := VK_DRIVER_FILES=$$(echo $(NEW)/share/vulkan/icd.d/lvp_icd.*.json) \
	VK_LAYER_PATH=$(NEW)/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=$(NEW)/lib
NEEDS := sh .ci/system-packages
DRIVER := libvulkan1 mesa-vulkan-drivers libx11-6
# The last three build the driver in tests/three_queues.
TEST_TOOLS := vulkan-validationlayers glslang-tools xvfb xdotool weston git \
	gcc libc6-dev libvulkan-dev
QT_LIBRARIES := libdbus-1-3 libegl1 libfontconfig1 libgl1 libglib2.0-0 libxcb-cursor0 \
	libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0
# Many tests sleep, so even two cores serve three workers. Some tests take a GiB, so there are no
# more workers. ARGS=-n0 runs in one process.
PYTEST := -m pytest -n3 --dist=worksteal
FULL_SCALE := tests/test_interrupts.py tests/test_closing.py tests/test_growth.py
CONDA_CREATE = @command -v micromamba >/dev/null || \
	{ echo "This needs micromamba on the PATH"; exit 1; }; \
	echo "Making $(@D) from conda-forge"; \
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge
# Mesa prints errors when this is not set, as in a container.
export XDG_RUNTIME_DIR ?= /tmp
# glibc then overwrites memory as it is freed, so a dangling pointer shows each time.
test test-long test-new test-pythons: export GLIBC_TUNABLES := \
	glibc.malloc.tcache_count=0:glibc.malloc.perturb=165

.PHONY: run test test-long test-new test-pythons lint bench bench-new shaders registry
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

# On the system's driver. Then the tests of several queues, on a lavapipe to which pytest adds two.
test: .venv/with-test .venv/with-toolkits
	@$(NEEDS) $(DRIVER) $(TEST_TOOLS) $(QT_LIBRARIES)
	$(BIN)/python $(PYTEST) --without=long $(ARGS)
	$(BIN)/python $(PYTEST) --without=long --only=queues --queues=3 $(ARGS)

# What `test` leaves out, the whole suite on three queues, and then the sweeps and the bounds at
# their full size. Those sweeps sleep for much of their time, hence the four workers.
test-long: .venv/with-test
	@$(NEEDS) $(DRIVER) $(TEST_TOOLS)
	$(BIN)/python $(PYTEST) -m long $(ARGS)
	$(BIN)/python $(PYTEST) --without=once --queues=3 $(ARGS)
	$(BIN)/python $(PYTEST) -n4 --full-scale --queues=3 $(FULL_SCALE) $(ARGS)

# On a recent Mesa and validation layer, which checks more. The long tests run on three queues.
test-new: .venv/with-test .venv/with-toolkits $(NEW)/installed
	@$(NEEDS) $(DRIVER) $(TEST_TOOLS) $(QT_LIBRARIES)
	$(ON_NEW_STACK) $(BIN)/python $(PYTEST) --without=long $(ARGS)
	$(ON_NEW_STACK) $(BIN)/python $(PYTEST) --without=once --queues=3 $(ARGS)

# On the oldest Python that the package supports, and on one without the GIL.
test-pythons: build/py310/with-test build/py314t/with-test
	@$(NEEDS) $(DRIVER) $(TEST_TOOLS)
	build/py310/bin/python $(PYTEST) --queues=3 $(ARGS)
	PYTHON_GIL=0 build/py314t/bin/python $(PYTEST) --queues=3 $(ARGS)

lint: .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# On this machine's GPU. Without one, on the recent lavapipe, since slangpy cannot run on an old one.
bench: .venv/with-bench
	@$(NEEDS) $(DRIVER)
	@if $(BIN)/python -c 'import timeline; exit("llvmpipe" in timeline.Device().gpu_name)'; \
	then $(BIN)/python tests/benchmarks/run.py $(ARGS); else $(MAKE) --no-print-directory bench-new; fi

bench-new: .venv/with-bench $(NEW)/installed
	$(ON_NEW_STACK) $(BIN)/python tests/benchmarks/run.py $(ARGS)

shaders:
	@$(NEEDS) glslang-tools
	for source in $(foreach stage,vert frag comp,samples/shaders/*.$(stage) \
		tests/benchmarks/shaders/*.$(stage)) tests/shaders/*.comp; do \
		glslangValidator -V $$source -o $$source.spv || exit; done

# Takes Khronos's facts anew. The numbers of SPIR-V's capabilities come from its assembler.
registry: .venv/with-registry build/spirv-tools/installed
	$(BIN)/python tests/make_registry.py build/spirv-tools/bin/spirv-as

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
	$(CONDA_CREATE) 'mesa-lavapipe>=26' 'vulkan-validation-layers>=1.4.341'
	@touch $@

build/spirv-tools/installed:
	$(CONDA_CREATE) 'spirv-tools>=2026.4'
	@touch $@

build/py310/installed:
	$(CONDA_CREATE) python=3.10 pip
	@touch $@

build/py314t/installed:
	$(CONDA_CREATE) python-freethreading=3.14 pip
	@touch $@

build/%/with-test: build/%/installed pyproject.toml
	$(@D)/bin/python -m pip install --quiet --editable '.[test]'
	@touch $@
