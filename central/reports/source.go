package reports

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/headroom-dev/headroom/api"
)

// pageSize bounds how many whole reports are in memory at once.
const pageSize = 200

// Digest is what is kept of a report.
type Digest interface{ Metric | Topology | Usage }

// Source reads one kind of report from the API server, as digests of type D.
type Source[D Digest] struct {
	// Changed, if it is set, is called by Watch for each report that comes, changes or goes.
	Changed func(node string, digest *D)

	resource  string
	listWatch *cache.ListWatch
	kind      runtime.Object
	digest    func(runtime.Object) *D
}

// Metrics is the source of NodeMetrics.
func Metrics(config *rest.Config) (*Source[Metric], error) {
	return newSource(config, "nodemetrics", new(api.NodeMetric), DigestMetric)
}

// Topologies is the source of NodeTopologies.
func Topologies(config *rest.Config) (*Source[Topology], error) {
	return newSource(config, "nodetopologies", new(api.NodeTopology), DigestTopology)
}

// Client is for all of Headroom's resources.
func Client(config *rest.Config) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := api.AddToScheme(scheme); err != nil {
		return nil, err
	}
	c := rest.CopyConfig(config)
	c.APIPath = "/apis"
	c.GroupVersion = &schema.GroupVersion{Group: api.Group, Version: api.Version}
	// The scheduler asks for protobuf, which custom resources do not have.
	c.ContentType = runtime.ContentTypeJSON
	c.AcceptContentTypes = runtime.ContentTypeJSON
	c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(c)
}

func newSource[D Digest, R runtime.Object](
	config *rest.Config, resource string, kind R, digest func(R) *D,
) (*Source[D], error) {
	client, err := Client(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the client for %s: %w", resource, err)
	}
	return &Source[D]{
		resource:  resource,
		kind:      kind,
		listWatch: cache.NewFilteredListWatchFromClient(client, resource, "", func(*metav1.ListOptions) {}),
		digest:    func(object runtime.Object) *D { return digest(object.(R)) },
	}, nil
}

// digested wraps a digest with its report's name, so that an informer or a pager can hold it.
type digested[D Digest] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	digest *D
}

// DeepCopyObject shares the digest, which is immutable.
func (d *digested[D]) DeepCopyObject() runtime.Object {
	clone := *d
	return &clone
}

func (s *Source[D]) trim(object runtime.Object) *digested[D] {
	if done, ok := object.(*digested[D]); ok {
		return done
	}
	m := object.(metav1.Object)
	return &digested[D]{
		ObjectMeta: metav1.ObjectMeta{Name: m.GetName(), ResourceVersion: m.GetResourceVersion()},
		digest:     s.digest(object),
	}
}

func (s *Source[D]) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	// With a resource version, the API server may ignore the limit.
	options.ResourceVersion = ""
	options.ResourceVersionMatch = ""
	options.Limit = pageSize
	list, err := s.listWatch.ListWithContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("listing %s.%s: %w", s.resource, api.Group, err)
	}
	m := list.(metav1.ListInterface)
	trimmed := &metainternalversion.List{
		ListMeta: metav1.ListMeta{ResourceVersion: m.GetResourceVersion(), Continue: m.GetContinue()},
	}
	return trimmed, meta.EachListItem(list, func(object runtime.Object) error {
		trimmed.Items = append(trimmed.Items, s.trim(object))
		return nil
	})
}

// List returns every report, by its node's name.
func (s *Source[D]) List(ctx context.Context) (map[string]*D, error) {
	all := map[string]*D{}
	return all, pager.New(s.page).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		d := s.trim(object)
		all[d.Name] = d.digest
		return nil
	})
}
