package main

import _ "unsafe" // For go:linkname.

// Between these two calls the Go runtime takes a goroutine to be in a system
// call, and leaves its thread to the kernel. It would otherwise wake a monitor
// every 10 ms to preempt it, and that would be measured along with the work.
// The stack cannot grow meanwhile, so all that runs there is nosplit.

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
