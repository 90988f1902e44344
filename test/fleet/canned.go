package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/qos"
)

const podsPerNode, nodesPerPage, teams = 40, 25, 100

// canned has the encoded pages of each resource.
type canned map[string][][]byte

// Canned stands in for the API server of a cluster that is too large for the lab's. It has a node for every 40 pods, in
// four pools, and a third of the pods are Jobs'. It answers only lists, and ignores their limits.
func Canned(pods int) (http.Handler, error) {
	c := canned{}
	random := rand.New(rand.NewPCG(3, 3))
	encoder := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	codec := scheme.Codecs.EncoderForVersion(encoder, corev1.SchemeGroupVersion)
	pages := pods / podsPerNode / nodesPerPage
	for page := range pages {
		var next metav1.ListMeta
		if page+1 < pages {
			next.Continue = strconv.Itoa(page + 1)
		}
		nodeList, podList := &corev1.NodeList{ListMeta: next}, &corev1.PodList{ListMeta: next}
		reports := api.NodeMetricList{ListMeta: next}
		for i := range nodesPerPage {
			node, onNode, report := cannedNode(page*nodesPerPage+i, random)
			nodeList.Items = append(nodeList.Items, node)
			podList.Items = append(podList.Items, onNode...)
			reports.Items = append(reports.Items, api.NodeMetric{ObjectMeta: node.ObjectMeta, Status: report})
		}
		nodePage, nodeErr := runtime.Encode(codec, nodeList)
		podPage, podErr := runtime.Encode(codec, podList)
		reportPage, reportErr := json.Marshal(reports)
		if err := errors.Join(nodeErr, podErr, reportErr); err != nil {
			return nil, err
		}
		c["nodes"] = append(c["nodes"], nodePage)
		c["pods"] = append(c["pods"], podPage)
		c["nodemetrics"] = append(c["nodemetrics"], reportPage)
	}
	waiting := cannedPod(0, "", workload.Amount{})
	waiting.Name = "waiting"
	waiting.Status.Phase = corev1.PodPending
	waiting.Spec.Containers[0].Resources.Requests = workload.Amount{CPU: 99_000}.Lent()
	text, err := runtime.Encode(codec, &waiting)
	c["waiting"] = [][]byte{text}
	return c, err
}

func cannedNode(index int, random *rand.Rand) (node corev1.Node, pods []corev1.Pod, report api.NodeMetricStatus) {
	size := workload.Amount{CPU: 32_000, Memory: 128 << 30}
	node.Name = fmt.Sprintf("ip-10-%d-%d-17.eu-central-1.compute.internal", index/250, index%250)
	node.Labels = map[string]string{"eks.amazonaws.com/nodegroup": fmt.Sprint("pool-", index%4)}
	node.Status.Allocatable = size.Native()
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
	node.Status.Images = slices.Repeat([]corev1.ContainerImage{{Names: []string{strings.Repeat("x", 150)}}}, 50)
	load := Load{Pods: map[*corev1.Pod]workload.Amount{}, Lendable: size.Times(0.5)}
	for i := range podsPerNode {
		request := size.Times(float64(1+random.IntN(8)) / 220)
		pod := cannedPod(index*podsPerNode+i, node.Name, request)
		load.Pods[&pod] = request.Times(0.4)
		pods = append(pods, pod)
	}
	report = load.status(size)
	for _, info := range qos.Policies() {
		const reason = "no protected pod stalls behind batch work, and batch work needs no limit"
		report.Features = append(report.Features, api.Feature{Name: info.Name, State: api.StateActive, Reason: reason})
	}
	return node, pods, report
}

// cannedPod takes about 3 KiB as protobuf.
func cannedPod(index int, node string, request workload.Amount) corev1.Pod {
	owner := metav1.OwnerReference{Kind: "ReplicaSet", Name: fmt.Sprint("web-", index%9001), Controller: new(true)}
	if index%3 == 0 {
		owner.Kind = "Job"
	}
	fields := metav1.NewFieldsV1(`{"f:` + strings.Repeat("x", 2000) + `":{}}`)
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: fmt.Sprint("team-", index%9001%teams), Name: fmt.Sprintf("%s-%x", owner.Name, index),
			UID: types.UID(fmt.Sprintf("%036d", index)), OwnerReferences: []metav1.OwnerReference{owner},
			Labels:        map[string]string{"app": owner.Name, "version": "1"},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "kubelet", FieldsV1: fields}},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Name: "main", Image: "example.com/web:1",
			Resources: corev1.ResourceRequirements{Requests: request.Native()},
			Env:       slices.Repeat([]corev1.EnvVar{{Name: "SOME_SETTING", Value: "some value"}}, 15),
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

func (c canned) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	query := request.URL.Query()
	name := path.Base(request.URL.Path)
	fields := query.Get("fieldSelector")
	selectsNone := query.Get("labelSelector") != "" || strings.Contains(fields, "spec.nodeName=")
	page, _ := strconv.Atoi(query.Get("continue"))
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	switch pages := c[name]; {
	case page < len(pages) && !selectsNone:
		if name != "nodemetrics" {
			w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		}
		_, _ = w.Write(pages[page])
	case strings.HasSuffix(name, "s"):
		_, _ = w.Write([]byte("{}"))
	default:
		http.NotFound(w, request)
	}
}
