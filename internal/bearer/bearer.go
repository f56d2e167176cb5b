// Package bearer sends a key to the server that it is meant for, and to no other. It keeps no state.
package bearer

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// Client adds key, unless it is empty, to the requests for origin's scheme, host and port. A
// header set on the request would follow a redirect to another port, scheme or subdomain too.
func Client(origin *url.URL, key string, next http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport{origin, key, next}}
}

type transport struct {
	origin *url.URL
	key    string
	next   http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	from, to := schemeAndPort(t.origin), schemeAndPort(request.URL)
	// As in huggingface_hub, an upgrade to HTTPS stays at the origin.
	if t.key != "" && strings.EqualFold(t.origin.Hostname(), request.URL.Hostname()) && (from == to || from == "http:80" && to == "https:443") {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+t.key)
	}
	return t.next.RoundTrip(request)
}

func schemeAndPort(address *url.URL) string {
	return address.Scheme + ":" + cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme])
}
