// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
//
// Times a pod's TCP servers, from a request's arrival to the first byte of its reply. A request is one write of a
// client, or a few in a row. docs/operate/latency.md says what that can and cannot show. Every packet passes.
#include "histogram.h"
#include "segment.h"

struct sock_common {
	u32 skc_daddr, skc_rcv_saddr;
	unsigned long skc_flags;
} KERNEL_STRUCT;

struct sock {
	struct sock_common __sk_common;
	unsigned long sk_lingertime;
} KERNEL_STRUCT;

struct tcp_sock {
	u32 copied_seq, snd_nxt, mss_cache;
	u64 bytes_received;
} KERNEL_STRUCT;

struct task_struct {
	struct task_struct *group_leader;
	u64 start_time;
} KERNEL_STRUCT;

enum sock_flags { SOCK_LINGER = 3 };
enum { TCP_ESTABLISHED = 1, TCP_SYN_SENT = 2, TCP_LISTEN = 10 };

static void *(*const cgroup_storage)(void *map, u64 flags) = (void *)81;
static struct bpf_sock *(*const lookup_tcp)(void *skb, void *tuple, u32 size, u64 netns, u64 flags) = (void *)84;
static long (*const release_socket)(void *socket) = (void *)86;
static struct tcp_sock *(*const as_tcp)(void *socket) = (void *)137;
static struct task_struct *(*const current_task)(void) = (void *)158;

#define PASS 1
#define PORTS 8
#define CONNECTIONS 32768
// QUEUE is how many unanswered requests of a connection keep their own times. Any more take the newest one's.
#define QUEUE 4

// A client's writes that are closer than SAME_REQUEST are parts of one request. A server's write that comes UNASKED
// after its last is no part of that reply.
#define SAME_REQUEST TICKS(100000)
#define UNASKED TICKS(2000000)

// Each irregular exchange adds DOUBT to a connection's doubt, and each exchange takes 1 away. From DOUBTFUL on, its
// requests are counted as unclear and not timed. A new connection gets there at its first irregular exchange.
#define DOUBT 16
#define FIRST_DOUBT 20
#define DOUBTFUL 32
#define MOST_DOUBT 128

// A process that connects within its pod in its first COMMAND_NS is a command, as an exec probe is.
#define COMMAND_NS 2000000000ull
#define COMMAND_REQUESTS 8
#define ALL_REQUESTS 255

enum unclear { OVERLAPPING, STREAMING, MULTIPLEXED, UNCLEAR_KINDS };

// The counters wrap.
struct port {
	u32 buckets[BUCKETS];
	u32 unclear[UNCLEAR_KINDS];
	// is_waiting is set by a request, and cleared by any reply.
	bool is_waiting, has_outside_client;
	// tls rises with each connection that opens as TLS does, and falls with the others.
	u8 tls;
};

struct pod {
	// id tells pods' loopback connections apart. The agent sets it.
	u32 id;
	// numbers are in network order. Zero is free.
	u16 numbers[PORTS];
	struct port ports[PORTS];
};

struct connection_key {
	u32 pod, peer;
	u16 peer_port, port;
};

struct connection {
	// These are the unanswered requests' times and first sequence numbers.
	u32 arrived[QUEUE], starts[QUEUE];
	u32 next_inbound;
	// These are of the last segment with a payload, in either direction.
	u32 last_at, last_length;
	bool last_was_inbound, write_has_ended;

	// is_ignored is set for a pod's own calls, probes, and ports beyond PORTS.
	bool is_ignored;
	u8 port, pending, to_skip;
	// extra_writes counts the parts of this request after its first, and usual_extra those of the last request.
	u8 extra_writes, usual_extra;
	// opening counts down the client's first two writes, if the connection was seen to begin.
	u8 opening;
	bool may_be_tls, is_tls;
	// had_ping_size describes the client's last write.
	bool had_ping_size;
	u8 doubt, unclear;
	bool doubted_this_exchange;
};

struct {
	MAP_NUMBER(type, MAP_CGROUP_STORAGE);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct pod);
} pods SECTION(".maps");

// Only a connection with an unanswered request loses anything by being forgotten.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, CONNECTIONS);
	MAP_TYPE(key, struct connection_key);
	MAP_TYPE(value, struct connection);
} connections SECTION(".maps");

// probes holds how many requests to leave out, by a connection's first sequence number, which outlasts any NAT.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 1024);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u8);
} probes SECTION(".maps");

// The agent sets this to the kernel's HZ.
const volatile u32 jiffies_per_second;

// The kubelet sets SO_LINGER to one second for its probes, and so does the agent for its readings. Their addresses
// would not do, since a NodePort's clients have the same. On loopback, the handshake ends within connect, so
// the current task is the client. The two IPv4 addresses are equal for every IPv6 socket too.
SECTION("tp_btf/inet_sock_set_state")
int on_connect(u64 *arguments)
{
	struct sock *sk = (void *)arguments[0];
	if ((int)arguments[1] != TCP_SYN_SENT || (int)arguments[2] != TCP_ESTABLISHED)
		return 0;
	struct tcp_sock *tcp = as_tcp(sk);
	if (!tcp)
		return 0;
	u32 linger = __builtin_preserve_enum_value(*(enum sock_flags *)SOCK_LINGER, 1);
	u8 to_skip = 0;
	if (sk->__sk_common.skc_flags >> linger & 1 && sk->sk_lingertime == jiffies_per_second)
		to_skip = ALL_REQUESTS;
	else if (sk->__sk_common.skc_daddr == sk->__sk_common.skc_rcv_saddr &&
		 monotonic_ns() - current_task()->group_leader->start_time < COMMAND_NS)
		to_skip = COMMAND_REQUESTS;
	u32 first = tcp->snd_nxt;
	if (to_skip)
		map_update(&probes, &first, &to_skip, 0);
	return 0;
}

// has_listener asks for the socket that a packet from nowhere would reach.
INLINE bool has_listener(struct __sk_buff *skb, struct segment *s)
{
	u32 *ip = (void *)(long)skb->data;
	if ((void *)(ip + 10) > (void *)(long)skb->data_end)
		return false;
	const u64 own_namespace = -1;
	struct bpf_sock *found;
	if (s->is_ipv6) {
		u32 tuple[9] = {[4] = ip[6], ip[7], ip[8], ip[9], s->destination_port << 16};
		found = lookup_tcp(skb, tuple, sizeof(tuple), own_namespace, 0);
	} else {
		u32 tuple[3] = {[1] = s->destination, s->destination_port << 16};
		found = lookup_tcp(skb, tuple, sizeof(tuple), own_namespace, 0);
	}
	if (found)
		release_socket(found);
	return found != NULL;
}

INLINE int find_port(struct pod *pod, u16 number)
{
	for (int i = 0; i < PORTS; i++) {
		if (!pod->numbers[i])
			pod->numbers[i] = number;
		if (pod->numbers[i] == number)
			return i;
	}
	return -1;
}

// A listener gets a connection's first payload if that also ends the handshake. tcp is NULL then.
INLINE struct connection *add_connection(struct __sk_buff *skb, struct pod *pod, struct connection_key *key,
					 struct segment *s, struct tcp_sock *tcp, u32 state)
{
	if (state != TCP_ESTABLISHED && state != TCP_LISTEN)
		return NULL;
	struct connection c = {.next_inbound = s->sequence, .write_has_ended = true, .doubt = FIRST_DOUBT};
	u32 received = tcp ? tcp->bytes_received : 0;
	u32 first = s->sequence - received;
	u8 *to_skip = map_lookup(&probes, &first);
	bool is_from_pod = s->is_from_loopback || s->source == s->destination;
	if (to_skip && (is_from_pod || *to_skip == ALL_REQUESTS))
		c.to_skip = *to_skip;
	c.opening = received ? 0 : 2;

	int port = -1;
	if (c.to_skip != ALL_REQUESTS && has_listener(skb, s))
		port = find_port(pod, s->destination_port);
	c.is_ignored = port < 0;
	c.port = port;
	if (port >= 0 && !is_from_pod)
		pod->ports[port & (PORTS - 1)].has_outside_client = true;
	map_update(&connections, key, &c, 0);
	return map_lookup(&connections, key);
}

INLINE bool is_doubtful(struct connection *c) { return c->doubt >= DOUBTFUL; }

INLINE void count_unclear(struct connection *c, struct port *port)
{
	u32 kind = c->unclear;
	if (kind < UNCLEAR_KINDS)
		ADD(port->unclear[kind], 1);
}

INLINE void add_doubt(struct connection *c, enum unclear kind)
{
	if (c->unclear != MULTIPLEXED)
		c->unclear = kind;
	if (!c->doubted_this_exchange && c->doubt < MOST_DOUBT)
		c->doubt += DOUBT;
	c->doubted_this_exchange = true;
}

// is_sealed reports whether a record has so many bytes under TLS 1.3, or under 1.2 with ChaCha20 or AES-GCM.
INLINE bool is_sealed(u32 length, u32 plain)
{
	return length == plain + 22 || length == plain + 21 || length == plain + 29;
}

// gRPC answers each message with a window update and a ping, so its packets alternate as if those were requests.
// A ping and its answer are 17 bytes. The window update adds 13, and the server's own answer to a ping may add 17.
// A client whose writes all have that size is answering nothing.
INLINE void look_for_ping_answer(struct connection *c, u32 length)
{
	bool has_ping_size = length == 17 || is_sealed(length, 17);
	bool follows_ping = !c->last_was_inbound && (c->last_length == length + 13 || c->last_length == length + 30);
	if (has_ping_size && follows_ping && !c->had_ping_size) {
		c->doubted_this_exchange = false;
		add_doubt(c, MULTIPLEXED);
	}
	c->had_ping_size = has_ping_size;
}

INLINE bool is_tls_goodbye(struct connection *c, u32 length) { return c->is_tls && is_sealed(length, 2); }

INLINE bool is_finished(u32 length)
{
	switch (length) {
	// TLS 1.3 with SHA-256 or SHA-384, with or without a ChangeCipherSpec.
	case 58: case 64: case 74: case 80:
	// TLS 1.2 with AES-GCM: resumed, or with X25519, P-256 or P-384. Then the same with ChaCha20.
	case 51: case 93: case 126: case 158:
	case 43: case 85: case 118: case 150:
		return true;
	}
	return false;
}

// is_handshake knows TLS by the size of a client's second write, which each version and cipher fixes. By then the
// first has been answered, so that is left out only on a port whose earlier connections were TLS.
INLINE bool is_handshake(struct connection *c, struct port *port, u32 length)
{
	const u32 least_hello = 150;
	const u8 surely_tls = 4, most_tls = 8;
	if (!c->opening)
		return is_tls_goodbye(c, length);
	if (--c->opening) {
		c->may_be_tls = length >= least_hello;
		return c->may_be_tls && port->tls >= surely_tls;
	}
	c->is_tls = c->may_be_tls && is_finished(length);
	if (c->is_tls && port->tls < most_tls)
		port->tls += 2;
	else if (!c->is_tls && port->tls)
		port->tls--;
	return c->is_tls;
}

INLINE u32 newest(struct connection *c) { return (c->pending < QUEUE ? c->pending - 1 : QUEUE - 1) & (QUEUE - 1); }

// A write that follows an unanswered one is a request of its own only if that has lain unread. A server reads an
// upload as it comes.
INLINE bool queues_behind(struct connection *c, struct tcp_sock *tcp, u32 now)
{
	return tcp && !is_after(tcp->copied_seq, c->starts[newest(c)]) && now - c->last_at >= SAME_REQUEST &&
	       c->last_length < tcp->mss_cache && !c->usual_extra;
}

INLINE void take_request(struct connection *c, struct port *port, struct segment *s, struct tcp_sock *tcp, u32 now)
{
	bool is_new_write = !c->last_was_inbound || c->write_has_ended;
	if (is_new_write && is_handshake(c, port, s->length))
		return;
	if (is_new_write && (!c->pending || queues_behind(c, tcp, now))) {
		if (c->pending < 255)
			c->pending++;
		c->starts[newest(c)] = s->sequence;
		c->doubted_this_exchange = false;
		if (!port->is_waiting && !is_doubtful(c) && !c->to_skip)
			port->is_waiting = true;
	} else if (is_new_write && c->extra_writes < 255) {
		c->extra_writes++;
	}
	c->arrived[newest(c)] = now;
}

INLINE void count_answer(struct connection *c, struct port *port, u32 ticks, u32 requests)
{
	if (c->to_skip)
		c->to_skip--;
	else if (is_doubtful(c))
		count_unclear(c, port);
	else
		ADD(port->buckets[bucket_of(ticks)], requests);
}

// take_reply answers the requests that the server has read. Those that it has not, it cannot have answered.
INLINE void take_reply(struct connection *c, struct port *port, u32 copied, u32 now)
{
	if (!is_after(copied, c->starts[0]))
		return;
	// A client that always writes its headers and its body apart is as regular as one that writes once.
	if (c->extra_writes && c->extra_writes != c->usual_extra)
		add_doubt(c, OVERLAPPING);
	c->usual_extra = c->extra_writes;
	c->extra_writes = 0;
	for (int i = 0; i < QUEUE && c->pending && is_after(copied, c->starts[0]); i++) {
		u32 requests = i == QUEUE - 1 ? c->pending : 1;
		// Another CPU may have stamped a later part of the request just now.
		count_answer(c, port, is_after(now, c->arrived[0]) ? now - c->arrived[0] : 0, requests);
		c->pending -= requests;
		for (int j = 1; j < QUEUE; j++) {
			c->arrived[j - 1] = c->arrived[j];
			c->starts[j - 1] = c->starts[j];
		}
	}
	if (c->doubt)
		c->doubt--;
	port->is_waiting = false;
}

INLINE void take_unasked(struct connection *c, struct port *port, u32 length, u32 now)
{
	bool is_later_write = !c->last_was_inbound && c->write_has_ended && now - c->last_at >= UNASKED;
	if (!is_later_write || c->doubted_this_exchange || c->to_skip || is_tls_goodbye(c, length))
		return;
	add_doubt(c, STREAMING);
	if (is_doubtful(c))
		count_unclear(c, port);
}

// TCP sets PSH at the end of a write, and also on a full segment at the end of a burst.
INLINE void remember(struct connection *c, struct __sk_buff *skb, struct segment *s, u32 mss, bool inbound, u32 now)
{
	u32 full = skb->gso_size ? skb->gso_size : mss;
	c->write_has_ended = s->flags & PSH && (s->length < full || s->length % full);
	c->last_at = now;
	c->last_length = s->length;
	c->last_was_inbound = inbound;
}

INLINE void forget(struct pod *pod, struct connection_key *key)
{
	struct connection *c = map_lookup(&connections, key);
	if (!c)
		return;
	if (c->pending)
		pod->ports[c->port & (PORTS - 1)].is_waiting = false;
	map_delete(&connections, key);
}

SECTION("cgroup_skb/ingress")
int on_inbound(struct __sk_buff *skb)
{
	struct segment s;
	if (!parse(skb, &s) || !(s.length || s.flags & (SYN | RST)))
		return PASS;
	struct pod *pod = cgroup_storage(&pods, 0);
	struct connection_key key = {pod->id, s.source, s.source_port, s.destination_port};
	if (s.flags & (SYN | RST)) {
		forget(pod, &key);
		return PASS;
	}
	struct connection *c = map_lookup(&connections, &key);
	struct bpf_sock *sk = (void *)skb->sk;
	if ((c && c->is_ignored) || !sk)
		return PASS;
	u32 state = sk->state;
	struct tcp_sock *tcp = state == TCP_LISTEN ? NULL : as_tcp(sk);
	if (!c)
		c = add_connection(skb, pod, &key, &s, tcp, state);
	if (!c || c->is_ignored || !is_after(s.sequence + s.length, c->next_inbound))
		return PASS;
	c->next_inbound = s.sequence + s.length;

	u32 now = TICKS(monotonic_ns());
	look_for_ping_answer(c, s.length);
	take_request(c, &pod->ports[c->port & (PORTS - 1)], &s, tcp, now);
	remember(c, skb, &s, tcp ? tcp->mss_cache : ~0u, true, now);
	return PASS;
}

SECTION("cgroup_skb/egress")
int on_outbound(struct __sk_buff *skb)
{
	struct segment s;
	if (!parse(skb, &s) || !(s.length || s.flags & (FIN | RST)))
		return PASS;
	struct pod *pod = cgroup_storage(&pods, 0);
	struct connection_key key = {pod->id, s.destination, s.destination_port, s.source_port};
	struct connection *c = map_lookup(&connections, &key);
	struct bpf_sock *sk = (void *)skb->sk;
	struct tcp_sock *tcp = c && sk ? as_tcp(sk) : NULL;
	// snd_nxt moves on only after this hook, so a segment from before it is a retransmission.
	if (tcp && s.length && !c->is_ignored && !is_after(tcp->snd_nxt, s.sequence)) {
		struct port *port = &pod->ports[c->port & (PORTS - 1)];
		u32 now = TICKS(monotonic_ns());
		if (c->pending)
			take_reply(c, port, tcp->copied_seq, now);
		else
			take_unasked(c, port, s.length, now);
		remember(c, skb, &s, tcp->mss_cache, false, now);
	}
	if (s.flags & (FIN | RST))
		forget(pod, &key);
	return PASS;
}
