package main

import "context"

// addFarHost puts a network namespace named far on the nodes' network, behind a switch whose two ports queue
// packets as a real one's do. The command link-rate sets their rate.
func addFarHost(ctx context.Context) error {
	const script = `
		ip netns add switch
		ip netns add far
		ip link add uplink type veth peer name to-nodes netns switch
		ip link set uplink master br0 up

		ip -n switch link add to-far type veth peer name eth0 netns far
		ip -n switch link add ports up type bridge
		ip -n switch link set to-nodes master ports up
		ip -n switch link set to-far master ports up

		ip -n far link set lo up
		ip -n far link set eth0 up
		ip -n far address add 10.77.0.3/24 dev eth0
		ip -n far route add 10.79.0.0/23 via 10.77.0.1
		# The machine's own choice may be BBR, whose queue is often too short to tell from the emulator's delays.
		ip -n far route add 10.80.0.0/24 via 10.77.0.2 congctl cubic

		install -D ` + labDir + `/link.sh ` + labDir + `/bin/link-rate
		link-rate 200`
	return execute(ctx, "sh", "-ec", script)
}
