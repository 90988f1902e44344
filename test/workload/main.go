// Command workload is what the lab's pods run: a service whose latency can be
// measured, batch work that spins, or, with no flags, a sandbox that only waits.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

func main() {
	var (
		show    = flag.String("show", "", "first print the files that match this `pattern`")
		serve   = flag.Int("serve", 0, "number of service threads")
		rate    = flag.Int("rate", 150, "requests a second for each service thread")
		cost    = flag.Duration("cost", 2*time.Millisecond, "CPU time of a request")
		spin    = flag.Int("spin", 0, "number of spinning threads")
		holdMiB = flag.Int("hold", 0, "MiB of memory to keep in use")
	)
	flag.Parse()
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	if *show != "" {
		printFiles(*show)
	}

	held := make([]byte, *holdMiB<<20)
	for i := 0; i < len(held); i += os.Getpagesize() {
		held[i] = 1
	}
	if flag.NFlag() > 0 {
		spinners := new(spinners)
		spinners.resize(*spin, anyCPU)
		go func() { log.Fatal(listen(startService(*serve, *rate, *cost), spinners)) }()
	}
	<-stop
	runtime.KeepAlive(held)
}

func printFiles(pattern string) {
	paths, err := filepath.Glob(pattern)
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s", data)
	}
}
