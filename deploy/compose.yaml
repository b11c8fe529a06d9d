# prefold with Redis, Prometheus and Grafana on one host. Its settings and secrets go in deploy/.env: see README.md.
name: prefold

services:
  prefold:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: prefold
    env_file: [{path: .env, required: false}]
    environment:
      PREFOLD_ADMIN_TOKEN: ${PREFOLD_ADMIN_TOKEN:?set it in deploy/.env}
      PREFOLD_REDIS: redis://redis:6379
      PREFOLD_GRACE: "120"
      PREFOLD_MAX_RECORDS: "250000"  # about half of the memory that Redis may use
    stop_grace_period: 130s
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["./policies:/etc/prefold:ro"]  # the folder: a mounted file would not follow an editor's save
    networks: [default, store]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      redis: {condition: service_healthy}
    restart: unless-stopped

  redis:
    image: redis:8-alpine
    # A revocation must outlive a crash, and must never be evicted.
    command: redis-server --appendonly yes --appendfsync always --maxmemory 1gb --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/prefold.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prefold.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/prefold.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/prefold.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

networks:
  store: {internal: true}  # Redis has no password, so only prefold can reach it

volumes:
  redis:
  prometheus:
  grafana:
