# Stands in for `bun`, `deno` and `tsx`, and adds options where they run a file of the private copy.
# `shims.py` sets $_root, the private copy, $_real, the program, and $_options, which is quoted.

for _word; do
    [ -f "$_word" ] || continue
    case $(cd -- "$(dirname -- "$_word")" && pwd -P)/ in
    "$_root"/*)
        case $1:$2 in
        run:*) eval 'shift; set -- run' "$_options" '"$@"' ;;
        -*:run) eval '_first=$1; shift 2; set -- "$_first" run' "$_options" '"$@"' ;;
        -* | "$_word":*) eval 'set --' "$_options" '"$@"' ;;
        esac
        break
        ;;
    esac
done
exec "$_real" "$@"
