# Run scripts/compose-env once, then: docker compose up --detach --wait
# docs/how-to/host-for-a-team.md goes on from there.
name: script-registry

services:
  registry:
    build: .
    environment:
      REGISTRY_DATABASE_URL: postgresql://registry:${POSTGRES_PASSWORD:?Run scripts/compose-env first.}@database/registry
      REGISTRY_PUBLIC_URL: ${REGISTRY_PUBLIC_URL:-http://localhost:${REGISTRY_PORT:-8700}}
      REGISTRY_HEALTH_MAX_AGE: ${REGISTRY_HEALTH_MAX_AGE:-}
      REGISTRY_PUBLIC_PREFIXES: ${REGISTRY_PUBLIC_PREFIXES:-}
      REGISTRY_WEBHOOK_URL: ${REGISTRY_WEBHOOK_URL:-}
      REGISTRY_WEBHOOK_SECRET: ${REGISTRY_WEBHOOK_SECRET:-}
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}
    ports:
      - 127.0.0.1:${REGISTRY_PORT:-8700}:8700
    volumes:
      - home:/data
    depends_on:
      database:
        condition: service_healthy
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # The server gives requests 20 seconds to finish.
    stop_grace_period: 30s

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: registry
      POSTGRES_DB: registry
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run scripts/compose-env first.}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that the image starts for its first set-up has only a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=registry]
      interval: 2s
      retries: 60
    restart: unless-stopped

volumes:
  database:
  home:
