# Without tokens the service listens on loopback only, so it has to share the host's network.
#   docker compose -f docker-compose.yml -f docker-compose.no-tokens.yml up --build --wait
services:
  escrow-release:
    network_mode: host
    ports: !reset []
    environment:
      HOST: 127.0.0.1
      PORT: ${PORT:-3000}
      JWT_SECRET: ""
      JWT_SECRET_PREVIOUS: ""
      JWT_SECRET_ENV_FILE: ""
      MONGODB_URI: mongodb://127.0.0.1:${MONGODB_PORT:-27017}/swiftchain?directConnection=true
      REDIS_URL: redis://127.0.0.1:${REDIS_PORT:-6379}
    healthcheck:
      test: [CMD, curl, --silent, --fail, "http://127.0.0.1:${PORT:-3000}/health/ready"]
