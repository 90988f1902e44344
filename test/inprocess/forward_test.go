package inprocess

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	clientwebsocket "k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// forwardPort connects the command to the agent's records over a pipe, since client-go's WebSocket takes no dialer.
func (u userAPI) forwardPort(r *http.Request) (*http.Response, error) {
	holder, isWebSocket := u.replaced.(*clientwebsocket.RoundTripper)
	if !isWebSocket {
		return nil, errors.New("only a WebSocket can be forwarded")
	}
	near, far := net.Pipe()
	go u.serveTunnel(far)
	dialer := websocket.Dialer{
		Subprotocols:   r.Header.Values(wsstream.WebSocketProtocolHeader),
		NetDialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil },
	}
	conn, response, err := dialer.DialContext(r.Context(), "ws://"+r.URL.Host, nil)
	holder.Conn = conn
	return response, err
}

// serveTunnel reports no error, since the command sees each as a connection that has closed.
func (u userAPI) serveTunnel(pipe net.Conn) {
	defer func() { _ = pipe.Close() }()
	request, err := http.ReadRequest(bufio.NewReader(pipe))
	if err != nil {
		return
	}
	upgrader := websocket.Upgrader{Subprotocols: websocket.Subprotocols(request)}
	socket, err := upgrader.Upgrade(hijackable{httptest.NewRecorder(), pipe}, request, nil)
	if err != nil {
		return
	}
	tunnel := portforward.NewTunnelingConnection("server", socket)
	conn, err := spdy.NewServerConnection(tunnel, func(stream httpstream.Stream, accepted <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
			go u.serveStream(stream, accepted)
		}
		return nil
	})
	if err == nil {
		<-conn.CloseChan()
	}
}

func (u userAPI) serveStream(stream httpstream.Stream, accepted <-chan struct{}) {
	<-accepted
	defer func() { _ = stream.Close() }()
	if request, err := http.ReadRequest(bufio.NewReader(stream)); err == nil {
		response := u.askAgent("127.0.0.1:"+stream.Headers().Get(corev1.PortHeader), request)
		_ = response.Write(stream)
		_ = response.Body.Close()
	}
}

type hijackable struct {
	http.ResponseWriter
	conn net.Conn
}

func (h hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(bufio.NewReader(h.conn), bufio.NewWriter(h.conn)), nil
}
