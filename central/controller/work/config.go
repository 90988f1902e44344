package work

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/configtext"
)

// WatchConfig returns an informer, for the caller to run, which calls changed with each valid configuration. An invalid
// one is only logged, since the agents report it in an Event and in every NodeMetric.
func (c Cluster) WatchConfig(changed func(api.Config)) (cache.SharedIndexInformer, error) {
	byName := func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + api.ConfigMapName }
	informer := coreinformers.NewFilteredConfigMapInformer(c.Client, c.Namespace, 0, nil, byName)
	_, err := informer.AddEventHandler(Handler(func(_, m *corev1.ConfigMap) {
		if m == nil {
			return
		}
		text, err := configtext.Of(m)
		var config api.Config
		if err == nil {
			config, err = api.ParseConfig([]byte(text))
		}
		if err != nil {
			klog.ErrorS(err, "Keeping the last good configuration", "configMap", klog.KObj(m))
			return
		}
		changed(config)
	}))
	return informer, err
}
