# For the A100, L40S and H100. From the repository root:
#   docker build -f deploy/cuda.Dockerfile -t bora:cuda .
# CUDA 13 needs driver 580; for an older one add --build-arg CUDA_RELEASE=12.8.1.
ARG CUDA_RELEASE=13.0.1
ARG GO_IMAGE=golang:1.26-bookworm
ARG BUILD_IMAGE=nvidia/cuda:${CUDA_RELEASE}-devel-ubuntu24.04
ARG RUNTIME_IMAGE=nvidia/cuda:${CUDA_RELEASE}-runtime-ubuntu24.04

FROM ${GO_IMAGE} AS go

FROM ${BUILD_IMAGE} AS build
# Ubuntu drops superseded versions from its archive, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates cmake git make \
    && rm -rf /var/lib/apt/lists/*
COPY --from=go /usr/local/go /usr/local/go
ENV PATH=/usr/local/go/bin:$PATH
# For Hopper's wgmma product. CMake finds the headers through CMAKE_PREFIX_PATH.
ARG CUTLASS_REPOSITORY=https://github.com/NVIDIA/cutlass.git
RUN git clone --quiet --depth 1 --branch v4.3.5 "$CUTLASS_REPOSITORY" /opt/cutlass
ENV CMAKE_PREFIX_PATH=/opt/cutlass
WORKDIR /src
COPY . .
# For the A100 alone, say: --build-arg CMAKE_FLAGS=-DCMAKE_CUDA_ARCHITECTURES=80-real
ARG CMAKE_FLAGS
ARG BUILD_JOBS
RUN make install WITH_CUDA=1 PREFIX=/opt/bora

# The runtime image holds cuBLASLt; the container toolkit mounts the driver and NVML.
FROM ${RUNTIME_IMAGE}
COPY --from=build /opt/bora /usr/local
COPY --from=build /opt/cutlass/LICENSE.txt /usr/local/share/doc/cutlass/
RUN useradd --create-home --no-log-init --uid 10001 bora
# Kubernetes can only verify runAsNonRoot for a numeric user.
USER 10001
EXPOSE 8080
ENTRYPOINT ["bora-cuda"]
# This starts only with a key: set BORA_API_KEY, or give a command with --api-keys or --no-auth.
CMD ["serve", "--model", "/mnt/models", "--http", "0.0.0.0:8080"]
