// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
//
// The buckets of both histograms: one up to 1 µs, four for each doubling up to 69 s, and one for the rest.
// histogram.go has their bounds.
#pragma once
#include "kernel.h"

#define BUCKETS 106
// A tick is 256 ns, so 32 bits of them span 18 minutes.
#define TICKS(ns) ((ns) >> 8)

INLINE u32 bucket_of(u64 ticks)
{
	if (ticks < 4)
		return 0;
	if (ticks >> 28)
		return BUCKETS - 1;
	// This has no branches, since the verifier would follow each of them.
	u32 rest = ticks, doublings = 0;
#pragma unroll
	for (u32 bits = 16; bits > 0; bits /= 2) {
		u32 shift = (s32)((4u << bits) - 1 - rest) >> 31 & bits;
		asm volatile("" : "+r"(shift));
		rest >>= shift;
		doublings += shift;
	}
	u64 bucket = 1 + 4 * doublings + (rest & 3);
	asm volatile("" : "+r"(bucket));
	return bucket < BUCKETS ? bucket : BUCKETS - 1;
}
