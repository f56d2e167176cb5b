package web

import (
	"net/http"
	"strconv"
)

// Most proxies retry by HTTP status alone, and some only on a 5xx. To them a gRPC refusal is a 200,
// and a full queue's 429 is final. Such a proxy sends `X-Refuse-With: 503`. Whatever another replica
// might serve then gets 503, and X-Plain-Status has the status to restore if no replica does.
const (
	refuseWithHeader  = "X-Refuse-With"
	plainStatusHeader = "X-Plain-Status"
)

// retriableStatus returns the HTTP status of a retriable failure, whose usual one is plain.
func retriableStatus(reply http.Header, r *http.Request, plain int) int {
	if r.Header.Get(refuseWithHeader) != "503" {
		return plain
	}
	reply.Set(plainStatusHeader, strconv.Itoa(plain))
	return http.StatusServiceUnavailable
}
