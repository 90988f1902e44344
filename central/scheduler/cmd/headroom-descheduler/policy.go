package main

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	deschedulerapi "sigs.k8s.io/descheduler/pkg/api"
	"sigs.k8s.io/descheduler/pkg/descheduler"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"
)

// checkPolicy finds the strategies that cannot run. Upstream finds them only as the leader, and then stays Ready and
// runs nothing.
func checkPolicy(file string, config *rest.Config, registry pluginregistry.Registry) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	policy, err := descheduler.LoadPolicyConfig(file, client, registry)
	if err != nil || policy == nil {
		return err
	}
	for _, profile := range policy.Profiles {
		enabled := profile.Plugins
		if err := errors.Join(
			checkPoint[frameworktypes.DeschedulePlugin](profile, "deschedule", enabled.Deschedule, registry),
			checkPoint[frameworktypes.BalancePlugin](profile, "balance", enabled.Balance, registry),
			checkPoint[frameworktypes.EvictorPlugin](profile, "filter", enabled.Filter, registry),
			checkPoint[frameworktypes.EvictorPlugin](profile, "preEvictionFilter", enabled.PreEvictionFilter, registry),
		); err != nil {
			return fmt.Errorf("the profile %s: %w", profile.Name, err)
		}
	}
	return nil
}

func checkPoint[P frameworktypes.Plugin](
	profile deschedulerapi.DeschedulerProfile, point string, set deschedulerapi.PluginSet,
	registry pluginregistry.Registry,
) error {
	var known []string
	for name, entry := range registry {
		if _, fits := entry.PluginType.(P); fits {
			known = append(known, name)
		}
	}
	slices.Sort(known)
	for _, name := range set.Enabled {
		if !slices.Contains(known, name) {
			return fmt.Errorf("plugins.%s.enabled: %q is not one of %v", point, name, known)
		}
		if config, _ := descheduler.GetPluginConfig(name, profile.PluginConfigs); config == nil {
			return fmt.Errorf("%s is enabled, so pluginConfig needs an entry with that name", name)
		}
	}
	return nil
}
