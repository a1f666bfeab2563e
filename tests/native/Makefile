# Builds the native tests with sanitizers and runs them. From the repository's root:
#   make -f tests/native/Makefile -j2
BUILD := build/native
PYTHON ?= python
FLAGS := -std=c++17 -g1 -ffp-contract=off -pthread -Wall -Wextra -Werror -Icsrc -Itests/native
FLAGS += -fPIC -fvisibility=hidden -D_GLIBCXX_ASSERTIONS -MMD
plain_FLAGS := -O2
address_FLAGS := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
thread_FLAGS := -O1 -fsanitize=thread
arm_FLAGS := -O3 -Wno-psabi

# Shared memory is read as several types, which nvcc allows and a host compiler must be told.
EMULATION_FLAGS := -Itests/emulation -Wno-unknown-pragmas -fno-strict-aliasing
PYTHON_INCLUDES = $(subst -I,-isystem ,$(shell $(PYTHON) -m pybind11 --includes))

# Where scripts/fetch puts the two codec libraries. Without that folder, the system's serve.
CODECS := $(abspath build/conda/codecs)
CODEC_LIBRARIES := $(or $(wildcard $(CODECS)/lib/libjpeg.so $(CODECS)/lib/libdeflate.so),-ljpeg -ldeflate)

CORE := $(wildcard csrc/core/*.cpp)
CPU_TESTS := $(CORE) $(wildcard csrc/cpu/*.cpp tests/native/*.cpp)
CODEC_TESTS := $(wildcard csrc/codecs/*.cpp tests/native/codecs/*.cpp) csrc/cpu/pool.cpp
CODEC_TESTS += tests/native/main.cpp
EMULATED := $(CORE) $(wildcard csrc/cuda/*.cpp csrc/cuda/*.cu) tests/emulation/emulator.cpp
EMULATED += tests/emulation/warp.cpp
CUDA_TESTS := $(EMULATED) tests/emulation/test_kernels.cpp tests/native/cases.cpp tests/native/main.cpp
objects = $(patsubst %,$(BUILD)/$(1)/%.o,$(2))

.SECONDARY:
.PHONY: all address thread codecs emulated arm
all: address thread codecs $(if $(filter x86_64,$(shell uname -m)),emulated)

# The NEON kernels on another processor. Debian has the tools: g++-aarch64-linux-gnu, qemu-user.
$(BUILD)/arm/%: CXX = aarch64-linux-gnu-g++
arm: $(BUILD)/arm/cpu_tests
	qemu-aarch64 -L /usr/aarch64-linux-gnu $< kernels

address: $(BUILD)/address/cpu_tests
	$<

# ThreadSanitizer cannot cope with the widest address randomisation.
thread: $(BUILD)/thread/cpu_tests
	setarch -R $< threads

codecs: $(BUILD)/address/codec_tests $(BUILD)/thread/codec_tests
	$<
	setarch -R $(BUILD)/thread/codec_tests threads

emulated: $(BUILD)/address/cuda_tests
	$<

define variant
$(BUILD)/$(1)/%.o: %
	@mkdir -p $$(@D)
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) $$(EXTRA) -x c++ -c $$< -o $$@
$(BUILD)/$(1)/csrc/cuda/%.o $(BUILD)/$(1)/tests/emulation/%.o: EXTRA = $$(EMULATION_FLAGS)
$(BUILD)/$(1)/csrc/codecs/%.o $(BUILD)/$(1)/tests/native/codecs/%.o: EXTRA = -isystem $$(CODECS)/include
$(BUILD)/$(1)/tests/emulation/emulator.cpp.o: EXTRA += -O2
$(BUILD)/$(1)/tests/emulation/warp.cpp.o: EXTRA += -O3 -fno-sanitize=all
$(BUILD)/$(1)/cpu_tests: $(call objects,$(1),$(CPU_TESTS))
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) $$^ -o $$@
$(BUILD)/$(1)/codec_tests: $(call objects,$(1),$(CODEC_TESTS))
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) $$^ $$(CODEC_LIBRARIES) -Wl,-rpath,$$(CODECS)/lib -o $$@
$(BUILD)/$(1)/cuda_tests: $(call objects,$(1),$(CUDA_TESTS))
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) $$^ -o $$@
$(BUILD)/$(1)/_cuda.%.so: csrc/bindings/cuda.cpp $(call objects,$(1),$(EMULATED))
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) $$(PYTHON_INCLUDES) -O0 -shared $$(filter-out %.h,$$^) -o $$@
endef
$(foreach name,plain address thread arm,$(eval $(call variant,$(name))))
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
