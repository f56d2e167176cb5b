package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"bora/server/internal/slowclients"
)

// crowdSlowly keeps the memory for connections full until stop is closed, with clients of every
// kind that send a little and pause.
func (s *server) crowdSlowly(ctx context.Context, perSecond int, stop <-chan struct{}) error {
	const atOnce = 3000
	if perSecond <= 0 {
		return nil
	}
	var crowd []net.Conn
	defer func() {
		for _, conn := range crowd {
			conn.Close()
		}
	}()
	kinds := slowclients.Kinds(apiKey)
	for opened, tick := 0, time.Tick(time.Second/time.Duration(perSecond)); ; opened++ {
		select {
		case <-stop:
			m, err := s.metrics(ctx)
			fmt.Printf("\n%d slow connections beside the bursts; %.0f connections and requests were shed\n", opened, m["bora_connections_shed_total"])
			if err == nil && m["bora_connections_shed_total"] == 0 {
				err = errors.New("the slow connections never reached their limit")
			}
			return err
		case <-tick:
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(s.url, "http://"))
		if err != nil {
			return err
		}
		if crowd = append(crowd, conn); len(crowd) > atOnce {
			crowd[0].Close()
			crowd = crowd[1:]
		}
		// The server may shed it before it has sent all.
		go func() { _, _ = io.WriteString(conn, kinds[opened%len(kinds)].Sends) }()
	}
}
