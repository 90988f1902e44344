package gpu

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/test/fixture"
)

const library = "usr/lib64/libnvidia-ml.so.550.1"

// node has the real helper, the stand-in library and a mock kubelet. test/e2e has the real one.
type node struct {
	*testing.T
	fixture.Tree
	podresources.UnimplementedPodResourcesListerServer
	deviceplugin.UnimplementedRegistrationServer
	host    Host
	monitor *Monitor
	now     time.Time

	mu             sync.Mutex
	offered, given []*podresources.ContainerDevices
	registrations  int
}

func (n *node) List(
	context.Context, *podresources.ListPodResourcesRequest,
) (*podresources.ListPodResourcesResponse, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	containers := []*podresources.ContainerResources{{Name: "main", Devices: n.given}}
	return &podresources.ListPodResourcesResponse{PodResources: []*podresources.PodResources{
		{Namespace: "ml", Name: "train", Containers: containers},
	}}, nil
}

func (n *node) GetAllocatableResources(
	context.Context, *podresources.AllocatableResourcesRequest,
) (*podresources.AllocatableResourcesResponse, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return &podresources.AllocatableResourcesResponse{Devices: n.offered}, nil
}

func (n *node) Register(context.Context, *deviceplugin.RegisterRequest) (*deviceplugin.Empty, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.registrations++
	return new(deviceplugin.Empty), nil
}

// devices sets what NVIDIA's plugin offers and has handed out.
func (n *node) devices(offered []string, given ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.offered = []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: offered}}
	n.given = []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: given}}
}

func newNode(t *testing.T) *node {
	t.Helper()
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("the helper and the stand-in library need gcc")
	}
	n := &node{T: t, Tree: fixture.New(t), now: time.Unix(1_800_000_000, 0)}
	n.host = Host{
		Sys:        n.Root + "/sys",
		KubeletDir: n.Root,
		CDIDir:     n.Root + "/cdi",
		DriverRoot: n.Root,
		Helper:     n.Root + "/helper",
	}
	n.build("env", "CGO_ENABLED=1", "go", "build", "-o", n.host.Helper, "../cmd/headroom-nvml")
	n.monitor = NewMonitor(n.host)
	t.Cleanup(n.monitor.Close)

	server := grpc.NewServer()
	t.Cleanup(server.Stop)
	podresources.RegisterPodResourcesListerServer(server, n)
	deviceplugin.RegisterRegistrationServer(server, n)
	n.Write("pod-resources/.keep", "")
	for _, socket := range []string{"/pod-resources/kubelet.sock", "/kubelet.sock"} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", n.Root+socket)
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = server.Serve(listener) }()
	}
	return n
}

func (n *node) build(program string, args ...string) {
	n.Helper()
	if out, err := exec.CommandContext(n.Context(), program, args...).CombinedOutput(); err != nil {
		n.Fatalf("%v: %s", err, out)
	}
}

func (n *node) install(cards ...string) {
	n.Helper()
	n.Write(library+".conf", strings.Join(cards, "\n"))
	if info, err := os.Stat(n.Root + "/" + library); err != nil || info.Size() < 100 {
		n.build("gcc", "-shared", "-fPIC", "-o", n.Root+"/"+library, "testdata/nvml.c")
	}
}

func (n *node) expect(state api.FeatureState, inReason string) *View {
	n.Helper()
	n.now = n.now.Add(searchInterval)
	v := n.monitor.Read(n.Context(), n.now)
	if v.Feature.State != state || !strings.Contains(v.Feature.Reason, inReason) {
		n.Fatalf("got %+v, not %s with %q", v.Feature, state, inReason)
	}
	return v
}

func TestFaults(t *testing.T) {
	n := newNode(t)
	n.expect(api.StateUnsupported, "no NVIDIA GPU")
	n.Write("sys/bus/pci/devices/0000:00:02.0/modalias", "pci:v000010DEd000020B0sv000010DEsd0000134Fbc03sc02i00")
	n.Write("usr/lib64/libnvidia-ml.so.1/a folder", "")
	n.expect(api.StateFailing, "cannot be read: the node has no libnvidia-ml.so")
	n.Write(library, "not a library")
	n.monitor.host.Helper += "-not-built"
	n.expect(api.StateUnsupported, "takes cgo to build")
	n.monitor.host.Helper = n.host.Helper
	n.expect(api.StateFailing, "cannot be loaded")
	n.install()
	n.Remove(library + ".conf")
	n.expect(api.StateFailing, "Driver Not Loaded")

	n.install("1 ok 10 0", "2 ok 20 0", "3 ok 30 0")
	n.expect(api.StateActive, "GPUs: 3")
	n.install("1 lost 10 0", "2 ok 20 0", "3 ecc 30 0")
	v := n.expect(api.StateActive, "GPU-00000001 is unfit: GPU is lost")
	g := v.GPUs
	if g[0].Free || !g[1].Free || !strings.Contains(g[2].Problem, "memory errors") ||
		*v.Use[g[1].UUID].UtilizationPercent != 20 {
		t.Errorf("got %+v", g)
	}
	n.install("1 crash 0 0")
	n.expect(api.StateFailing, "the NVML helper ended (exit status 139)")
	n.install("1 hang 0 0")
	n.monitor.timeout = 200 * time.Millisecond
	n.expect(api.StateFailing, "has not answered")
	n.monitor.timeout = time.Minute
	n.install("1 ok 10 0", "2 ok 20 0", "3 ok 30 0")
	if v := n.expect(api.StateActive, "GPUs: 3"); !v.GPUs[0].Free {
		t.Errorf("it did not recover: %+v", v.GPUs)
	}
}

func TestLinksOwnersAndMIG(t *testing.T) {
	n := newNode(t)
	n.install("1 ok 0 0 2 2", "2 ok 0 0 1 1", "8 ok 0 6", "9 ok 0 6", "10 mig 0 0")
	n.Write("sys/bus/pci/devices/0000:00:08.0/numa_node", "1")
	n.devices(nil, "GPU-00000008::3", "MIG-00000099")
	v := n.expect(api.StateActive, "GPUs: 5")
	for i, want := range map[int]string{
		0: "[{0 false } {2 false HostBridge} {0 false System} {0 false System} {0 false System}]",
		2: "[{0 false System} {0 false System} {0 false } {6 true HostBridge} {0 false HostBridge}]",
	} {
		if got := fmt.Sprint(v.GPUs[i].Links); got != want {
			t.Errorf("GPU %d has the links %s", i, got)
		}
	}
	split := v.GPUs[4]
	if !split.MIG || split.Free || len(split.Instances) != 1 || split.Instances[0].Memory.String() != "10Gi" ||
		len(split.Instances[0].Owners) != 1 || v.Use[split.UUID].UtilizationPercent != nil {
		t.Errorf("got %+v", split)
	}
	nodes, known := v.Near("ml", "train")
	if !known || fmt.Sprint(nodes) != "[1]" || v.GPUs[2].Free || !v.GPUs[3].Free {
		t.Errorf("the pod is near %v, and the GPUs are %+v", nodes, v.GPUs)
	}
}

func TestPluginKeepsAwayFromARival(t *testing.T) {
	n := newNode(t)
	n.install("1 ok 0 0", "2 ok 0 0", "3 mig 0 0")
	plugin := NewPlugin(n.host, n.Root, func(...plan.Record) {})
	settings := api.DefaultSettings()
	t.Cleanup(plugin.Stop)
	sync := func(state api.FeatureState, inReason string, registrations int) *View {
		t.Helper()
		v := n.expect(api.StateActive, "")
		f := plugin.Sync(t.Context(), v, CheckPlugin(v, settings.GPU))
		_, err := os.Stat(n.Root + "/" + pluginSocket)
		n.mu.Lock()
		defer n.mu.Unlock()
		noSocket := state == api.StateActive && err != nil
		if f.State != state || !strings.Contains(f.Reason, inReason) || n.registrations != registrations || noSocket {
			t.Errorf("got %+v after %d registrations (%v)", f, n.registrations, err)
		}
		return v
	}
	sync(api.StateOff, "", 0)
	settings.GPU.DevicePlugin = true
	n.devices([]string{"0", "1"}, "1")
	sync(api.StateFailing, "the device plugin for nvidia.com/gpu", 0)

	// The rival has gone, but one of its pods still runs.
	n.devices(nil, "1")
	v := sync(api.StateActive, "", 1)
	if d := v.devices(); len(d) != 2 || d[0].Health != deviceplugin.Healthy || d[1].Health != deviceplugin.Unhealthy {
		t.Errorf("it offers %v", d)
	}
	n.Write("etc/cdi/nvidia.yaml", "kind: nvidia.com/gpu\ndevices:\n- name: GPU-00000002")
	ours := n.host.cdiName(v.cards[0])
	theirs := n.host.cdiName(v.cards[1])
	if ours != "headroom.dev/gpu=GPU-00000001" || theirs != "nvidia.com/gpu=GPU-00000002" {
		t.Errorf("the CDI names are %s and %s", ours, theirs)
	}
	n.Remove(pluginSocket)
	sync(api.StateActive, "", 2)
	n.devices([]string{"GPU-00000001"})
	sync(api.StateFailing, "hands out the same cards", 2)
	if plugin.server != nil {
		t.Error("it serves on beside a rival")
	}
}

func TestUtilisationWindows(t *testing.T) {
	h := new(history)
	start := time.Unix(1_800_000_000, 0)
	for i := range 360 {
		percent := new(uint32(10))
		if i >= 350 {
			percent = new(uint32(100))
		}
		// Every other reading is missed.
		if i%2 == 1 {
			h.add(start.Add(time.Duration(i)*sampleInterval), percent)
		}
	}
	got := fmt.Sprint(h.windows()[:2])
	if !strings.Contains(got, " 30 25 10 100 100 [0 25 0 0 0 0 0 0 0 5]") ||
		!strings.Contains(got, " 180 13 10 10 100 ") {
		t.Errorf("got %s", got)
	}
}
