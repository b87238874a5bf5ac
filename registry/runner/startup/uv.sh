# Stands in for uv in an isolated step. `isolation.py` sets $root, the private copy, and $uv.
# `uv run SCRIPT` would resolve packages afresh, so Python and the bundle's scripts get the lock's.

run_own_script() {
    while :; do
        case $1 in
        -q | --quiet | -s | --script | -qs | --locked | --frozen | --no-project | --isolated | \
            --no-sync | --offline | --no-dev | --) shift ;;
        python | python3) exec "$@" ;;
        --project | --with | --python | -p) [ $# -gt 1 ] || return && shift 2 ;;
        *) break ;;
        esac
    done
    [ -f "$1" ] || return
    case $(cd -- "$(dirname -- "$1")" && pwd -P) in
    "$root"/*) exec python3 "$@" ;;
    esac
}

skip_first() {
    shift
    run_own_script "$@"
}

[ "$1" != run ] || skip_first "$@"
exec "$uv" "$@"
