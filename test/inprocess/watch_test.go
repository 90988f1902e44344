package inprocess

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// watchStream is a watch's response. It waits on a channel, since the fake clock stands still
// while anything waits on a socket.
type watchStream struct {
	ctx    context.Context
	cancel func()
	events chan []byte
	unread []byte
}

// watch starts with the objects that exist, as client-go asks it to.
func (s *apiServer) watch(r *http.Request, resource string) *watchStream {
	w := &watchStream{events: make(chan []byte, 1000)}
	w.ctx, w.cancel = context.WithCancel(r.Context())
	for _, o := range s.objects[resource] {
		w.send(watch.Added, o)
	}
	end := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: strconv.Itoa(s.version),
		Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	}}
	end.SetGroupVersionKind(kindOf(resource))
	w.send(watch.Bookmark, end)
	s.watches[resource] = append(s.watches[resource], w)
	return w
}

func (w *watchStream) send(change watch.EventType, o runtime.Object) {
	data, _ := json.Marshal(metav1.WatchEvent{Type: string(change), Object: runtime.RawExtension{Object: o}})
	w.events <- data
}

func (w *watchStream) Read(into []byte) (int, error) {
	if len(w.unread) == 0 {
		select {
		case w.unread = <-w.events:
		case <-w.ctx.Done():
			return 0, io.EOF
		}
	}
	n := copy(into, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *watchStream) Close() error {
	w.cancel()
	return nil
}
