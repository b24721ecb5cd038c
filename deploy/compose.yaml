# ripstop on one machine. See docs/production.md.
#   cp .env.example .env    and fill it in
#   docker compose up --build --detach --wait
name: ripstop

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates

x-urls: &urls
  RIPSTOP_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  RIPSTOP_DATABASE_URL: postgresql://ripstop:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/ripstop

x-settings: &settings
  <<: *urls
  RIPSTOP_SIGNING_KEY: ${RIPSTOP_SIGNING_KEY:?set it in .env}
  RIPSTOP_PUBLIC_URL: ${RIPSTOP_PUBLIC_URL:-http://127.0.0.1:8000}
  RIPSTOP_FLOWER_URL: ${RIPSTOP_FLOWER_URL:-http://127.0.0.1:5555}
  RIPSTOP_DRAIN: 25s # keep the worker's stop_grace_period 20 s longer

x-ripstop: &ripstop
  <<: *service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  env_file: [.env]
  environment: *settings
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

services:
  postgres:
    <<: *service
    image: postgres:17-bookworm
    command: [postgres, -c, max_connections=300] # each ripstop process opens up to 12
    environment:
      POSTGRES_USER: ripstop
      POSTGRES_DB: ripstop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["journal:/var/lib/postgresql/data"]
    shm_size: 256mb
    stop_grace_period: 60s
    healthcheck:
      <<: *checks
      # Over TCP, since the server that sets up a new volume answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, ripstop]

  redis:
    <<: *service
    image: redis:7.4-alpine
    # It saves nothing: the journal finds the work of a lost message.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]

  migrate:
    <<: *ripstop
    command: [ripstop, db, upgrade]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *ripstop
    command: [ripstop, worker, "${SOURCE:-main.py}", --concurrency, "${CONCURRENCY:-32}", --health-file, /tmp/health]
    deploy:
      replicas: ${WORKERS:-2}
    stop_grace_period: 45s
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, find /tmp/health -newermt '20 seconds ago' | grep -q .]

  web:
    <<: *ripstop
    command: [ripstop, serve, "${SOURCE:-main.py}", --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 15s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]

  flower:
    <<: *ripstop
    command: [ripstop, flower, --host, 0.0.0.0, --port, "5555", --read-only, --purge_offline_workers=3600]
    env_file: [] # it needs none of your keys
    environment:
      <<: *urls
      RIPSTOP_FLOWER_PASSWORD: ${RIPSTOP_FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:5555/healthcheck')"]

volumes:
  journal:
