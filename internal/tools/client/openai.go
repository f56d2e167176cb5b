package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"bora/internal/bearer"
)

// OpenAI calls the /v1 routes of any OpenAI-style server.
type OpenAI struct {
	root      *url.URL
	http      *http.Client
	transport *http.Transport
}

// StatusError is a reply whose status is not 200.
type StatusError struct {
	Code int
	URL  string
	// Body is the start of what the server said.
	Body string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s answered %d %s: %s", e.URL, e.Code, http.StatusText(e.Code), e.Body)
}

// NewOpenAI takes the server's root, with or without the final /v1.
func NewOpenAI(root string, options Options) (*OpenAI, error) {
	parsed, err := url.Parse(root)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, fmt.Errorf("%q is not a URL such as http://127.0.0.1:8080", root)
	}
	parsed.Path = strings.TrimSuffix(strings.TrimRight(parsed.Path, "/"), "/v1")
	transport, err := options.transport()
	if err != nil {
		return nil, err
	}
	return &OpenAI{root: parsed, http: bearer.Client(parsed, options.APIKey, transport), transport: transport}, nil
}

// Call posts request to a route below /v1, or gets the route if request is nil,
// and decodes the JSON answer into reply, unless that is nil.
func (c *OpenAI) Call(ctx context.Context, route string, request, reply any) error {
	method, body := http.MethodGet, []byte(nil)
	if request != nil {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return err
		}
		method = http.MethodPost
	}
	address := c.root.JoinPath("v1", route)
	call, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	call.Header.Set("Content-Type", "application/json")
	for _, id := range conversationOf(ctx) {
		call.Header.Set(ConversationHeader, id)
	}
	response, err := c.http.Do(call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return fmt.Errorf("reading the reply of %s: %w", address.Redacted(), err)
	}
	if response.StatusCode != http.StatusOK {
		start := strings.TrimSpace(string(answer[:min(len(answer), 500)]))
		return &StatusError{Code: response.StatusCode, URL: address.Redacted(), Body: start}
	}
	if reply == nil {
		return nil
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("%s did not answer in OpenAI's JSON: %w", address.Redacted(), err)
	}
	return nil
}

// Close drops the connections that are not in use.
func (c *OpenAI) Close() { c.transport.CloseIdleConnections() }
