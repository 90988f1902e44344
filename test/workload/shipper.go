package main

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"log"
	"math/rand/v2"
	"time"
)

// shipLogs works as a log shipper does: several times a second, it encodes and compresses a chunk of records.
func shipLogs(recordsPerSecond int) {
	const chunksPerSecond = 10
	type record struct {
		Time    time.Time
		Request uint64
		Message string
	}
	compressor := gzip.NewWriter(io.Discard)
	encoder := json.NewEncoder(compressor)
	for range time.Tick(time.Second / chunksPerSecond) {
		for range recordsPerSecond / chunksPerSecond {
			if err := encoder.Encode(record{time.Now(), rand.Uint64(), "GET /page.html 200"}); err != nil {
				log.Fatal(err)
			}
		}
	}
}
