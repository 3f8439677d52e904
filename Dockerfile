FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock README.md .env.example ./
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/escrow-release /escrow-release

FROM debian:bookworm-slim
# Roots for TLS to Redis and Stellar RPC, and curl for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /escrow-release /usr/local/bin/escrow-release
USER 10001:10001
ENV APP_ENV=production HOST=0.0.0.0 PORT=3000
EXPOSE 3000
HEALTHCHECK CMD curl --silent --fail "http://127.0.0.1:$PORT/health/live"
ENTRYPOINT ["escrow-release"]
