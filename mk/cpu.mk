.PHONY: bench

# Each hot CPU kernel's rate beside this machine's measured peak. BENCH picks
# benchmarks by name, and BORA_CPU the path.
BENCH ?= .
bench:
	$(GO_TEST) ./kernels/cpu -run '^$$' -bench '$(BENCH)' -benchtime 5x
