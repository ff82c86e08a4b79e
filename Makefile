# The front door. CMake does the building; see docs/development.md.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/forerun/venv
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
CHECKED = -DFORERUN_TESTS=ON -DFORERUN_WERROR=ON
C_FILES = $(shell find cli examples include server src tests tools -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
MAKEFLAGS += --no-print-directory

DEMO_MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
DEMO_PROMPT = Write a Python function that checks whether a number is prime, then explain it briefly.

.PHONY: install package wheel test-install fuzz
.PHONY: gpu-check gpu-kit gpu-build
.PHONY: all demo test test-c test-sanitized test-python lint format bench test-build test-tools configure clean

all:
	@scripts/setup.sh build
	@cmake -B build --log-level=WARNING
	@MAKEFLAGS=-s cmake --build build -j $(JOBS) --target installable example_answer

demo: all
	build/forerun run -m $(DEMO_MODEL) --quant q8_0 --temp 0 -n 256 -p "$(DEMO_PROMPT)" </dev/null

install: all
	cmake --install build --prefix "$(PREFIX)"
	@[ -n "$(DESTDIR)" ] || [ "$$(id -u)" != 0 ] || ldconfig || true

package: all
	@scripts/setup.sh package
	cpack --config build/CPackConfig.cmake -B build/dist
	@rm -r build/dist/_CPack_Packages

wheel: all
	@scripts/setup.sh wheel
	@[ -x build/pip/bin/pip ] || python3 -m venv build/pip
	FORERUN_PREBUILT="$(CURDIR)/build" build/pip/bin/pip wheel -q --no-deps -w build/dist .
	@ls build/dist/*.whl

# The Python tests mostly use one core, so the other checks run beside them.
test:
	@$(MAKE) -j 2 --output-sync=target test-python lint test-sanitized test-c

test-tools:
	@scripts/setup.sh test "$(VENV)"

configure: test-tools
	@cmake -B build --log-level=WARNING $(CHECKED) -DFORERUN_CUDA=AUTO -DFORERUN_CUDA_ARCHITECTURES=all

test-build: configure
	@MAKEFLAGS=-s cmake --build build -j $(JOBS) --target all arm64

test-c: test-build
	ctest --test-dir build -j $(JOBS) --output-on-failure

test-sanitized: test-tools
	@cmake -B build/sanitized --log-level=WARNING $(CHECKED) -DFORERUN_SANITIZE=address,undefined \
		-DCMAKE_C_FLAGS_RELEASE=-O1
	@MAKEFLAGS=-s cmake --build build/sanitized -j $(JOBS)
	ctest --test-dir build/sanitized -j $(JOBS) --output-on-failure

test-python: test-build
	"$(VENV)/bin/python" -m pytest -q -rs

test-install: all test-tools
	FORERUN_TEST_GIT=1 "$(VENV)/bin/python" -m pytest -q tests/python/test_install.py

lint: configure
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy"
	"$(VENV)/bin/python" scripts/check_includes.py
	scripts/tidy.sh $(JOBS)

format: test-tools
	@clang-format -i $(C_FILES)
	"$(VENV)/bin/ruff" format

# The agents run where they can reach nothing but loopback.
.PHONY: test-agents
test-agents: all test-tools
	@[ -x "$(VENV)-agents/bin/pip" ] || python3 -m venv "$(VENV)-agents"
	"$(VENV)-agents/bin/pip" install -q --no-deps -r tests/agents-requirements.txt
	FORERUN_AGENTS="$(VENV)-agents" unshare -rn sh -c \
		'ip link set lo up && "$(VENV)/bin/python" -m pytest -q tests/python/real_agents.py'

# make fuzz [FUZZ="jinja lark"] [FUZZ_SECONDS=60]
fuzz:
	@scripts/setup.sh fuzz
	@cmake -B build/fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang -DFORERUN_TESTS=ON -DFORERUN_FUZZ=ON \
		-DFORERUN_SANITIZE=address,undefined -DCMAKE_C_FLAGS_RELEASE=-O1
	@MAKEFLAGS=-s cmake --build build/fuzz -j $(JOBS) --target fuzz_long fuzz_short
	scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZ)

# make bench PEER=llama.cpp/build [IK=ik_llama.cpp/build] [MODELS="a.gguf b.gguf"]
bench: all
	python3 scripts/bench.py $(if $(PEER),--llama "$(PEER)") $(if $(IK),--ik "$(IK)") $(BENCH_FLAGS) $(MODELS)

# For a machine with a GPU, and for one that prepares it: see docs/cuda.md. Neither installs anything.
PYTHON ?= $(or $(wildcard $(VENV)/bin/python),python3)

gpu-build:
	@cmake -B build/gpu --log-level=WARNING -DFORERUN_TESTS=ON -DFORERUN_CUDA=ON \
		"-DFORERUN_CUDA_ARCHITECTURES=$(ARCHITECTURES)"
	@MAKEFLAGS=-s cmake --build build/gpu -j $(JOBS) --target gpu_check_programs

gpu-check:
	@python3 scripts/gpu_device.py
	@$(MAKE) gpu-build
	"$(PYTHON)" scripts/gpu_check.py $(CHECK_FLAGS)

gpu-kit:
	@$(MAKE) gpu-build ARCHITECTURES="$(or $(ARCHITECTURES),all)"
	@rm -rf build/gpu-kit
	@scripts/gpu_kit.sh "$(PYTHON)" build/gpu-kit

clean:
	rm -rf build
