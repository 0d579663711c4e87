# Two replicas, PostgreSQL and Prometheus, on one machine's loopback. See docs/deployment.md.
name: a2a-gateway

x-gateway: &gateway
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    ADMIN_TOKEN: ${ADMIN_TOKEN:?set it in .env}
    API_KEY: ${API_KEY:?set it in .env}
    BILLING_URL: ${BILLING_URL:?set it in .env}
    METRICS_TOKEN: ${METRICS_TOKEN:?set it in .env}
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
  volumes:
    - ./gateway.toml:/etc/a2a-gateway/gateway.toml:ro
    - ../../agent-cards:/etc/a2a-gateway/agent-cards:ro
    # The first replica to start makes the key that both use.
    - key:/var/lib/a2a-gateway
  networks: [default, database]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than server.shutdown_timeout.
  stop_grace_period: 315s
  ulimits:
    nofile: 65536

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9090:9090"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8081:8080"]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: gateway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gateway]
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9091:9090"]
    secrets: [metrics-token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring:/etc/prometheus/monitoring:ro
      - metrics:/prometheus

networks:
  database:
    internal: true

secrets:
  metrics-token:
    environment: METRICS_TOKEN

volumes:
  database:
  key:
  metrics:
