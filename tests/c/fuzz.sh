#!/bin/bash
# fuzz.sh FUZZER OPTION...: runs it in a scratch folder, and for root as `nobody`. Fails unless it
# has covered each function that its source names after "Reaches:". FUZZER.log gets its output.
set -eu
fuzzer=$(realpath "$1") name=$(basename "$1")
shift
required=$(sed -n 's|^ \* Reaches: \([^*]*\).*|\1|p' "$(dirname "$0")/$name.c")
scratch=$(mktemp -d /tmp/tm-fuzz.XXXXXX)
trap 'chmod -R u+rwx "$scratch"; rm -rf "$scratch"' EXIT
# A copy, as that user may be unable to enter the checkout.
install -m 755 "$fuzzer" "$scratch"
cd "$scratch"
become=()
if [ "$(id -u)" = 0 ]; then
    chown nobody .
    become=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi
if ! TMPDIR=$scratch "${become[@]}" "./$name" ${required:+-print_coverage=1} "$@" 2>"$fuzzer.log"
then
    grep -vE '^(UN)?COVERED_|UNCOVERED_PC|NEW_FUNC|^#[0-9]+\s|^  0x' "$fuzzer.log" | head -n 60
    find . -maxdepth 1 -regex '.*/\(crash\|leak\|oom\|timeout\)-.*' \
        -exec cp -v -t "$(dirname "$fuzzer")" {} +
    exit 1
fi
for function in $required; do
    grep -q "^COVERED_FUNC: .* $function " "$fuzzer.log" ||
        { echo "$name has not reached $function"; exit 1; }
done
echo "ok $name: $(grep '^Done' "$fuzzer.log")"
