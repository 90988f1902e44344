ARG BUILDER=golang:1.26
ARG BASE=scratch

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /headroom-agent ./cmd/headroom-agent

FROM ${BASE}
COPY --from=build /headroom-agent /headroom-agent
ENTRYPOINT ["/headroom-agent"]
