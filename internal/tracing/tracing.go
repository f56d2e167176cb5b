// Package tracing sends the process's OpenTelemetry spans where the OTEL_ variables say.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
)

// flushTimeout bounds what a collector that is away adds to a shutdown.
const flushTimeout = 3 * time.Second

// Start sets the global tracer provider, if the environment names an endpoint or an
// exporter. As OpenTelemetry's specification asks, a value that cannot be used is
// logged and left out. The function that Start returns sends the last spans.
func Start(ctx context.Context, version string, logger *slog.Logger) (stop func(), err error) {
	var options []trace.TracerProviderOption
	for _, name := range chosenExporters(logger) {
		exporter, err := exporters[name](ctx, logger)
		if err != nil {
			return nil, fmt.Errorf("the %s exporter of traces: %w", name, err)
		}
		options = append(options, trace.WithBatcher(exporter))
	}
	if options == nil {
		return func() {}, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("tracing", "error", err) }))
	// The variables come last, and so win.
	about, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "bora"), attribute.String("service.version", version)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		logger.Warn("OTEL_RESOURCE_ATTRIBUTES has an entry that is not key=value, so only its other entries are sent", "error", err)
	}
	provider := trace.NewTracerProvider(append(options, trace.WithResource(about))...)
	otel.SetTracerProvider(provider)
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// exporters are by their name in OTEL_TRACES_EXPORTER.
var exporters = map[string]func(context.Context, *slog.Logger) (trace.SpanExporter, error){
	"otlp": newOTLPExporter,
	"console": func(context.Context, *slog.Logger) (trace.SpanExporter, error) {
		return stdouttrace.New(stdouttrace.WithWriter(os.Stdout))
	},
}

// chosenExporters returns none if traces are off.
func chosenExporters(logger *slog.Logger) (names []string) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return nil
	}
	none := false
	for name := range strings.SplitSeq(strings.ToLower(os.Getenv("OTEL_TRACES_EXPORTER")), ",") {
		switch name = strings.TrimSpace(name); {
		case name == "" || slices.Contains(names, name):
		case name == "none":
			none = true
		case exporters[name] == nil:
			logger.Warn("OTEL_TRACES_EXPORTER names an exporter that Bora lacks: choose otlp, console or none", "exporter", name)
		default:
			names = append(names, name)
		}
	}
	if names == nil && !none && otlpVariable("ENDPOINT") != "" {
		return []string{"otlp"}
	}
	return names
}

func otlpVariable(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

func newOTLPExporter(ctx context.Context, logger *slog.Logger) (trace.SpanExporter, error) {
	encoding := otlptracehttp.EncodingProtobuf
	switch protocol := strings.ToLower(otlpVariable("PROTOCOL")); protocol {
	case "grpc":
		return otlptracegrpc.New(ctx)
	case "http/json":
		encoding = otlptracehttp.EncodingJSON
	case "", "http/protobuf":
	default:
		logger.Warn("OTEL_EXPORTER_OTLP_PROTOCOL is not grpc, http/protobuf or http/json, so http/protobuf is used", "protocol", protocol)
	}
	return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(encoding))
}
