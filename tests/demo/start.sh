# shellcheck shell=bash
# The service under full proof, with the demo's Stellar node, webhook receiver and checkout page.

# start_demo [--books]: sets BASE_URL and CHECKOUT_URL. It needs MongoDB, Redis and SERVICE.
start_demo() {
  local demo page_port settings=$RUN_DIR/demo.env
  need_node_modules examples/checkout
  npm run --prefix examples/checkout --silent build >&2 || die "the checkout page's build failed"
  demo=$(cargo test --locked --no-run --test demo --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/demo-[^"]*\)".*/\1/p')
  [[ -x $demo ]] || die "the demo's build failed"
  PORT=$(free_port "${PORT:-3000}")
  page_port=$(free_port $((PORT + 1000)))
  export CHECKOUT_URL=http://127.0.0.1:$page_port
  start "$demo" "$settings" "$PORT" "$page_port" ${1:+"$RUN_DIR/demo.done"}
  await "The demo" /dev/null test -s "$settings"
  start_service demo_service
  [[ -z ${1:-} ]] || await "The demo's books" "$RUN_DIR/service.log" test -e "$RUN_DIR/demo.done"
}

demo_service() {
  set -a
  # shellcheck source=/dev/null
  source "$RUN_DIR/demo.env"
  CORS_ORIGIN=$CHECKOUT_URL quiet_service
}
