# From the repository root: docker build -f deploy/cpu.Dockerfile -t bora:cpu .
# The first image needs Go, GCC, make and git; the second, a glibc at least as new.
ARG GO_IMAGE=golang:1.26-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY . .
RUN make install PREFIX=/opt/bora

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/bora /usr/local
RUN useradd --create-home --no-log-init --uid 10001 bora
# Kubernetes can only verify runAsNonRoot for a numeric user.
USER 10001
EXPOSE 8080
ENTRYPOINT ["bora"]
# This starts only with a key: set BORA_API_KEY, or give a command with --api-keys or --no-auth.
CMD ["serve", "--model", "/mnt/models", "--http", "0.0.0.0:8080"]
