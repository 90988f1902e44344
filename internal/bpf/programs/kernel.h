// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
//
// The parts of the kernel's interface that the programs use. The loader finds each field of a KERNEL_STRUCT in the
// running kernel's BTF, so only those that are read need declaring.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define KERNEL_STRUCT __attribute__((preserve_access_index))
#define HAS_FIELD(field) __builtin_preserve_field_info(field, 2)
#define ADD(counter, amount) __sync_fetch_and_add(&(counter), amount)

#define MAP_NUMBER(name, number) int(*name)[number]
#define MAP_TYPE(name, type) type *name

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_LRU_HASH = 9, MAP_CGROUP_STORAGE = 19 };
enum { MAP_MMAPABLE = 1 << 10 };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_ns)(void) = (void *)5;

// Only a program with a GPL-compatible licence may read the kernel's structures.
char programs_license[] SECTION("license") = "Dual BSD/GPL";
