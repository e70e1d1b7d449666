ARG BASE=python:3.13-slim
FROM $BASE
ARG PIP=""
COPY numerals /opt/numerals
WORKDIR /opt/numerals
RUN python3 -m venv .venv && .venv/bin/pip install $PIP --require-hashes -r requirements.txt
