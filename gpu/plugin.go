package gpu

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/gpu/driver"
	"github.com/headroom-dev/headroom/internal/plan"
)

const pluginSocket = "headroom-gpu.sock"

// Files lists what the plugin may have left on the node.
func Files(cdiDir, pluginDir string) []string {
	return []string{filepath.Join(cdiDir, specFile), filepath.Join(pluginDir, pluginSocket)}
}

// Plugin offers the GPUs to the kubelet. It is not safe for concurrent use.
type Plugin struct {
	host Host
	// dir is the kubelet's device plugin directory.
	dir     string
	record  func(...plan.Record)
	server  *grpc.Server
	service *service
}

// NewPlugin returns a plugin that serves nothing until Sync is called. It calls record for each allocation.
func NewPlugin(host Host, dir string, record func(...plan.Record)) *Plugin {
	return &Plugin{host: host, dir: dir, record: record}
}

// CheckPlugin returns the state that the device plugin should be in. It changes nothing.
func CheckPlugin(v *View, settings api.GPUSettings) api.Feature {
	switch other := v.kubelet.otherPlugin(v.cards); {
	case !settings.DevicePlugin:
		return pluginFeature(api.StateOff, "gpu.devicePlugin is false")
	case !slices.ContainsFunc(v.cards, func(c driver.Card) bool { return c.UUID != "" }):
		return pluginFeature(api.StateUnsupported, "no GPU can be read")
	case other != "":
		reason := other + " hands out the same cards; remove it, or turn gpu.devicePlugin off"
		return pluginFeature(api.StateFailing, reason)
	}
	return pluginFeature(api.StateActive, "the node offers "+api.GPUResource)
}

func pluginFeature(state api.FeatureState, reason string) api.Feature {
	return api.Feature{Name: api.FeatureGPUPlugin, State: state, Reason: reason}
}

// Sync serves the plugin if the wanted state is Active, and otherwise stops it. It returns the actual state.
func (p *Plugin) Sync(ctx context.Context, v *View, wanted api.Feature) api.Feature {
	var err error
	switch wanted.State {
	case api.StateActive:
		err = p.serve(ctx, v)
	case api.StateOff, api.StateObserving:
		p.Stop()
		err = p.removeUnusedSpec(v)
	default:
		p.Stop()
	}
	if err != nil {
		p.Stop()
		return pluginFeature(api.StateFailing, err.Error())
	}
	return wanted
}

// removeUnusedSpec keeps the spec while any container has a card, since one that restarts needs it.
func (p *Plugin) removeUnusedSpec(v *View) error {
	isOurs := func(d kubeletDevice) bool { return d.resource == api.GPUResource }
	allocationsKnown := v.kubeletErr == nil && len(v.cards) > 0
	if allocationsKnown && !slices.ContainsFunc(v.kubelet.allocated, isOurs) {
		return p.host.removeSpec()
	}
	return nil
}

func (p *Plugin) serve(ctx context.Context, v *View) error {
	// A starting kubelet deletes every plugin's socket.
	if _, err := os.Stat(filepath.Join(p.dir, pluginSocket)); err != nil {
		p.Stop()
	}
	if p.server == nil && v.kubeletErr != nil {
		return fmt.Errorf("it cannot tell whether another plugin hands out the cards: %w", v.kubeletErr)
	}
	if err := p.host.writeSpec(v.cards); err != nil {
		return err
	}
	if p.server == nil {
		if err := p.start(ctx, v); err != nil {
			return err
		}
	}
	p.service.update(v)
	return nil
}

func (p *Plugin) start(ctx context.Context, v *View) error {
	socket := filepath.Join(p.dir, pluginSocket)
	_ = os.Remove(socket) // An agent that was killed leaves its socket behind.
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	p.server = grpc.NewServer()
	p.service = &service{host: p.host, record: p.record, view: v, changed: make(chan struct{})}
	deviceplugin.RegisterDevicePluginServer(p.server, p.service)
	go func(server *grpc.Server) { _ = server.Serve(listener) }(p.server)

	conn, err := dial(filepath.Join(p.dir, "kubelet.sock"))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	request := &deviceplugin.RegisterRequest{
		Version: deviceplugin.Version, Endpoint: pluginSocket, ResourceName: api.GPUResource, Options: options(),
	}
	if _, err := deviceplugin.NewRegistrationClient(conn).Register(ctx, request); err != nil {
		return fmt.Errorf("registering with the kubelet: %w", err)
	}
	return nil
}

// Stop stops serving. Running containers keep their cards.
func (p *Plugin) Stop() {
	if p.server != nil {
		p.server.Stop()
		p.server = nil
		p.service = nil
	}
}
