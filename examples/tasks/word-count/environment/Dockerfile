FROM docker.io/library/python:3.13-slim
WORKDIR /app
