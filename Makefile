# The front door. CMake does the building; see docs/internals/development.md.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/forerun/venv
ARM64_SYSROOT ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/forerun/sysroot-arm64
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
# Each "Building C object" line would start CMake again.
CHECKED = -DFORERUN_TESTS=ON -DFORERUN_WERROR=ON -DCMAKE_RULE_MESSAGES=OFF
C_FILES = $(shell find cli examples include server src tests tools -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
MAKEFLAGS += --no-print-directory
unexport PYTHONDONTWRITEBYTECODE

DEMO_MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
DEMO_PROMPT = Write a Python function that checks whether a number is prime, then explain it briefly.

.PHONY: install package wheel test-install fuzz
.PHONY: gpu-check gpu-kit gpu-build
.PHONY: all demo lint lint-quick format bench bench-agent clean
.PHONY: check test test-c test-sanitized test-python test-llama-cpp test-quality
.PHONY: test-packages test-tools pins configure test-build sanitized-build

all:
	@tools/dev/setup.sh build
	@cmake -B build --log-level=WARNING
	@MAKEFLAGS=-s cmake --build build -j $(JOBS) --target installable example_answer

demo: all
	build/forerun run -m $(DEMO_MODEL) --quant q8_0 --temp 0 -n 256 -p "$(DEMO_PROMPT)" </dev/null

install: all
	cmake --install build --prefix "$(PREFIX)"
	@[ -n "$(DESTDIR)" ] || [ "$$(id -u)" != 0 ] || ldconfig 2>/dev/null || true

package: all
	@tools/dev/setup.sh package
	cpack --config build/CPackConfig.cmake -B build/dist
	@rm -r build/dist/_CPack_Packages

wheel: all
	@tools/dev/setup.sh wheel
	@[ -x build/pip/bin/pip ] || python3 -m venv build/pip
	FORERUN_PREBUILT="$(CURDIR)/build" build/pip/bin/pip wheel -q --no-deps -w build/dist .
	@ls build/dist/*.whl

CTEST = ctest -j $(JOBS) --output-on-failure --test-output-size-passed 1000000 --output-junit
PYTEST = "$(VENV)/bin/python" -m pytest -q
SIDE_BY_SIDE = -n $(JOBS) --dist loadfile
REPORT = "$(VENV)/bin/python" tools/dev/report_tests.py $(ALLOWED_SKIPS:%=--allowed-skips %)

# The cross build takes its libraries from apt.
ARM64 = $(and $(filter x86_64,$(shell uname -m)),$(shell command -v apt-get),test-arm64)

# The builds need no Python packages, so they run while those are installed.
test:
	@$(MAKE) -j 4 --output-sync=target test-python test-c test-sanitized test-macos lint $(ARM64)
	@$(REPORT) build/c.xml build/python.xml build/sanitized/c.xml build/sanitized/python.xml \
		build/macos.xml $(if $(ARM64),build/arm64/c.xml build/arm64/python.xml)

QUICK_TESTS = library/test_abi library/test_saved_files library/test_released_programs \
	project/test_docs chat/test_jinja \
	grammar/test_grammar grammar/test_schema_keywords server/test_server_routes

check: lint-quick test-c
	$(PYTEST) $(SIDE_BY_SIDE) --junit-xml build/quick.xml $(QUICK_TESTS:%=tests/python/%.py)
	@$(REPORT) build/c.xml build/quick.xml

test-packages:
	@tools/dev/setup.sh test

test-tools: test-packages
	@tools/dev/setup.sh test "$(VENV)"

pins: test-packages
	python3 -m venv --clear build/pins
	build/pins/bin/pip install -q --no-compile -r tests/requirements.txt
	build/pins/bin/pip freeze --all --exclude pip -r tests/requirements.txt | sed '1,/added by pip freeze/d' >tests/constraints.txt
	@rm -r build/pins

configure: test-packages
	@cmake -B build --log-level=WARNING $(CHECKED) -DFORERUN_CUDA=AUTO -DFORERUN_CUDA_ARCHITECTURES=all

test-build: configure
	@MAKEFLAGS=-s cmake --build build -j $(JOBS) --target all

sanitized-build: test-packages
	@cmake -B build/sanitized --log-level=WARNING $(CHECKED) -DFORERUN_SANITIZE=address,undefined \
		-DCMAKE_C_FLAGS_RELEASE=-O1
	@MAKEFLAGS=-s cmake --build build/sanitized -j $(JOBS)

# The fault sweeps are slow, and tell more under the sanitizers.
test-c: test-build
	$(CTEST) c.xml --test-dir build -E ^test_faults_

test-sanitized: sanitized-build test-tools
	$(CTEST) c.xml --test-dir build/sanitized
	FORERUN_BUILD=build/sanitized $(PYTEST) --junit-xml build/sanitized/python.xml \
		tests/python/server/test_server_load.py::test_soak

test-python: test-tools test-build
	$(PYTEST) $(SIDE_BY_SIDE) --durations 20 --junit-xml build/python.xml

# ARM64_FLAGS=-O3 compiles as a release does, which takes three times as long.
ARM64_FLAGS ?= -O1 -DFR_UNTUNED

.PHONY: arm64-build test-arm64
arm64-build: test-packages
	@tools/dev/setup.sh arm64 "$(ARM64_SYSROOT)"
	@cmake -B build/arm64 --log-level=WARNING $(CHECKED) -DCMAKE_TOOLCHAIN_FILE=cmake/arm64.cmake \
		-DCMAKE_SYSROOT="$(ARM64_SYSROOT)" -DCMAKE_C_FLAGS_RELEASE="$(ARM64_FLAGS)" --no-warn-unused-cli
	@MAKEFLAGS=-s cmake --build build/arm64 -j $(JOBS) --target arm64

test-arm64: arm64-build test-tools test-build
	$(CTEST) c.xml --test-dir build/arm64 -R ^arm64_
	FORERUN_SYSROOT="$(ARM64_SYSROOT)" $(PYTEST) --junit-xml build/arm64/python.xml \
		tests/python/server/emulated_arm64.py

.PHONY: test-macos
test-macos: test-tools
	$(PYTEST) --junit-xml build/macos.xml tests/python/project/cross_macos.py

test-install: all test-tools
	FORERUN_TEST_GIT=1 $(PYTEST) tests/python/library/test_install.py

test-quality: test-tools test-build
	"$(VENV)/bin/python" tools/bench/quality.py

# make test-llama-cpp PEER=llama.cpp/build
test-llama-cpp: test-tools test-build
	FORERUN_LLAMA_CPP="$(or $(PEER),$(error PEER should name a build of llama.cpp))/bin" $(PYTEST) -m llama_cpp

lint-quick: test-tools
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/python" tools/dev/check_includes.py

# clang-tidy takes the time that the tests leave idle.
lint: lint-quick configure
	"$(VENV)/bin/mypy"
	nice -n 19 tools/dev/tidy.sh $(JOBS)

# Writes what follows from the table of settings, the command's flags and the public header.
.PHONY: reference
reference: all test-tools
	"$(VENV)/bin/python" tools/dev/python_keywords.py
	"$(VENV)/bin/python" tools/dev/reference.py build

format: test-tools
	@clang-format -i $(C_FILES)
	"$(VENV)/bin/ruff" format

# The agents run where they can reach nothing but loopback.
.PHONY: test-agents
test-agents: all test-tools
	@[ -x "$(VENV)-agents/bin/pip" ] || python3 -m venv "$(VENV)-agents"
	"$(VENV)-agents/bin/pip" install -q --no-deps -r tests/agents-requirements.txt
	@[ -d "$(VENV)-agents/aider" ] || python3 -m venv --without-pip "$(VENV)-agents/aider"
	"$(VENV)-agents/bin/pip" --python "$(VENV)-agents/aider/bin/python" install -q --no-compile \
		-r tests/aider-requirements.txt
	FORERUN_AGENTS="$(VENV)-agents" unshare -rn sh -c \
		'ip link set lo up && "$(VENV)/bin/python" -m pytest -q tests/python/server/real_agents.py'

.PHONY: test-frameworks
test-frameworks: all
	@tools/dev/setup.sh wheel
	@[ -x "$(VENV)-frameworks/bin/pip" ] || python3 -m venv "$(VENV)-frameworks"
	"$(VENV)-frameworks/bin/pip" install -q --no-compile --no-deps -r tests/frameworks-requirements.txt
	LANGSMITH_TRACING=false LANGCHAIN_TRACING_V2=false DO_NOT_TRACK=1 no_proxy=127.0.0.1 \
		"$(VENV)-frameworks/bin/python" -m pytest -q tests/python/server/real_frameworks.py

# make fuzz [FUZZ="jinja lark"] [FUZZ_SECONDS=60]
fuzz:
	@tools/dev/setup.sh fuzz
	@cmake -B build/fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang -DFORERUN_TESTS=ON -DFORERUN_FUZZ=ON \
		-DFORERUN_SANITIZE=address,undefined -DCMAKE_C_FLAGS_RELEASE=-O1
	@MAKEFLAGS=-s cmake --build build/fuzz -j $(JOBS) --target fuzz_long fuzz_short
	tools/dev/fuzz.sh $(FUZZ_SECONDS) $(FUZZ)

# make bench PEER=llama.cpp/build [IK=ik_llama.cpp/build] [AGAINST=other/build/forerun]
#     [MODELS="a.gguf b.gguf"] [ROWS_OF=...] [TYPES_OF=...] [DEPTH_OF=...]
bench: all
	python3 tools/bench/bench.py $(MODELS) $(if $(PEER),--llama "$(PEER)") $(if $(IK),--ik "$(IK)") \
		$(if $(AGAINST),--against "$(AGAINST)") $(if $(ROWS_OF),--rows-of $(ROWS_OF)) \
		$(if $(TYPES_OF),--types-of $(TYPES_OF)) $(if $(DEPTH_OF),--depth-of $(DEPTH_OF)) $(BENCH_FLAGS)

# make bench-agent MODEL=model.gguf [PEER=llama.cpp/build] [BENCH_FLAGS="--first-prompt 12000"]
bench-agent: all
	python3 tools/bench/bench_agent.py $(MODEL) $(if $(PEER),--llama "$(PEER)") $(BENCH_FLAGS)

# For a machine with a GPU, and for one that prepares it: see docs/internals/devices.md. Neither installs anything.
PYTHON ?= $(or $(wildcard $(VENV)/bin/python),python3)

gpu-build:
	@cmake -B build/gpu --log-level=WARNING -DFORERUN_TESTS=ON -DFORERUN_CUDA=ON \
		"-DFORERUN_CUDA_ARCHITECTURES=$(ARCHITECTURES)"
	@MAKEFLAGS=-s cmake --build build/gpu -j $(JOBS) --target gpu_check_programs

gpu-check:
	@python3 tools/bench/gpu_device.py
	@$(MAKE) gpu-build
	"$(PYTHON)" tools/bench/gpu_check.py $(CHECK_FLAGS)

gpu-kit:
	@$(MAKE) gpu-build ARCHITECTURES="$(or $(ARCHITECTURES),all)"
	@rm -rf build/gpu-kit
	@tools/bench/gpu_kit.sh "$(PYTHON)" build/gpu-kit

clean:
	rm -rf build
