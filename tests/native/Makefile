# Builds the native tests with sanitizers and runs them. From the repository's root:
#   make -f tests/native/Makefile -j2
BUILD := build/native
FLAGS := -std=c++17 -O1 -g -ffp-contract=off -pthread -Wall -Wextra -Werror -Icsrc -Itests/native
FLAGS += -D_GLIBCXX_ASSERTIONS -MMD
address_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all
thread_FLAGS := -fsanitize=thread

SOURCES := $(wildcard csrc/core/*.cpp csrc/cpu/*.cpp tests/native/*.cpp)

.PHONY: all address thread
all: address thread

address: $(BUILD)/address/run
	$<

# ThreadSanitizer cannot cope with the widest address randomisation.
thread: $(BUILD)/thread/run
	setarch -R $< threads

define variant
$(BUILD)/$(1)/%.o: %.cpp
	@mkdir -p $$(@D)
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) -c $$< -o $$@
$(BUILD)/$(1)/run: $(SOURCES:%.cpp=$(BUILD)/$(1)/%.o)
	$$(CXX) $$(FLAGS) $$($(1)_FLAGS) $$^ -o $$@
-include $(SOURCES:%.cpp=$(BUILD)/$(1)/%.d)
endef
$(foreach name,address thread,$(eval $(call variant,$(name))))
