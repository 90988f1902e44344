package main

import (
	"encoding/binary"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	mib = 1 << 20
	// The tests mount a volume at /data.
	cacheFile, streamFile = "/data/cache", "/data/stream"
)

// heap is anonymous memory that the kernel can only swap.
type heap struct {
	mu     sync.Mutex
	chunks [][]byte
	// sum is of each page's first word, which differs from page to page.
	sum      uint64
	scanning atomic.Bool
}

// resize returns once every page has been touched.
func (h *heap) resize(mebibytes int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for ; len(h.chunks) > mebibytes; h.chunks = h.chunks[1:] {
		h.sum -= sumOf(h.chunks[0])
		if err := unix.Munmap(h.chunks[0]); err != nil {
			return err
		}
	}
	for len(h.chunks) < mebibytes {
		chunk, err := unix.Mmap(-1, 0, mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return err
		}
		for i := 0; i < mib; i += os.Getpagesize() {
			binary.NativeEndian.PutUint64(chunk[i:], rand.Uint64())
		}
		h.sum += sumOf(chunk)
		h.chunks = append(h.chunks, chunk)
	}
	return nil
}

func sumOf(chunk []byte) (sum uint64) {
	for i := 0; i < mib; i += os.Getpagesize() {
		sum += binary.NativeEndian.Uint64(chunk[i:])
	}
	return sum
}

func (h *heap) verify() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var sum uint64
	for _, chunk := range h.chunks {
		sum += sumOf(chunk)
	}
	if sum != h.sum {
		return errors.New("the memory has changed")
	}
	return nil
}

// scan needs all of the memory all the time, until scanning is cleared.
func (h *heap) scan() {
	for h.scanning.Load() {
		if err := h.verify(); err != nil {
			log.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// readThrough reads a new file once. It is one hole, which fills the page cache
// like any other file but needs no disk.
func readThrough(path string, mebibytes int) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	err = f.Truncate(int64(mebibytes) * mib)
	for buf := make([]byte, mib); err == nil; {
		_, err = f.Read(buf)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, f.Close())
}

// cachedPercent is how much of a file is in the page cache.
func cachedPercent(path string) (float64, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = f.Close() }()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	mapped, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Munmap(mapped) }()
	pages := make([]byte, len(mapped)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&mapped[0])), uintptr(size), uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 {
		return 0, errno
	}
	cached := 0
	for _, page := range pages {
		cached += int(page & 1)
	}
	return 100 * float64(cached) / float64(len(pages)), nil
}
