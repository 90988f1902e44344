// Package kinds caches the custom resources of other projects, and writes their status.
package kinds

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/jobs/apis"
)

// crdTimeout is how long Watch waits for Helm to create a CRD and the RBAC rule to read it.
const crdTimeout = time.Minute

// Object is a decoded custom resource, with a Spec and a Status from the packages under apis. It is immutable.
type Object[Spec, Status any] struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
	// Err is set if the object could not be fully decoded, which another project's CRD may allow.
	Err error `json:"-"`
}

// Kind caches the objects of one custom resource.
type Kind[Spec, Status any] struct {
	client  dynamic.NamespaceableResourceInterface
	version atomic.Uint64

	mu      sync.RWMutex
	objects map[cache.ObjectName]*Object[Spec, Status]
	written map[cache.ObjectName]written
}

// written is the last status patch of an object, and its resourceVersion before and after.
type written struct{ patch, before, after string }

// Watch returns once it has every object: placing pods without their quotas or gangs would be worse than
// not starting. It calls changed at each change, with edited set unless only the object's status has changed.
func Watch[Spec, Status any](
	ctx context.Context, config *rest.Config, resource schema.GroupVersionResource,
	changed func(name cache.ObjectName, edited bool),
) (*Kind[Spec, Status], error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	k := &Kind[Spec, Status]{
		client:  client.Resource(resource),
		objects: map[cache.ObjectName]*Object[Spec, Status]{},
		written: map[cache.ObjectName]written{},
	}
	canList := func(context.Context) (bool, error) {
		_, err = k.client.List(ctx, metav1.ListOptions{Limit: 1})
		return err == nil, nil
	}
	if wait.PollUntilContextTimeout(ctx, time.Second, crdTimeout, true, canList) != nil {
		return nil, fmt.Errorf("reading %s (is its CRD installed?): %w", resource.GroupResource(), err)
	}
	store := func(name cache.ObjectName, object *Object[Spec, Status]) {
		edited := k.set(name, object)
		if edited {
			k.version.Add(1)
		}
		changed(name, edited)
	}
	read := func(raw any) {
		object := new(Object[Spec, Status])
		fields := raw.(*unstructured.Unstructured).Object
		object.Err = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, object)
		object.ManagedFields = nil
		store(cache.MetaObjectToName(raw.(metav1.Object)), object)
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(client, resource, "", 0, nil, nil).Informer()
	// This fails only on an informer that has stopped.
	handler, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    read,
		UpdateFunc: func(_, raw any) { read(raw) },
		DeleteFunc: func(raw any) {
			if name, err := cache.DeletionHandlingObjectToName(raw); err == nil {
				store(name, nil)
			}
		},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
		return nil, ctx.Err()
	}
	return k, nil
}

// set stores an object, or deletes it if now is nil. It reports whether more than the status has changed.
func (k *Kind[Spec, Status]) set(name cache.ObjectName, now *Object[Spec, Status]) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.objects[name]
	k.objects[name] = now
	if now == nil {
		delete(k.objects, name)
		delete(k.written, name)
	}
	return old == nil || now == nil || old.UID != now.UID || old.Generation != now.Generation ||
		!maps.Equal(old.Labels, now.Labels) || !maps.Equal(old.Annotations, now.Annotations)
}

// Version increases each time that an object is edited.
func (k *Kind[Spec, Status]) Version() uint64 { return k.version.Load() }

// Get returns nil if there is no such object.
func (k *Kind[Spec, Status]) Get(name cache.ObjectName) *Object[Spec, Status] {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.objects[name]
}

// List returns all objects, the oldest first.
func (k *Kind[Spec, Status]) List() []*Object[Spec, Status] { return k.ListIn(metav1.NamespaceAll) }

// ListIn returns those of one namespace.
func (k *Kind[Spec, Status]) ListIn(namespace string) (objects []*Object[Spec, Status]) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for name, object := range k.objects {
		if namespace == metav1.NamespaceAll || name.Namespace == namespace {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b *Object[Spec, Status]) int {
		byAge := a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
		return cmp.Or(byAge, cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return objects
}

// SetStatus writes an object's status, unless it is up to date.
func (k *Kind[Spec, Status]) SetStatus(ctx context.Context, object *Object[Spec, Status], status Status) error {
	if equality.Semantic.DeepEqual(object.Status, status) {
		return nil
	}
	value, err := json.Marshal(status)
	if err != nil {
		return err
	}
	name := cache.MetaObjectToName(object)
	patch := fmt.Sprintf(`[{"op":"add","path":"/status","value":%s}]`, value)
	k.mu.RLock()
	last := k.written[name]
	k.mu.RUnlock()
	// Another project's CRD drops the fields that it does not know, and they would be sent for ever.
	if last.patch == patch && (object.ResourceVersion == last.after || object.ResourceVersion == last.before) {
		return nil
	}
	client := k.client.Namespace(name.Namespace)
	stored, err := client.Patch(ctx, name.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{}, "status")
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil && k.objects[name] != nil {
		k.written[name] = written{patch, object.ResourceVersion, stored.GetResourceVersion()}
	}
	return err
}

// Validity returns a copy of an object's conditions, with Valid set to False if there is a problem and True if not.
func Validity(object *metav1.ObjectMeta, conditions []apis.Condition, problem error, now time.Time) []apis.Condition {
	valid := metav1.Condition{
		Type:               "Valid",
		Status:             metav1.ConditionTrue,
		Reason:             "Accepted",
		ObservedGeneration: object.Generation,
	}
	if problem != nil {
		valid.Status = metav1.ConditionFalse
		valid.Reason = "Invalid"
		valid.Message = problem.Error()
	}
	// Another project's CRD may prune the conditions. The time must then be fixed, or the status would never
	// be up to date.
	valid.LastTransitionTime = metav1.NewTime(now.Truncate(time.Second))
	if len(conditions) == 0 {
		valid.LastTransitionTime = object.CreationTimestamp
	}
	var standard []metav1.Condition
	for _, condition := range conditions {
		standard = append(standard, metav1.Condition(condition))
	}
	meta.SetStatusCondition(&standard, valid)
	updated := make([]apis.Condition, len(standard))
	for i, condition := range standard {
		updated[i] = apis.Condition(condition)
	}
	return updated
}
