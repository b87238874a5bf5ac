# Stands in for `python` and `python3`, where a step starts them in a way that would skip
# sitecustomize.py. `shims.py` sets $_root, the private copy, and $_name.

# Succeeds if Python has no script, and is told to skip its site or its variables.
skips_site() {
    _skips=1
    while [ $# -gt 0 ]; do
        case $1 in
        -) break ;;
        --check-hash-based-pycs) shift ;;
        --*) ;;
        -*)
            _flags=${1%%[cmWX]*}
            case $_flags in *[SE]*) _skips=0 ;; esac
            case ${1#"$_flags"} in
            [cm]*) break ;;
            [WX]) [ $# -eq 1 ] || shift ;;
            esac
            ;;
        *) return 1 ;;
        esac
        shift
    done
    return $_skips
}

# A version manager's shim looks along PATH, and would come back here.
_path=:$PATH:
case $_path in *":$_root/python:"*) _path=${_path%%":$_root/python:"*}:${_path#*":$_root/python:"} ;; esac
_path=${_path#:}
PATH=${_path%:}

case :$PYTHONPATH: in
*":$_root/site:"*) ;;
*) export PYTHONPATH="$_root/site${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
if skips_site "$@"; then
    case $(pwd -P)/ in
    "$_root"/*) ;;
    # Before Python 3.11, only -I leaves the working folder out.
    *) if "$_name" -PSIc '' 2>/dev/null; then set -- -P "$@"; else set -- -I "$@"; fi ;;
    esac
fi
exec "$_name" "$@"
