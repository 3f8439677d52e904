# The service with its own Redis and MongoDB, reachable from this machine only.
#   docker compose up --build --wait
#   docker compose exec escrow-release escrow-release token --role admin
name: escrow-release

services:
  escrow-release:
    build: .
    env_file:
      - path: .env
        required: false
    environment:
      APP_ENV: ${APP_ENV:-${NODE_ENV:-development}}
      HOST: 0.0.0.0
      PORT: 3000
      MONGODB_URI: mongodb://mongodb:27017/swiftchain?replicaSet=rs0
      REDIS_URL: redis://redis:6379
      REDIS_MODE: single
      # A container must listen beyond loopback, which needs a secret. Production refuses this one.
      JWT_SECRET: ${JWT_SECRET:-change-me-this-secret-is-for-development-only}
      # Compose would cut a secret at $, so the service reads such a one from the file itself.
      JWT_SECRET_ENV_FILE: /project/.env
    volumes:
      - .:/project:ro
    ports:
      - 127.0.0.1:${PORT:-3000}:3000
    depends_on:
      mongodb:
        condition: service_healthy
      redis:
        condition: service_healthy
    healthcheck:
      test: [CMD, curl, --silent, --fail, "http://127.0.0.1:3000/health/ready"]
      interval: 5s
      timeout: 2s
      retries: 12
    # Above SHUTDOWN_DELAY_MS, REQUEST_TIMEOUT_MS and 3 s together.
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped

  mongodb:
    # If it refuses your kernel, see "MongoDB and new Linux kernels" in docs/deployment.md.
    image: mongo:${MONGODB_VERSION:-8.0}
    command: [mongod, --replSet, rs0, --bind_ip_all]
    ports:
      - 127.0.0.1:${MONGODB_PORT:-27017}:27017
    volumes:
      - mongodb:/data/db
    healthcheck:
      # Sets the replica set up on the first run, and passes once this member is its primary.
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - >-
          if (!db.hello().setName) rs.initiate({_id: 'rs0', members: [{_id: 0, host: 'mongodb:27017'}]});
          quit(db.hello().isWritablePrimary ? 0 : 1)
      interval: 5s
      timeout: 10s
      retries: 12
    restart: unless-stopped

  redis:
    image: redis:8
    # Locks survive a restart.
    command: [redis-server, --appendonly, "yes"]
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      timeout: 2s
      retries: 12
    restart: unless-stopped

volumes:
  mongodb:
  redis:
