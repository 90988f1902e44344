package gpu

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// service implements the device plugin API. It answers from the latest View, and never calls the driver.
type service struct {
	deviceplugin.UnimplementedDevicePluginServer
	host   Host
	record func(...plan.Record)

	mu   sync.Mutex
	view *View
	// changed is closed when view is replaced.
	changed chan struct{}
}

func options() *deviceplugin.DevicePluginOptions {
	return &deviceplugin.DevicePluginOptions{GetPreferredAllocationAvailable: true}
}

func (s *service) update(v *View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.view = v
	s.changed = make(chan struct{})
}

func (s *service) current() (*View, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view, s.changed
}

func (*service) GetDevicePluginOptions(
	context.Context, *deviceplugin.Empty,
) (*deviceplugin.DevicePluginOptions, error) {
	return options(), nil
}

func (s *service) ListAndWatch(_ *deviceplugin.Empty, stream deviceplugin.DevicePlugin_ListAndWatchServer) error {
	same := func(a, b *deviceplugin.Device) bool { return a.ID == b.ID && a.Health == b.Health }
	var sent []*deviceplugin.Device
	for first := true; ; first = false {
		v, changed := s.current()
		devices := v.devices()
		if first || !slices.EqualFunc(sent, devices, same) {
			if err := stream.Send(&deviceplugin.ListAndWatchResponse{Devices: devices}); err != nil {
				return err
			}
			sent = devices
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// devices lists the cards to offer. One that a container still holds through another plugin is marked unhealthy,
// so that the kubelet does not allocate it again.
func (v *View) devices() (devices []*deviceplugin.Device) {
	for i, gpu := range v.GPUs {
		if gpu.UUID == "" || gpu.MIG {
			continue
		}
		device := &deviceplugin.Device{ID: gpu.UUID, Health: deviceplugin.Healthy}
		fromOtherPlugin := func(d kubeletDevice) bool { return d.resource != api.GPUResource && d.isCard(v.cards[i]) }
		if gpu.Problem != "" || slices.ContainsFunc(v.kubelet.allocated, fromOtherPlugin) {
			device.Health = deviceplugin.Unhealthy
		}
		if gpu.NUMANode != nil {
			device.Topology = &deviceplugin.TopologyInfo{Nodes: []*deviceplugin.NUMANode{{ID: int64(*gpu.NUMANode)}}}
		}
		devices = append(devices, device)
	}
	return devices
}

func (v *View) indexes(uuids []string) (indexes []int) {
	for i, gpu := range v.GPUs {
		if slices.Contains(uuids, gpu.UUID) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// GetPreferredAllocation never fails, since that would fail the pod. Given an empty answer, the kubelet chooses.
func (s *service) GetPreferredAllocation(
	_ context.Context, request *deviceplugin.PreferredAllocationRequest,
) (*deviceplugin.PreferredAllocationResponse, error) {
	v, _ := s.current()
	response := new(deviceplugin.PreferredAllocationResponse)
	for _, r := range request.GetContainerRequests() {
		answer := new(deviceplugin.ContainerPreferredAllocationResponse)
		free := v.indexes(r.GetAvailableDeviceIDs())
		required := v.indexes(r.GetMustIncludeDeviceIDs())
		for _, i := range Choose(v.GPUs, free, required, int(r.GetAllocationSize())) {
			answer.DeviceIDs = append(answer.DeviceIDs, v.GPUs[i].UUID)
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return response, nil
}

func (s *service) Allocate(
	_ context.Context, request *deviceplugin.AllocateRequest,
) (*deviceplugin.AllocateResponse, error) {
	v, _ := s.current()
	response := new(deviceplugin.AllocateResponse)
	for _, r := range request.GetContainerRequests() {
		answer := new(deviceplugin.ContainerAllocateResponse)
		chosen := v.indexes(r.GetDevicesIds())
		score := 0
		if len(chosen) != len(r.GetDevicesIds()) {
			return nil, fmt.Errorf("not all of %v are GPUs of this node", r.GetDevicesIds())
		}
		for n, i := range chosen {
			answer.CdiDevices = append(answer.CdiDevices, &deviceplugin.CDIDevice{Name: s.host.cdiName(v.cards[i])})
			for _, j := range chosen[:n] {
				score += Score(v.GPUs[i].Links[j])
			}
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
		// The kubelet does not say which pod it asks for.
		s.record(plan.Record{
			Time:   time.Now(),
			Action: plan.ActionAllocate,
			File:   api.GPUResource,
			New:    strings.Join(r.GetDevicesIds(), ","),
			Policy: api.FeatureGPUPlugin,
			Reason: plan.Reason{Rule: fmt.Sprintf("the best-connected free GPUs, whose links score %d", score)},
		})
	}
	return response, nil
}
