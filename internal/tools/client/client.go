// Package client opens connections to a Bora server for the commands that call
// one. What it returns is safe for concurrent use.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// APIKeyVariable is the environment variable that holds the API key.
const APIKeyVariable = "BORA_API_KEY"

// maxReplyBytes leaves room for many long candidates with their logprobs.
const maxReplyBytes = 256 << 20

// Options say how to reach a server.
type Options struct {
	// APIKey, unless empty, is sent as a bearer token.
	APIKey string
	// TLS encrypts a gRPC connection. An HTTP one follows its URL's scheme.
	TLS bool
	// CAFile holds PEM certificates to trust instead of the system's. It implies TLS.
	CAFile string
}

// Dial returns a gRPC connection to HOST:PORT, which is opened at its first call.
func Dial(addr string, options Options) (*grpc.ClientConn, error) {
	if strings.HasPrefix(addr, "http://") || strings.HasPrefix(addr, "https://") {
		return nil, fmt.Errorf("a gRPC address is HOST:PORT, not a URL such as %s", addr)
	}
	transport := insecure.NewCredentials()
	if options.TLS || options.CAFile != "" {
		config, err := options.tlsConfig()
		if err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(config)
	}
	return grpc.NewClient(addr,
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(callKey(options.APIKey)),
		grpc.WithDisableServiceConfig(), // saves a DNS query that is slow on some networks
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)))
}

func (o Options) tlsConfig() (*tls.Config, error) {
	if o.CAFile == "" {
		return &tls.Config{}, nil
	}
	pem, err := os.ReadFile(o.CAFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", o.CAFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}

type callKey string

func (key callKey) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if key == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(key)}, nil
}

// RequireTransportSecurity allows a key without TLS, as on loopback or in a mesh.
func (callKey) RequireTransportSecurity() bool { return false }

// transport keeps a connection open for each of many concurrent callers, so
// that no handshake is timed as part of a request.
func (o Options) transport() (*http.Transport, error) {
	config, err := o.tlsConfig()
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = config
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, 4096
	return transport, nil
}
