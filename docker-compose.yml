# tidegate, its Redis, and a Prometheus that watches it. docs/run/deploy.md lists the variables.
services:
  tidegate:
    image: ${DAEMON_IMAGE:-tidegate:local}
    build:
      context: .
      # Each is passed on if set; the defaults are the Dockerfile's.
      args: [RUST_IMAGE, RUNTIME_IMAGE, CARGO_PROFILE]
    environment:
      TIDEGATE_REDIS__URL: redis://redis:6379
      TIDEGATE_ARCHIVE__URL: ${TIDEGATE_ARCHIVE__URL-file:///var/lib/tidegate/archive}
      # It is passed on if it is set.
      TIDEGATE_STORAGE__LAYOUT:
    ports:
      - "127.0.0.1:${HTTP_PORT:-8086}:8086"
      - "127.0.0.1:${LINE_PORT:-8089}:8089"
      - "127.0.0.1:${LINE_PORT:-8089}:8089/udp"
    volumes:
      - tidegate:/var/lib/tidegate
    read_only: true
    cap_drop: [ALL]
    # Also makes the daemon stop first, so that it can drain into Redis.
    depends_on: [redis]
    stop_grace_period: 30s
    restart: unless-stopped

  redis:
    image: ${REDIS_IMAGE:-redis:7.4}
    # No password: its port is not published, so only this stack's network reaches it.
    command: >-
      redis-server --appendonly yes --protected-mode no
      --maxmemory ${REDIS_MAXMEMORY:-1gb} --maxmemory-policy noeviction
    volumes:
      - redis:/data
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # By default it lets every web page read its answers. No origin matches this.
      - --web.cors.origin=no-other-origin
    ports:
      - "127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

volumes:
  tidegate:
  redis:
  prometheus:
