# The CUDA back end: for cards (CMake and nvcc), and for the emulator (g++ alone).
.PHONY: cuda cuda-library test-cuda lint-cuda emulated emulated-library test-emulated

CUDA_DIR := kernels/cuda
CUDA_TEST_PACKAGES := ./kernels/cuda/...

# Go's cache does not look inside libraries, so each one's checksum goes into a header that the
# binding compiles. Arguments: the library, the header.
define write_stamp
	@echo "const char bora_library_stamp[] = \"$$(cksum < $(1))\";" > $(2).new
	@cmp -s $(2).new $(2) && rm $(2).new || mv $(2).new $(2)
endef

# go-nvml leaves NVML's functions unresolved until it has loaded the library, so a binary that binds
# its symbols at start, as some distributions' linkers arrange, would not start at all.
# In CGO_LDFLAGS, this would have most packages compiled again.
cuda test-cuda: GO_LINK_FLAGS = -extldflags=-Wl,-z,lazy
# go-nvml also wraps dozens of deprecated functions, which Bora does not call.
NVML_ENV = CGO_CFLAGS="$$($(GO) env CGO_CFLAGS) -Wno-deprecated-declarations"

cuda: cuda-library
	$(NVML_ENV) $(GO_BUILD) -tags cuda -o bin/bora-cuda ./cmd/bora

# CMake finds nvcc on the PATH or through CUDACXX. CMAKE_FLAGS may narrow the architectures.
cuda-library:
	cmake -S . -B build/cuda $(CMAKE_FLAGS)
	cmake --build build/cuda --parallel $(BUILD_JOBS)
	$(call write_stamp,build/cuda/libbora_cuda.a,$(CUDA_DIR)/cuda_stamp.h)

test-cuda: cuda-library
	$(NVML_ENV) $(GO_TEST) -ldflags '$(GO_LINK_FLAGS)' -tags cuda $(CUDA_TEST_PACKAGES)

lint-cuda: cuda-library
	$(NVML_ENV) golangci-lint run --allow-parallel-runners --build-tags cuda \
		$(CUDA_TEST_PACKAGES) ./internal/backend/...

EMULATED := build/emulated
EMULATED_OBJECTS := $(patsubst $(CUDA_DIR)/%,$(EMULATED)/%.o,$(wildcard \
	$(CUDA_DIR)/src/*.cu $(CUDA_DIR)/src/*/*.cu $(CUDA_DIR)/emulator/*.cc))
EMULATED_FLAGS := -std=c++17 -DBORA_EMULATED -I$(CUDA_DIR)/src -I$(CUDA_DIR)/emulator/include \
	-fPIE -fno-strict-aliasing -fno-math-errno -ffp-contract=off -fcf-protection=none \
	-Wall -Wno-unknown-pragmas -MMD -MP
# Every load and store must reach a hook, whole and with its own address.
INSTRUMENT_FLAGS := -O1 -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 \
	-fno-tree-sra -fno-tree-loop-distribute-patterns
# The fibers are x86-64 assembly, and the hooks are GCC's.
EMULATOR_HOST = $(shell uname -sm) $(shell echo __GNUC__ __clang__ | $(CXX) -E -P -x c++ - | \
	awk '$$1 >= 11 && $$2 == "__clang__" { print "GCC" }')
EMULATOR_NEEDS := the CUDA emulator needs linux/amd64 and GCC 11 or later

emulated: emulated-library
	$(GO_BUILD) -tags emulated -o bin/bora-emulated ./cmd/bora

emulated-library:
	@test "$(EMULATOR_HOST)" = "Linux x86_64 GCC" || { echo "$(EMULATOR_NEEDS)" >&2; exit 1; }
	@$(MAKE) --no-print-directory -s $(IN_PARALLEL) $(EMULATED)/libbora_emulated.a
	$(call write_stamp,$(EMULATED)/libbora_emulated.a,$(CUDA_DIR)/emulated_stamp.h)

test-emulated:
	@if [ "$(EMULATOR_HOST)" = "Linux x86_64 GCC" ]; then \
		$(MAKE) --no-print-directory emulated-library && \
		$(MAKE) --no-print-directory -s $(EMULATED)/selftest && $(EMULATED)/selftest && \
		$(GO_TEST) -tags emulated $(CUDA_TEST_PACKAGES); \
	else echo "SKIPPED: $(EMULATOR_NEEDS)"; fi

$(EMULATED)/libbora_emulated.a: $(EMULATED_OBJECTS)
	rm -f $@.new && $(AR) qcs $@.new $^ && mv $@.new $@

$(EMULATED)/selftest: $(EMULATED)/emulator/selftest/selftest.cu.o $(EMULATED)/libbora_emulated.a
	$(CXX) $^ -o $@

$(EMULATED)/%.cu.o: $(CUDA_DIR)/%.cu $(CUDA_DIR)/emulator/hooks.syms mk/cuda.mk
	@mkdir -p $(@D)
	$(CXX) $(EMULATED_FLAGS) $(INSTRUMENT_FLAGS) -x c++ -c $< -o $@
	objcopy --redefine-syms=$(CUDA_DIR)/emulator/hooks.syms $@

$(EMULATED)/%.cc.o: $(CUDA_DIR)/%.cc mk/cuda.mk
	@mkdir -p $(@D)
	$(CXX) $(EMULATED_FLAGS) -O2 -ftree-vectorize -c $< -o $@

-include $(EMULATED_OBJECTS:.o=.d) $(EMULATED)/emulator/selftest/selftest.cu.d
