package deployer

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAnAdapterThatItsBaseWouldLoadAgainIsNotRemoved(t *testing.T) {
	base := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, `{"data": [{"id": "tuned"}]}`)
		} else {
			fmt.Fprint(w, "Success: LoRA adapter 'tuned' removed successfully.")
		}
	}))
	defer base.Close()
	a := &adapter{id: "tuned", base: Endpoint{URL: base.URL}}
	if err := a.Remove(t.Context()); err == nil || !strings.Contains(err.Error(), "move the folder tuned") {
		t.Errorf("got %v", err)
	}
}
