//go:build promises

// The compatibility check adds this file to package server, to list the HTTP routes of
// `bora serve` and `bora arena`. It must compile in the last release too.
package server

import (
	"fmt"
	"os"
	"regexp"

	"bora/server/internal/arenaweb"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

func init() {
	if os.Getenv("LIST_PROMISES") == "" {
		return
	}
	g, placeholder := gate.New(gate.Options{}), regexp.MustCompile(`\{\w+\}`)
	for command, table := range map[string][]web.Route{"serve": routes(g, true), "arena": arenaweb.Routes(g, nil)} {
		for _, r := range table {
			route := fmt.Sprintf("route of %s %s %s", command, r.Method, placeholder.ReplaceAllString(r.Path, "{}"))
			fmt.Println(route)
			if r.Access == gate.Public {
				fmt.Println(route, "needs no key")
			}
		}
	}
}
