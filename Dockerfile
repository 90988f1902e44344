ARG BUILDER=golang:1.26
# The GPU helper and the node's driver need a C library. The agent itself is static.
ARG BASE=debian:stable-slim

FROM ${BUILDER} AS build-scheduler
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -C central/scheduler -ldflags='-s -w' -o /out/ ./cmd/...

# The scheduler and the descheduler: --target scheduler.
FROM scratch AS scheduler
COPY --from=build-scheduler /out/ /
USER 65532
ENTRYPOINT ["/headroom-scheduler"]

FROM ${BUILDER} AS build-agent
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -ldflags='-s -w' -o /out/ ./cmd/headroom-agent ./cmd/headroom-controller ./cmd/headroom && \
    CGO_ENABLED=1 CGO_CFLAGS='-O2 -g -Wno-deprecated-declarations' go build -ldflags='-s -w' -o /out/ ./cmd/headroom-nvml

# The last stage is the default.
FROM ${BASE} AS agent
COPY --from=build-agent /out/ /
ENTRYPOINT ["/headroom-agent"]
