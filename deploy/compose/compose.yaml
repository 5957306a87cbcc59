# ./new-secrets.sh && docker compose up -d        (add --profile demo before "up" for simulated traffic)
name: calibwatch

x-calibwatch: &calibwatch
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  calibwatch:
    <<: *calibwatch
    command: [serve, --config, /etc/calibwatch.toml]
    environment:
      CALIBWATCH_STORE: redis://:${REDIS_PASSWORD:?run new-secrets.sh}@redis:6379
      CALIBWATCH_READ_TOKEN: ${CALIBWATCH_READ_TOKEN:?run new-secrets.sh}
      CALIBWATCH_INGEST_TOKEN: ${CALIBWATCH_INGEST_TOKEN:?run new-secrets.sh}
      CALIBWATCH_ADMIN_TOKEN: ${CALIBWATCH_ADMIN_TOKEN:?run new-secrets.sh}
    volumes: ["./calibwatch.toml:/etc/calibwatch.toml:ro"]
    ports: ["127.0.0.1:8750:8750"]
    depends_on:
      redis: {condition: service_healthy}
    stop_grace_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    command:
      - redis-server
      - /etc/redis.conf
      - --requirepass
      - ${REDIS_PASSWORD:?run new-secrets.sh}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run new-secrets.sh}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 150
    volumes: ["./redis.conf:/etc/redis.conf:ro", "redis:/data"]
    ports: ["127.0.0.1:6379:6379"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    secrets: [read_token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/calibwatch/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.27.0
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro", "alertmanager:/alertmanager"]
    ports: ["127.0.0.1:9093:9093"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run new-secrets.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/calibwatch-fleet.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/calibwatch.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/calibwatch.yml:ro
      - ../../dashboards/json:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

  demo:
    <<: *calibwatch
    profiles: [demo]
    command: [demo, --url, "http://calibwatch:8750"]
    environment:
      CALIBWATCH_TOKEN: ${CALIBWATCH_ADMIN_TOKEN:?run new-secrets.sh}
    healthcheck: {disable: true}
    depends_on:
      calibwatch: {condition: service_healthy}

secrets:
  read_token: {environment: CALIBWATCH_READ_TOKEN}

volumes:
  redis:
  prometheus:
  alertmanager:
  grafana:
