package bearer

import (
	"errors"
	"net/http"
	"net/url"
	"testing"
)

// echoTransport answers with the request, and opens no connection.
type echoTransport struct{}

func (echoTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{Request: request}, nil
}

// The answers are those of huggingface_hub's HTTP client.
func TestOnlyTheOriginGetsTheKey(t *testing.T) {
	for hop, want := range map[[2]string]bool{
		{"https://hub.test", "https://HUB.test:443/a"}: true,
		{"http://hub.test", "https://hub.test/a"}:      true,
		{"https://hub.test", "https://cdn.hub.test/a"}: false,
		{"https://hub.test", "https://hub.test:8443"}:  false,
		{"https://hub.test", "http://hub.test/a"}:      false,
		{"http://hub.test:81", "https://hub.test/a"}:   false,
	} {
		origin, originErr := url.Parse(hop[0])
		response, err := Client(origin, "secret", echoTransport{}).Get(hop[1])
		if err := errors.Join(originErr, err); err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if got := response.Request.Header.Get("Authorization") != ""; got != want {
			t.Errorf("from %s to %s the key is sent: %t, want %t", hop[0], hop[1], got, want)
		}
	}
}
