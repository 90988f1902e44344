package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const onlyUsage = `run only these cases, with commas between:
servers, or a part of it, as in {redis,nginx,postgres,go,jvm}{,-compile,-xz,-memory};
redis-caller, redis-guaranteed, redis-shipper, burstable; bare- before any of those pairs; guard; kernels;
requests, causes, programs;
ceiling, delays, burst, spinner, newnode, lending, choosing, nri;
target-{4000,10000,20000,link}, by-hand-{4000,10000,20000}, steering, trial, savings, lost-work, commands;
network, or network-{out,in}{,-50,-halved}, network-alone, network-long;
disk, or disk-{direct,buffered,buffered-apart,read,postgres,alone}, which need the guest;
traces, shapes, throughput, jobs; footprint, footprint-100, synthetic, apiload, churn;
waiting, which must come last`

type benchmark struct {
	name string
	run  func(context.Context) ([]result, error)
}

// bind joins a case to the function that measures it.
func bind[Case any](name string, run func(context.Context, Case) ([]result, error), c Case) benchmark {
	return benchmark{name, func(ctx context.Context) ([]result, error) { return run(ctx, c) }}
}

// defaults are the cases that run when none is named. The guest would disturb them, so the disk's are not among them.
func (b *bench) defaults() []benchmark {
	all := []benchmark{{"servers", b.servers}, {"guard", b.guard}, {"kernels", b.kernels}}
	for _, c := range otherPairs() {
		all = append(all, bind(c.name, b.colocate, c))
	}
	for _, rate := range targetRates() {
		all = append(all, bind(fmt.Sprint("target-", rate), b.target, rate))
	}
	return slices.Concat(all, b.networkCases(), []benchmark{
		{"requests", b.requests}, {"causes", b.causes}, {"programs", b.programs},
		{"ceiling", b.ceiling}, {"delays", b.delays}, {"burst", b.burst}, {"spinner", b.spinner},
		{"newnode", b.newNode}, {"lending", lending}, {"choosing", choosing}, {"nri", b.nri},
		{"traces", b.traces}, {"shapes", b.shapes}, {"throughput", b.throughput}, {"jobs", b.jobs},
		{"target-link", b.targetOnLink}, {"steering", steering}, {"trial", b.trial}, {"savings", b.savings},
		{"footprint-100", b.usualFootprint}, {"footprint", b.footprint},
		{"lost-work", b.lostWork}, {"commands", commands},
		{"synthetic", b.synthetic}, {"apiload", b.apiLoad}, {"churn", b.churn},
	})
}

// others run only when named: parts of "servers", the pairs on bare cgroups, and the long ones.
func (b *bench) others() (all []benchmark) {
	for _, c := range append(serverCases(), serverPairs()...) {
		all = append(all, bind(c.name, b.colocate, c))
	}
	for _, c := range append(serverPairs(), otherPairs()...) {
		all = append(all, bind("bare-"+c.name, b.bare, c))
	}
	for _, rate := range targetRates() {
		all = append(all, bind(fmt.Sprint("by-hand-", rate), b.targetByHand, rate))
	}
	long := longLinkCase()
	return append(all, bind(long.name, b.network, long), benchmark{"waiting", b.waiting})
}

func (b *bench) networkCases() (all []benchmark) {
	for _, c := range linkCases() {
		all = append(all, bind(c.name, b.network, c))
	}
	return all
}

func (b *bench) diskCases() (all []benchmark) {
	for _, c := range diskCases() {
		all = append(all, bind(c.name, b.disk, c))
	}
	return all
}

// choose reads the flag -only.
func (b *bench) choose(only string) (chosen []benchmark, err error) {
	if only == "" {
		return b.defaults(), nil
	}
	all := slices.Concat(b.defaults(), b.others(), b.diskCases())
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(all, func(one benchmark) bool { return one.name == name })
		switch {
		case name == "network":
			chosen = append(chosen, b.networkCases()...)
		case name == "disk":
			chosen = append(chosen, b.diskCases()...)
		case i >= 0:
			chosen = append(chosen, all[i])
		default:
			return nil, fmt.Errorf("-only: no case is named %q", name)
		}
	}
	return chosen, nil
}
