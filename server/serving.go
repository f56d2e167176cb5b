package server

import (
	"bora/internal/predict"
	"bora/internal/serving"
	"bora/internal/tools/arena"
	"bora/server/internal/arenaweb"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

func init() {
	serving.Ready = func(ports serving.Ports, service predict.Service) { ports.(*Server).gate.Open(service) }
	serving.ListenArena = func(config any, service arena.Service) (serving.Ports, error) {
		return listenArena(config.(Config), service)
	}
}

func listenArena(config Config, service arena.Service) (*Server, error) {
	return open(config, standardLimits, []address{{"HTTP", config.HTTPAddr}}, func(g *gate.Gate) ([]web.Route, []web.Service) {
		g.OpenWithoutModel()
		return arenaweb.Routes(g, service), nil
	})
}
