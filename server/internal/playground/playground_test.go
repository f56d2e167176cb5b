package playground

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func get(path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestThePageUsesOnlyItsOwnFiles(t *testing.T) {
	page := get("/")
	if policy := page.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") {
		t.Errorf("the policy is %q", policy)
	}
	links := regexp.MustCompile(`(?:src|href)="([^"]*)"`).FindAllStringSubmatch(page.Body.String(), -1)
	if len(links) == 0 {
		t.Fatalf("no links in %q", page.Body)
	}
	for _, link := range links {
		if file := get("/" + link[1]); file.Code != http.StatusOK || file.Header().Get("Content-Type") == "" {
			t.Errorf("%s: status %d, headers %v", link[1], file.Code, file.Header())
		}
	}
}

func TestOtherPathsAreNotFound(t *testing.T) {
	for _, path := range []string{"/app.js", "/playground/", "/playground/shared", "/playground/absent.js", "/playground/../playground.go"} {
		if status := get(path).Code; status != http.StatusNotFound {
			t.Errorf("%s: status %d", path, status)
		}
	}
}
