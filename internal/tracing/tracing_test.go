package tracing

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel"
)

// setVariables takes NAME=VALUE pairs, with spaces between them.
func setVariables(t *testing.T, variables string) {
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// traceOneSpan returns what a collector received, and then what was printed and logged.
func traceOneSpan(t *testing.T, variables string) string {
	received := make(chan string, 1)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- fmt.Sprintln(r.URL.Path, r.Header.Get("Content-Type"), r.Header.Get("Tenant"), string(body))
	}))
	defer collector.Close()
	setVariables(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL+" "+variables)
	console, err := os.Create(filepath.Join(t.TempDir(), "console"))
	if err != nil {
		t.Fatal(err)
	}
	defer console.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = console

	stop, err := Start(t.Context(), "abc123", slog.New(slog.NewTextHandler(console, nil)))
	if err != nil {
		t.Fatal(err)
	}
	_, span := otel.Tracer("test").Start(t.Context(), "decoding")
	span.End()
	stop()
	printed, err := os.ReadFile(console.Name())
	if err != nil || len(received) == 0 {
		t.Fatalf("the collector has %d requests, and the console %q: %v", len(received), printed, err)
	}
	return <-received + string(printed)
}

func TestSpansReachTheCollector(t *testing.T) {
	const protobuf = "/v1/traces application/x-protobuf"
	for variables, words := range map[string][]string{
		"OTEL_EXPORTER_OTLP_HEADERS=tenant=blue OTEL_SERVICE_NAME=chat-east": {protobuf + " blue", "chat-east", "abc123", "decoding"},
		"OTEL_TRACES_EXPORTER=otlp,console":                                  {protobuf, `"Name":"decoding"`},
		"OTEL_TRACES_EXPORTER=zipkin,OTLP":                                   {protobuf, "exporter=zipkin"},
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/json":                              {"/v1/traces application/json", `"name":"decoding"`},
		"OTEL_EXPORTER_OTLP_PROTOCOL=smoke":                                  {protobuf, "protocol=smoke"},
		"OTEL_RESOURCE_ATTRIBUTES=region=north,":                             {protobuf, "north", "abc123"},
	} {
		t.Run(variables, func(t *testing.T) {
			got := traceOneSpan(t, variables)
			for _, want := range words {
				if !strings.Contains(got, want) {
					t.Errorf("%q is not in %q", want, got)
				}
			}
		})
	}
}

func TestWhichExportersAreChosen(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:1 "
	for variables, want := range map[string][]string{
		"":                                     nil,
		endpoint + "OTEL_SDK_DISABLED=TRUE":    nil,
		endpoint + "OTEL_TRACES_EXPORTER=none": nil,
		"OTEL_TRACES_EXPORTER=zipkin":          nil,
		endpoint:                               {"otlp"},
		endpoint + "OTEL_TRACES_EXPORTER=console": {"console"},
		"OTEL_TRACES_EXPORTER=otlp,otlp,":         {"otlp"},
	} {
		t.Run(variables, func(t *testing.T) {
			setVariables(t, variables)
			if got := chosenExporters(slog.New(slog.DiscardHandler)); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
