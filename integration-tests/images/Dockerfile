# The images that the tests run in. scripts/setup.d/10-docker.sh builds one per target.
FROM debian:bookworm-slim AS no-ripgrep
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 python3-venv bash git procps \
    && rm -rf /var/lib/apt/lists/*

FROM no-ripgrep AS full
RUN apt-get update \
    && apt-get install -y --no-install-recommends ripgrep \
    && rm -rf /var/lib/apt/lists/*

FROM busybox:stable AS busybox
