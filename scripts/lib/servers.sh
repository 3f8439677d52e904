# shellcheck shell=bash
# Throwaway servers on loopback. They, and their data, end with the script that sources this.

mkdir -p "$ROOT/.dev"
RUN_DIR=$(mktemp -d "$ROOT/.dev/run.XXXXXX")
STARTED=()
ON_EXIT=:

stop_everything() {
  trap '' INT TERM
  local i
  # Last first, so that the service drains while its servers are still there.
  for ((i = ${#STARTED[@]} - 1; i >= 0; i--)); do stop "${STARTED[i]}"; done
  $ON_EXIT
  rm -rf "$RUN_DIR"
}
trap stop_everything EXIT
trap 'exit 130' INT TERM HUP

# start COMMAND...: runs it in a process group of its own, out of Ctrl-C's reach, and sets PID.
start() {
  set -m
  "$@" </dev/null &
  PID=$!
  set +m
  STARTED+=("$PID")
}

# finish PID: waits for it, forgets it, and returns its status.
finish() {
  local pid kept=() status=0
  wait "$1" 2>/dev/null || status=$?
  for pid in "${STARTED[@]}"; do [[ $pid == "$1" ]] || kept+=("$pid"); done
  STARTED=(${kept[@]+"${kept[@]}"})
  return "$status"
}

stop() {
  kill "$1" 2>/dev/null || true
  finish "$1" || true
}

is_listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# free_port USUAL: that port, or the next one up that nothing listens on.
free_port() {
  local port
  for ((port = $1; port < $1 + 100; port++)); do
    is_listening "$port" || { echo "$port" && return; }
  done
  die "no free port from $1 up"
}

# await WHAT LOG COMMAND...: waits up to two minutes for COMMAND to succeed while PID lives.
await() {
  local what=$1 log=$2 tries
  shift 2
  for ((tries = 0; tries < 1200; tries++)); do
    "$@" && return
    kill -0 "$PID" 2>/dev/null || break
    sleep 0.1
  done
  [[ -f $log ]] && tail -n 5 "$log" >&2
  die "$what did not start"
}

# Sets REDIS_URL.
start_redis() {
  local port log=$RUN_DIR/redis.log
  port=$(free_port 6379)
  start redis-server --bind 127.0.0.1 --port "$port" --dir "$RUN_DIR" --save '' --logfile "$log"
  await Redis "$log" is_listening "$port"
  export REDIS_URL=redis://127.0.0.1:$port REDIS_MODE=single
}

# start_mongod [options]: sets MONGODB_PORT and MONGODB_LOG.
start_mongod() {
  local data
  data=$(mktemp -d "$RUN_DIR/mongodb.XXXXXX")
  MONGODB_PORT=$(free_port 27017) MONGODB_LOG=$data/log
  start mongod --bind_ip 127.0.0.1 --port "$MONGODB_PORT" --dbpath "$data" --logpath "$MONGODB_LOG" --nounixsocket "$@"
  await "MongoDB (on Linux 6.19 or later, try MONGODB_VERSION=7.0)" "$MONGODB_LOG" is_listening "$MONGODB_PORT"
}

# start_mongodb replica-set|standalone: sets MONGODB_URI. A replica set needs SERVICE to be built.
start_mongodb() {
  if [[ $1 == standalone ]]; then
    start_mongod
  else
    start_mongod --replSet rs0
    # MongoDB's server packages come without a shell to do this.
    "$SERVICE" initiate-replica-set "$MONGODB_PORT"
    await "The replica set" "$MONGODB_LOG" grep -q 'Transition to primary complete' "$MONGODB_LOG"
  fi
  export MONGODB_URI=mongodb://127.0.0.1:$MONGODB_PORT/swiftchain
}

is_healthy() { curl --silent --fail --noproxy '*' --max-time 2 --output /dev/null "$1/health"; }

# start_service COMMAND...: sets BASE_URL once it is healthy.
start_service() {
  PORT=$(free_port "${PORT:-3000}")
  export HOST=127.0.0.1 PORT BASE_URL=http://127.0.0.1:$PORT
  start "$@"
  await "The service" "$RUN_DIR/service.log" is_healthy "$BASE_URL"
}

# The service with its default settings: out of reach of the checkout's .env, and logging to a file.
quiet_service() { cd "$RUN_DIR" && exec "$SERVICE" >service.log 2>&1; }
