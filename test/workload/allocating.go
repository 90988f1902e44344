package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

//go:embed Service.java
var javaService []byte

// startJavaService needs a JDK at /java.
func startJavaService() error {
	if err := os.WriteFile("/tmp/Service.java", javaService, 0o644); err != nil {
		return err
	}
	return daemon("/java/bin/java", "-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch", "/tmp/Service.java")
}

type orderLine struct {
	Product  string
	Quantity int
}

// startGoService serves requests that each make garbage, and replace one of the orders that it keeps.
func startGoService() error {
	const keptOrders, linesPerOrder = 20_000, 20
	kept := make([]atomic.Pointer[[]orderLine], keptOrders)
	reply := page()
	handle := func(w http.ResponseWriter, _ *http.Request) {
		var order []orderLine
		for range linesPerOrder {
			order = append(order, orderLine{fmt.Sprint("product-", rand.Int()), rand.IntN(10)})
		}
		text, _ := json.Marshal(order)
		var parsed []orderLine
		_ = json.Unmarshal(text, &parsed)
		kept[rand.IntN(keptOrders)].Store(&parsed)
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		_, _ = io.WriteString(w, reply)
	}
	listener, err := net.Listen("tcp", ":"+httpPort)
	if err != nil {
		return err
	}
	server := http.Server{Handler: http.HandlerFunc(handle), ReadHeaderTimeout: time.Hour}
	go func() { log.Fatal(server.Serve(listener)) }()
	return nil
}
