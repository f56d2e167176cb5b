# From the repository root: docker build -f deploy/cpu.Dockerfile -t bora:cpu .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY . .
RUN make install PREFIX=/opt/bora

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/bora /usr/local
RUN useradd --create-home --no-log-init --uid 10001 bora
# Kubernetes can only verify runAsNonRoot for a numeric user.
USER 10001
EXPOSE 8080
ENTRYPOINT ["bora"]
CMD ["serve", "--model", "/mnt/models", "--http", "0.0.0.0:8080"]
