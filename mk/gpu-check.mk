# GPU_CHECK_BACKEND=emulated packs the emulator's binary instead, for a rehearsal with --tiny.
GPU_CHECK_BACKEND ?= cuda
GPU_CHECK_PACK ?= dist/gpu-check.tar.gz
GPU_CHECK_MAX_BYTES = 45000000

.PHONY: gpu-check

gpu-check: $(GPU_CHECK_BACKEND)
	rm -rf build/gpu-check
	mkdir -p build/gpu-check/stages $(dir $(GPU_CHECK_PACK))
	strip -o build/gpu-check/bora bin/bora-$(GPU_CHECK_BACKEND)
	cp scripts/gpu_check/*.py build/gpu-check
	cp scripts/gpu_check/stages/*.py build/gpu-check/stages
	tar -C build -czf $(GPU_CHECK_PACK) gpu-check
	@test $$(find build/gpu-check -type f -exec cat {} + | wc -c) -lt $(GPU_CHECK_MAX_BYTES) || \
		{ echo "$(GPU_CHECK_PACK) unpacks to over $(GPU_CHECK_MAX_BYTES) bytes" >&2; exit 1; }
	@echo "On the machine with the card: tar xzf $(notdir $(GPU_CHECK_PACK)) && python3 gpu-check/gpu_check.py --run 1 RESULTS_FOLDER, then --run 2 and --run 3"
