// Command workload is what the lab's pods run: a service whose latency can be measured, a real server,
// its client, batch work that spins, uses memory and disks or runs a real program, or,
// with no flags, a sandbox that only waits.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/test/witness"
)

func main() {
	var (
		show = flag.String("show", "",
			"first print the files that match these comma-separated `patterns`, and a line of \"shown\"")
		serve   = flag.Int("serve", 0, "number of service threads")
		rate    = flag.Int("rate", 150, "requests a second for each service thread, or for the -client")
		server  = flag.String("server", "", "run redis, nginx, postgres, go or jvm")
		client  = flag.String("client", "", "at the -rate, put load on such a server")
		host    = flag.String("host", "127.0.0.1", "the `address` of the -client's server")
		pool    = flag.Int("pool", 0, "give the -client of redis or of HTTP so many connections, and no pipelining")
		urgent  = flag.Bool("fifo", false, "run the -client under SCHED_FIFO, so that it never waits for a CPU")
		asks    = flag.String("ask", "", "at the -rate, send small requests to the workload at this `address`")
		syncs   = flag.String("sync", "", "at the -rate, write 4 KiB to a file in this `folder`, and sync it")
		data    = flag.String("data", "/tmp", "the `folder` for postgres's files")
		logs    = flag.String("logs", "/tmp", "the `folder` for the log of postgres's client")
		scale   = flag.Int("scale", 10, "the size of postgres's tables, in pgbench's unit")
		program = flag.String("batch", "", "what POST /resume can run: compile, xz or memory, with commas between")
		jobs    = flag.Int("jobs", 1, "processes or threads of the -server or the -batch program")
		ship    = flag.Int("ship", 0, "log records to compress each second")
		cost    = flag.Duration("cost", 2*time.Millisecond, "CPU time of a request")
		spin    = flag.Int("spin", 0, "number of spinning threads")
		storm   = flag.Int("storm", 0, "pairs of threads on each CPU that do nothing but wake each other")
		holdMiB = flag.Int("hold", 0, "MiB of memory to keep in use")
		bursty  = flag.Bool("bursty", false, "take requests for 100 ms at a time, with 400 ms of silence between")
		job     = flag.Duration("job", 0, "exit after this long, and print the millicores used meanwhile")
		work    = flag.Duration("work", 0, "use this much CPU time and exit, as a probe's command does")
		forks   = flag.Int64("fork-until", 0, "start a copy of this process and exit, until this Unix `time`")
		save    = flag.Duration("save", 0, "CPU time to use after SIGTERM, as for a checkpoint")
		linger  = flag.Bool("linger", false, "ignore SIGTERM")
		batch   = flag.String("witness", "",
			"watch the node's batch pods, whose names start with these comma-separated `words`")
		pinned  = flag.String("pinned", "", "the same for its pinned pods")
		threads = flag.Int("threads", 1, "how many CPUs a pinned pod's core has")
		grace   = flag.Duration("grace", 0, "how long the witness gives a new agent")
		every   = flag.Duration("every", 100*time.Millisecond, "how often the witness looks")
		quiet   = flag.Bool("quiet", false, "serve no controls, as a pod's second container must not")
	)
	flag.Parse()
	if *forks > 0 {
		forkUntil(time.Unix(*forks, 0))
		return
	}
	if *work > 0 {
		useCPU(*work)
		return
	}
	stop := make(chan os.Signal, 1)
	if *linger {
		signal.Ignore(syscall.SIGTERM)
		signal.Notify(stop, syscall.SIGINT)
	} else {
		signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	}
	if *show != "" {
		for pattern := range strings.SplitSeq(*show, ",") {
			printFiles(pattern)
		}
		fmt.Println("shown")
	}

	spinners := new(spinners)
	heap := new(heap)
	if err := errors.Join(heap.resize(*holdMiB), startStorm(*storm)); err != nil {
		log.Fatal(err)
	}
	spinners.resize(*spin, anyCPU)
	mux := http.NewServeMux()
	if *batch != "" {
		w := &witness.Witness{
			Batch:   strings.Split(*batch, ","),
			Pinned:  strings.Split(*pinned, ","),
			Threads: *threads,
			Grace:   *grace,
		}
		mux.Handle("POST /findings", w)
		go w.Watch(*every)
	}
	if flag.NFlag() > 0 && !*quiet {
		workers := startService(*serve, *rate, *cost, *bursty)
		var sources []requestSource
		for _, w := range workers {
			sources = append(sources, w.log)
		}
		var source requestSource
		var err error
		if *server != "" {
			err = startServer(*server, *jobs, database{*data, *scale})
		}
		switch {
		case err != nil:
		case *client != "":
			l := load{host: *host, rate: *rate, pool: *pool, fifo: *urgent}
			source, err = startLoad(*client, l, *jobs, *logs)
		case *syncs != "":
			source, err = startSyncing(*syncs, *rate)
		case *asks != "":
			source, err = startAsking(*asks, *rate)
		}
		if err != nil {
			log.Fatal(err)
		}
		if source != nil {
			sources = append(sources, source)
		}
		new(flood).addRoutes(mux)
		go servePeers()
		programs := &batchJobs{kinds: strings.Split(*program, ","), jobs: *jobs, groups: map[int]int{}}
		go func() { log.Fatal(listen(mux, workers, sources, spinners, heap, programs)) }()
	}
	if *ship > 0 {
		go shipLogs(*ship)
	}
	if *job > 0 {
		start := time.Now()
		used := clock(unix.CLOCK_PROCESS_CPUTIME_ID)
		time.Sleep(*job)
		fmt.Printf("used %dm\n", 1000*(clock(unix.CLOCK_PROCESS_CPUTIME_ID)-used)/int64(time.Since(start)))
		return
	}
	<-stop
	useCPU(*save)
}

func useCPU(amount time.Duration) {
	runtime.LockOSThread()
	for end := clock(unix.CLOCK_THREAD_CPUTIME_ID) + int64(amount); clock(unix.CLOCK_THREAD_CPUTIME_ID) < end; {
		burn()
	}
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
