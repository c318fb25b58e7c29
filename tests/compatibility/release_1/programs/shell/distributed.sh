# docs/distributed.md: by hand, once for each rank. Takes a port, and then the demo's flags.
port=$1
shift
RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$port build/bin/fashion_mnist "$@" &
RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$port build/bin/fashion_mnist "$@"
wait $!
