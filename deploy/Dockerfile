# From the repository's root: docker build --file deploy/Dockerfile --tag a2a-gateway .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin a2a-gateway \
    && install -D target/release/a2a-gateway /out/a2a-gateway \
    && mkdir /out/state

# The binary needs only the C library and the root certificates.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/a2a-gateway /usr/local/bin/a2a-gateway
COPY --from=build --chown=65532:65532 /out/state /var/lib/a2a-gateway
USER 65532:65532
WORKDIR /var/lib/a2a-gateway
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/a2a-gateway"]
CMD ["serve", "--config", "/etc/a2a-gateway/gateway.toml"]
