apiVersion: v2
name: headroom
description: Lends a node's idle capacity to batch work, and keeps services as fast as if they ran alone
type: application
version: 0.1.0
appVersion: 0.1.0
