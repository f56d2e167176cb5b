# Holds the emulator's mma and ldmatrix to CuTe. It needs g++ and the headers of the CUDA toolkit
# and CUTLASS, which scripts/install-cuda.sh puts under one prefix, but no GPU.
.PHONY: check-layouts

CUDA_PREFIX ?= /usr/local/cuda
CUTLASS_INCLUDE ?= $(CUDA_PREFIX)/include
LAYOUTS := build/layouts
# The emulator's headers come last, since some stand in for the toolkit's.
LAYOUTS_CXX = $(CXX) -std=c++20 -O1 -pthread -DBORA_EMULATED -Ikernels/cuda/src \
	-isystem $(CUTLASS_INCLUDE) \
	$(addprefix -isystem ,$(wildcard $(addprefix $(CUDA_PREFIX)/targets/*/include,/. /cccl))) \
	-idirafter kernels/cuda/emulator/include

# The second half plants an error, swapping the middle two registers of A, which must be noticed.
check-layouts:
	@mkdir -p $(LAYOUTS)
	$(LAYOUTS_CXX) -c kernels/cuda/emulator/layoutcheck/main.cc -o $(LAYOUTS)/main.o
	$(LAYOUTS_CXX) $(LAYOUTS)/main.o kernels/cuda/emulator/ptx.cc -o $(LAYOUTS)/check
	$(LAYOUTS)/check
	sed 's|\[g + 8 \* (i % 2)\]\[i / 2\]|[g + 8 * (i / 2)][i % 2]|' kernels/cuda/emulator/ptx.cc \
		> $(LAYOUTS)/planted.cc
	$(LAYOUTS_CXX) $(LAYOUTS)/main.o $(LAYOUTS)/planted.cc -o $(LAYOUTS)/planted
	! $(LAYOUTS)/planted > $(LAYOUTS)/planted.txt
	@grep -q 'mma_s8 .*DIFFERS' $(LAYOUTS)/planted.txt && echo "a planted layout error was noticed"
