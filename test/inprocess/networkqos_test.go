package inprocess

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

func delayedOnLink(b beside) bool   { return b.median > 25*time.Millisecond }
func protectedOnLink(b beside) bool { return b.p95 < 5*time.Millisecond && b.rate > 0.6*linkRate }

func flowing(direction plan.Direction) (rates plan.EachWay[plan.Rate]) {
	rates[direction] = 4 * linkRate
	return rates
}

func TestNetworkQoSProtectsAServiceOnceItMayAct(t *testing.T) {
	simulate(t, func(n *node) {
		link := n.addLink()
		u := n.addUser()
		r := n.startRivals("mode: observe", callingService(), quietJob("sender"))
		r.batch.transfers = flowing(plan.Outbound)
		r.expectSettled("delayed", 30*time.Second, delayedOnLink)
		n.expectRule(r.batch, api.FeatureNetworkQoS, plan.ActionObserve, "were delayed")
		if link.limited(r.batch) || link.limited(r.service) {
			n.Error("observe mode has limited a pod")
		}

		n.configure("")
		// This outlasts the limit's hold, and so includes a search for more room.
		r.expectSettled("protected from a sender", 8*time.Minute, protectedOnLink)
		n.awaitActive(api.FeatureNetworkQoS, "Mbit/s outbound")
		n.expectRule(r.batch, api.FeatureNetworkQoS, plan.ActionSet, "were delayed")
		if sent := n.api.report.Pods[r.batch.object.UID].NetworkTransmitted; sent == nil || sent.Value() < 4<<20 {
			n.Errorf("the sender is reported with %v", sent)
		}
		n.expectIn(u.says("headroom top pods -o wide --sort-by network", "NET-IN,OUT"), `(?s)sender .*Mi/s.*caller `)
		n.expectIn(u.series(),
			`headroom_pod_network_transmitted_bytes_per_second\{uid="`+string(r.batch.object.UID)+`"\} 5\.\d+e\+06`)

		r.batch.transfers = flowing(plan.Inbound)
		r.expectSettled("protected from a receiver", time.Minute, protectedOnLink)
		n.awaitActive(api.FeatureNetworkQoS, "Mbit/s inbound")
		if link.limited(r.service) {
			n.Error("the service is limited")
		}

		n.configure("network: {qos: {enabled: false}}")
		n.await("the limits' removal", 5*time.Second, func() bool { return !link.limited(r.batch) })
	})
}

func TestNetworkLimitsLast(t *testing.T) {
	for _, direction := range plan.Directions() {
		t.Run(direction.String(), func(t *testing.T) {
			simulate(t, func(n *node) {
				link := n.addLink()
				r := n.startRivals("", callingService(), quietJob("flood"))
				r.batch.transfers = flowing(direction)
				r.expectSettled("protected", 30*time.Second, protectedOnLink)
				r.expectLimitsLast(api.FeatureNetworkQoS, protectedOnLink)

				// No journal has the limit, so an agent that wants none must find it in the pod.
				n.kill()
				n.configure("network: {qos: {enabled: false}}")
				n.start()
				n.await("the limit's removal", 5*time.Second, func() bool { return !link.limited(r.batch) })
			})
		})
	}
}

func TestAStatedLinkRateSparesTrafficOnTheNodeAndRefusesHostNetwork(t *testing.T) {
	simulate(t, func(n *node) {
		link := n.addLink()
		r := n.startRivals("network: {qos: {linkRate: 20M}}", callingService(), quietJob("sender"))
		onHost := quietJob("on-host")
		onHost.edit = func(p *corev1.Pod) { p.Spec.HostNetwork = true }
		refused := n.runPod(onHost)
		r.batch.transfers = flowing(plan.Outbound)
		r.expectSettled("at its limit", 30*time.Second, movesBetween(16*plan.MbitPerSecond, 19*plan.MbitPerSecond))
		n.expectEvent("on-host", "LimitRefused", "it has hostNetwork")
		if link.limited(refused) {
			n.Error("the node's own network is limited")
		}

		r.batch.sendsToNode = 4 * linkRate
		r.expectSteady("free on the node", 2*window, func(b beside) bool { return b.rate > 4*linkRate })
	})
}

func TestTheLinkIsProtectedBehindAnyProxy(t *testing.T) {
	for name, peer := range map[string]string{
		"masqueraded to the bridge": bridgeAddress, "masqueraded to the node": nodeAddress, "a Service": serviceAddress,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.addLink().callersSee = peer
				r := n.startRivals("", callingService(), quietJob("sender"))
				r.batch.transfers = flowing(plan.Outbound)
				r.expectSettled("protected", 30*time.Second, protectedOnLink)
			})
		})
	}
}

func TestAReceiverIsLimitedThoughItsInterfaceCountsNothing(t *testing.T) {
	simulate(t, func(n *node) {
		n.addLink().bypassesCounters = true
		r := n.startRivals("", callingService(), quietJob("receiver"))
		r.batch.transfers = flowing(plan.Inbound)
		r.expectSettled("protected", 30*time.Second, protectedOnLink)
	})
}
