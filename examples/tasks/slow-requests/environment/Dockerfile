FROM docker.io/library/python:3.13-slim
COPY requests.txt /data/requests.log
WORKDIR /app
