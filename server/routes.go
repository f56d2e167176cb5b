package server

import (
	"net/http"
	"net/http/pprof"
	"slices"

	"bora/server/internal/adapters"
	"bora/server/internal/chaiverse"
	"bora/server/internal/gate"
	"bora/server/internal/kserve"
	"bora/server/internal/native"
	"bora/server/internal/openai"
	"bora/server/internal/playground"
	"bora/server/internal/web"
)

// routes is the HTTP port's table.
func routes(g *gate.Gate, withPprof bool) []web.Route {
	page := web.Mount(playground.Handler())
	table := slices.Concat(openai.Routes(g), kserve.Routes(g), chaiverse.Routes(g), native.Routes(g), adapters.Routes(g), []web.Route{
		{Method: http.MethodGet, Path: "/metrics", Access: gate.Public, Handle: web.Mount(g.Metrics())},
		{Method: http.MethodGet, Path: "/", Access: gate.Public, Handle: kserve.WithV1Liveness(g, page)},
		{Method: http.MethodGet, Path: "/playground/{file}", Access: gate.Public, Handle: page},
	})
	if withPprof {
		table = append(table, pprofRoutes()...)
	}
	return table
}

func pprofRoutes() []web.Route {
	route := func(name string, handler http.HandlerFunc) web.Route {
		return web.Route{Method: http.MethodGet, Path: "/debug/pprof/" + name, Access: gate.Admin, Handle: web.Mount(handler)}
	}
	return []web.Route{
		route("", pprof.Index),
		route("cmdline", pprof.Cmdline),
		route("profile", pprof.Profile),
		route("trace", pprof.Trace),
		route("{profile}", pprof.Index),
	}
}
