package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/cli/manifests"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

// koordinatorObjects is what there is to import. Any of it may be missing.
type koordinatorObjects struct {
	configMap      *corev1.ConfigMap
	namespaceLists []*corev1.ConfigMap
	profiles       []koordinator.Profile
	// notes names what was given or found, and is not imported.
	notes []string
}

func (found *koordinatorObjects) isEmpty() bool {
	return found.configMap == nil && len(found.namespaceLists)+len(found.profiles) == 0
}

func (found *koordinatorObjects) note(format string, args ...any) {
	found.notes = append(found.notes, fmt.Sprintf(format, args...))
}

// add takes a ConfigMap. Of those with settings it keeps the first.
func (found *koordinatorObjects) add(m *corev1.ConfigMap) {
	switch {
	case m.Name == koordinator.NamespaceListsName:
		found.namespaceLists = append(found.namespaceLists, m)
	case found.configMap == nil:
		found.configMap = m
	default:
		found.note("ConfigMap %s is not imported, since %s is; give it in a file of its own",
			m.Name, found.configMap.Name)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(m.BinaryData)) {
		found.note("%s is left out: Koordinator does not read binaryData", key)
	}
}

func (found *koordinatorObjects) convert() (*koordinator.Imported, error) {
	imported, err := koordinator.Import(cmp.Or(found.configMap, new(corev1.ConfigMap)).Data)
	if err != nil {
		return nil, err
	}
	for _, m := range found.namespaceLists {
		notes, err := koordinator.NamespaceListNotes(m.Data)
		if err != nil {
			return nil, err
		}
		imported.Notes = append(imported.Notes, notes...)
	}
	for _, profile := range found.profiles {
		imported.Notes = append(imported.Notes, profile.Notes()...)
	}
	imported.Notes = append(imported.Notes, found.notes...)
	return imported, nil
}

// koordinatorObjects reads from the file in args, or else from the cluster.
func (k *kube) koordinatorObjects(cmd *cobra.Command, args []string) (*koordinatorObjects, error) {
	if len(args) == 0 {
		return k.koordinatorObjectsInCluster(cmd)
	}
	text, err := readFile(cmd, args[0])
	if err != nil {
		return nil, err
	}
	documents, err := manifests.Read(args[0], text)
	if err != nil {
		return nil, err
	}
	return koordinatorObjectsAmong(args[0], manifests.Objects(documents))
}

func koordinatorObjectsAmong(file string, objects []*manifests.Object) (*koordinatorObjects, error) {
	if len(objects) == 0 {
		return nil, fmt.Errorf("%s: it has no Kubernetes object", file)
	}
	places := koordinator.ConfigMaps()
	var chosen []*manifests.Object
	for _, name := range []string{places[0].Name, places[1].Name, koordinator.NamespaceListsName} {
		o, err := findConfigMap(objects, name)
		if err != nil {
			return nil, err
		}
		if o != nil {
			chosen = append(chosen, o)
		}
	}
	if only := onlyConfigMap(objects); only != nil {
		chosen = []*manifests.Object{only}
	}
	found := new(koordinatorObjects)
	for _, o := range chosen {
		m, err := decodeConfigMap(o)
		if err != nil {
			return nil, err
		}
		found.add(m)
	}
	isChosen := func(o *manifests.Object) bool { return slices.Contains(chosen, o) }
	others := slices.DeleteFunc(slices.Clone(objects), isChosen)
	if err := found.addProfiles(others); err != nil {
		return nil, err
	}
	if found.isEmpty() {
		return nil, noConfigMap(file, objects, places[0].Name, places[1].Name)
	}
	return found, nil
}

// addProfiles takes the profiles among some objects, and notes the rest.
func (found *koordinatorObjects) addProfiles(objects []*manifests.Object) error {
	for _, o := range objects {
		if o.Kind != koordinator.ProfileKind {
			found.note("%s is not imported", o)
			continue
		}
		profile, err := manifests.Decode[koordinator.Profile](o)
		if err != nil {
			return fmt.Errorf("%s: %s: %w", o.Where(), o, err)
		}
		found.profiles = append(found.profiles, profile)
	}
	return nil
}

func (k *kube) koordinatorObjectsInCluster(cmd *cobra.Command) (*koordinatorObjects, error) {
	c, err := k.connect()
	if err != nil {
		return nil, err
	}
	found := new(koordinatorObjects)
	if err := found.addClusterProfiles(cmd, c); err != nil && !apierrors.IsNotFound(err) {
		cmd.PrintErrln("Warning: the ClusterColocationProfiles could not be read:", plaintext.Line(err.Error()))
	}
	get := func(namespace, name string) error {
		m, err := c.CoreV1().ConfigMaps(namespace).Get(cmd.Context(), name, metav1.GetOptions{})
		if err == nil {
			found.add(m)
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s/%s could not be read: %w", namespace, name, err)
		}
		return nil
	}
	given := k.overrides.Context.Namespace
	places := koordinator.ConfigMaps()
	for _, place := range places {
		err := get(cmp.Or(given, place.Namespace), place.Name)
		if err != nil && found.configMap == nil {
			return nil, err
		} else if err != nil {
			found.note("%v", err)
		}
	}
	// The lists need not be beside the settings, so -n adds a namespace to look in.
	namespaces := []string{places[0].Namespace, places[1].Namespace}
	if given != "" && !slices.Contains(namespaces, given) {
		namespaces = append(namespaces, given)
	}
	for _, namespace := range namespaces {
		if err := get(namespace, koordinator.NamespaceListsName); err != nil {
			found.note("%v", err)
		}
	}
	if found.isEmpty() {
		return nil, fmt.Errorf("the cluster has neither %s nor %s; give -n, or a file", places[0].Name, places[1].Name)
	}
	if found.configMap == nil {
		found.note("the cluster has neither %s nor %s, so no setting is imported", places[0].Name, places[1].Name)
	}
	return found, cmd.Context().Err()
}

func (found *koordinatorObjects) addClusterProfiles(cmd *cobra.Command, c *remote.Cluster) error {
	request := c.CoreV1().RESTClient().Get().AbsPath(koordinator.ProfilesPath).SetHeader("Accept", "application/json")
	list, err := request.DoRaw(cmd.Context())
	if err != nil {
		return err
	}
	documents, err := manifests.Read("the cluster's list", list)
	if err != nil {
		return err
	}
	return found.addProfiles(manifests.Objects(documents))
}
