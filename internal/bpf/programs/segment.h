// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
//
// Reads a packet's IP and TCP headers. Nothing after them is read.
#pragma once
#include "kernel.h"

// The kernel fixes the layout of these two.
struct __sk_buff {
	u32 len, unused_1[18], data, data_end, unused_2[21];
	u64 sk;
	u32 gso_size;
};

struct bpf_sock {
	u32 unused[18], state;
};

struct tcp_header {
	u16 source, destination;
	u32 sequence, acknowledged;
	u8 offset, flags;
};

enum { IPPROTO_TCP = 6 };
enum { FIN = 1, SYN = 2, RST = 4, PSH = 8 };

struct segment {
	// The addresses and ports are in network order. An IPv6 address is folded into 32 bits.
	u32 source, destination;
	u16 source_port, destination_port;
	u32 sequence, length;
	u8 flags;
	bool is_ipv6, is_from_loopback;
};

INLINE u32 fold(u32 *ipv6) { return ipv6[0] ^ ipv6[1] * 3 ^ ipv6[2] * 5 ^ ipv6[3] * 7; }

// parse returns false for anything but TCP directly after the IP header.
INLINE bool parse(struct __sk_buff *skb, struct segment *s)
{
	u8 *ip = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	u32 *words = (void *)ip;
	if (ip + 40 > end)
		return false;
	u32 ip_length = 40;
	s->is_ipv6 = ip[0] >> 4 == 6;
	if (s->is_ipv6) {
		if (ip[6] != IPPROTO_TCP)
			return false;
		s->source = fold(words + 2);
		s->destination = fold(words + 6);
		s->is_from_loopback = !words[2];
	} else {
		if (ip[9] != IPPROTO_TCP)
			return false;
		ip_length = (ip[0] & 15) * 4;
		s->source = words[3];
		s->destination = words[4];
		s->is_from_loopback = ip[12] == 127;
	}
	struct tcp_header *tcp = (void *)(ip + ip_length);
	if ((u8 *)(tcp + 1) > end)
		return false;
	s->source_port = tcp->source;
	s->destination_port = tcp->destination;
	s->sequence = __builtin_bswap32(tcp->sequence);
	s->flags = tcp->flags;
	s->length = skb->len - ip_length - (tcp->offset >> 4) * 4;
	return true;
}

INLINE bool is_after(u32 sequence, u32 other) { return (s32)(sequence - other) > 0; }
