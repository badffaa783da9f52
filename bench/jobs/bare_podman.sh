#!/bin/sh
set -e
for _ in $(seq "$1"); do
  podman run --rm docker.io/library/python:3.13-slim true
done
echo "$1 $1"
