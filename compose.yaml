# The server stack. Put the platforms' tokens and a POSTGRES_PASSWORD of letters and digits in .env, then:
#   docker compose up --detach --scale worker=2
x-tuskmate: &tuskmate
  build: .
  env_file: .env
  environment:
    DATABASE_URL: postgresql://tuskmate:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}@postgres/tuskmate
    REDIS_URL: redis://redis
    CHROMA_URL: http://chroma:8000
    HOST: 0.0.0.0
    PORT: "3000"
  volumes:
    - models:/home/tuskmate/.cache
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }
    chroma: { condition: service_started }
  restart: unless-stopped
  stop_grace_period: 20s

services:
  web:
    <<: *tuskmate
    command: tuskmate listen
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:3000/healthz')"]
  worker:
    <<: *tuskmate
    command: tuskmate worker
  beat:
    <<: *tuskmate
    command: tuskmate beat
  chroma:
    build: .  # the same version as its client
    command: chroma run --path /data/chroma --host 0.0.0.0 --port 8000
    volumes:
      - chroma:/data
    restart: unless-stopped
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tuskmate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --username, tuskmate, --host, 127.0.0.1]
      interval: 3s
      retries: 20
    restart: unless-stopped
  redis:
    image: redis:7
    command: [redis-server, --save, ""]  # it never holds the only copy, and erased text must not reach its disk
    restart: unless-stopped

volumes:
  chroma:
  models:
  postgres:
