// Package slowclients has the ways in which a client can hold a server's memory and then pause.
// The server's tests and the soak use them, on loopback.
package slowclients

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Kind is all that a client sends before it pauses. It reads nothing.
type Kind struct {
	Name, Sends string
	// Idle says that the client owes the server nothing.
	Idle bool
}

// Kinds returns clients that send key, unless their name says otherwise.
func Kinds(key string) []Kind {
	const (
		probe = "GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n"
		post  = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n"
	)
	keyed := post + "Authorization: Bearer " + key + "\r\n\r\n"
	var lines strings.Builder
	for i := 0; lines.Len() < 58<<10; i++ {
		fmt.Fprintf(&lines, "%x:\r\n", i)
	}
	call := func(path string, more ...string) []string {
		return append([]string{":method", "POST", ":path", path, "content-type", "application/grpc", "authorization", "Bearer " + key}, more...)
	}
	var fields []string
	for i := range 1500 {
		fields = append(fields, fmt.Sprintf("%x", i), "")
	}
	const predict, check = "/bora.v1.Inference/Predict", "/grpc.health.v1.Health/Check"
	long := strings.Repeat("~", 58<<10)
	get := []string{":method", "GET", ":path", "/v2/health/live"}
	return []Kind{
		{Name: "nothing"},
		{Name: "a probe", Sends: probe + "\r\n", Idle: true},
		{Name: "a probe with a long query", Sends: strings.Replace(probe, "live", "live?"+long, 1) + "\r\n", Idle: true},
		{Name: "a probe and half of the next", Sends: probe + "\r\n" + probe + lines.String()[:3900], Idle: true},
		{Name: "58 KiB of headers", Sends: post + lines.String()},
		{Name: "a header of 58 KiB", Sends: post + "A: " + long},
		{Name: "a probe that announces a body", Sends: probe + "Content-Length: 9\r\n" + lines.String() + "\r\n"},
		{Name: "a brace", Sends: keyed + "{"},
		{Name: "a brace and line breaks", Sends: keyed + "{" + strings.Repeat("\n", 7400)},
		{Name: "a tenth of a long body", Sends: keyed + strings.Repeat(":", 400000)},
		{Name: "HTTP/2: a probe", Sends: streams(1, 1<<16, whole, get), Idle: true},
		{Name: "HTTP/2: half of the headers", Sends: streams(1, 1<<16, unfinished, call(predict, "a", long))},
		{Name: "HTTP/2: replies that may not be sent", Sends: streams(8, 0, whole, append(get, fields...))},
		{Name: "HTTP/2: malformed requests", Sends: streams(8, 0, whole, append(append(get, fields...), "te", "a"))},
		{Name: "gRPC: calls without a message", Sends: streams(8, 1<<16, open, call(predict))},
		{Name: "gRPC: probes without a message", Sends: streams(8, 1<<16, open, call(check, fields...))},
	}
}

// How far a request is sent.
const (
	unfinished = iota
	open
	whole
)

// streams opens HTTP/2, lets the server send window bytes on a stream, and makes count requests.
func streams(count int, window uint32, extent int, fields []string) string {
	var wire, block bytes.Buffer
	wire.WriteString(http2.ClientPreface)
	framer, encoder := http2.NewFramer(&wire, nil), hpack.NewEncoder(&block)
	fields = append([]string{":scheme", "http", ":authority", "localhost"}, fields...)
	// Writing to a buffer cannot fail.
	_ = framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window})
	for stream := uint32(1); stream < uint32(2*count); stream += 2 {
		for i := 0; i < len(fields); i += 2 {
			_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]})
		}
		for first := true; block.Len() > 0; first = false {
			fragment := block.Next(16 << 10)
			switch last := block.Len() == 0; {
			case last && extent == unfinished:
			case first:
				_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: fragment, EndHeaders: last, EndStream: extent == whole})
			default:
				_ = framer.WriteContinuation(stream, last, fragment)
			}
		}
	}
	return wire.String()
}
