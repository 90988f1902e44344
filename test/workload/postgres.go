package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"time"
)

const postgresPrograms = "/usr/lib/postgresql/15/bin"

// setUpPostgres listens on port 5432 only once the tables are there.
const setUpPostgres = `
	initdb --no-sync --auth=trust --locale=C
	echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
	pg_ctl start --wait --timeout=600 --log=/tmp/postgres.log --options='-h "" -k /tmp'
	pgbench --host=/tmp --initialize --scale=$SCALE postgres
	pg_ctl restart --wait --timeout=600 --log=/tmp/postgres.log --options='-h 0.0.0.0 -k /tmp'`

// database says where PostgreSQL keeps its files, and how large its tables are.
type database struct {
	folder string
	scale  int
}

func startPostgres(db database) error {
	setUp := exec.Command("/bin/sh", "-ec", setUpPostgres)
	setUp.Env = append(os.Environ(),
		"PATH="+postgresPrograms, "PGDATA="+db.folder+"/data", fmt.Sprint("SCALE=", db.scale))
	if out, err := setUp.CombinedOutput(); err != nil {
		return fmt.Errorf("setting up PostgreSQL: %w: %s", err, out)
	}
	return nil
}

// startPgbench runs pgbench's default transaction, which is like TPC-B's.
func startPgbench(l load, workers int, folder string) (requestSource, error) {
	conn, err := dialWhenUp(net.JoinHostPort(l.host, "5432"))
	if err != nil {
		return nil, err
	}
	_ = conn.Close()
	// Outside a pod, Debian's programs are below this folder, with their own C library.
	root := os.Getenv("HEADROOM_SERVERS")
	loaders, _ := filepath.Glob(root + "/lib/*-linux-gnu/ld-linux*")
	if len(loaders) == 0 {
		return nil, fmt.Errorf("%s/lib has no loader for pgbench", root)
	}
	libraries := filepath.Dir(loaders[0])
	started := make(chan error)
	go func() {
		// The thread ends with this goroutine, and its priority with it.
		runtime.LockOSThread()
		started <- errors.Join(l.takePriority(), daemon(loaders[0],
			"--library-path", libraries+":"+root+"/usr/lib/"+filepath.Base(libraries), root+postgresPrograms+"/pgbench",
			"--host="+l.host, "--username=nobody", "--time=86400", "--random-seed=1", "--no-vacuum",
			"--rate="+strconv.Itoa(l.rate), "--client="+strconv.Itoa(4*workers),
			"--log", "--log-prefix="+folder+"/pgbench", "postgres"))
	}()
	return &pgbenchLog{folder: folder}, <-started
}

// pgbenchLog follows pgbench's log. Under --rate, its latencies count from the planned start.
type pgbenchLog struct {
	folder  string
	drained int
}

func (l *pgbenchLog) drain() ([]request, error) {
	files, err := filepath.Glob(l.folder + "/pgbench.*")
	if err != nil || len(files) == 0 {
		return nil, err
	}
	data, err := os.ReadFile(files[0])
	if err != nil {
		return nil, err
	}
	wholeLines := data[:bytes.LastIndexByte(data, '\n')+1]
	var requests []request
	for line := range bytes.Lines(wholeLines[l.drained:]) {
		var client, number, latencyMicros, script, endSeconds, endMicros int64
		_, err := fmt.Sscan(string(line), &client, &number, &latencyMicros, &script, &endSeconds, &endMicros)
		if err != nil {
			return nil, fmt.Errorf("pgbench logged %q: %w", line, err)
		}
		latency := time.Duration(latencyMicros) * time.Microsecond
		end := time.Unix(endSeconds, endMicros*1000)
		requests = append(requests, request{end.Add(-latency), latency})
	}
	l.drained = len(wholeLines)
	return requests, nil
}
