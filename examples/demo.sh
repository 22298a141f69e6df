#!/bin/bash
# `make demo`: a tenant runs two VMs on a lab host, and the host's root tries to read one.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/build/bin:$PATH

heading() { printf '\n== %s\n' "$*"; }
fail() { echo "demo: $*" >&2; exit 1; }
show() { printf '$ %s\n' "$*" >&2; "$@"; }
# field VM KEY: a value from the listing, or the first of several.
field() {
    ssc list --json "$1" | python3 -c '
import json, sys
value = json.load(sys.stdin)[0][sys.argv[1]]
print(value[0] if isinstance(value, list) else value)' "$2"
}
# await VM TEXT: waits for the text on the VM's console.
await() {
    local deadline=$((SECONDS + 600))
    while ((SECONDS < deadline)); do
        [[ $(ssc dmesg "$1") != *"$2"* ]] || return 0
        sleep 2
    done
    fail "$1 never printed '$2': see \`ssc dmesg $1\`"
}
# refused COMMAND: runs it as root in Sdom0, with the secret on its standard input.
refused() {
    local said
    printf '\nroot@h1# %s\n' "$1"
    if said=$(ssc-lab ssh h1 -- "timeout 60 $1" <<<"$secret" 2>&1); then
        fail "that should have been refused: $said"
    fi
    tail -n 2 <<<"$said"
    [[ $said == *"$2"* ]] || fail "that failed, but not with '$2'"
}

heading "Boot a host under QEMU: our Xen, measured by firmware into a TPM"
show ssc-lab up
eval "$(ssc-lab env alice)"

heading "Log in as alice. Nothing of hers is sent until the host has proved what it runs"
show ssc login
for left_over in debian busybox; do
    ssc destroy "$left_over" >/dev/null 2>&1 || true
done

heading "Start Debian from a disk image, and a small guest that domB measures whole"
show ssc create examples/debian.cfg
show ssc create examples/busybox.cfg
show ssc attest busybox
show ssc list

heading "Fetch a page from Debian's nginx, from a machine outside the host"
await debian "root@"
show ssc-lab client -- curl -fsS --retry 60 --retry-delay 1 --retry-all-errors --stderr /dev/null \
    "http://$(field debian addresses)/" | grep -i '<title>'

heading "Type a random secret into the small guest"
secret=secret-$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
await busybox "guest# "
ssc console busybox <<<"echo $secret >/tmp/secret; echo kept \$(cat /tmp/secret)" >/dev/null
await busybox "kept $secret"
echo "The guest now holds $secret"

heading "As root in Sdom0, try to get it. On stock Xen, each of these works"
id=$(field busybox domid)
ssc-lab ssh h1 -- 'cat >xen-probe && chmod +x xen-probe' <build/probe/xen-probe
ssc-lab ssh h1 -- 'cat >guest.cfg' <<<'name = "guest"; type = "pvh"; kernel = "vmlinuz"'
show ssc-lab ssh h1 -- xl list
refused "./xen-probe scan $id" "mapped no page: Permission denied"
refused "xl dump-core $id /tmp/core" "core dump failed"
refused "xl save -c $id /tmp/saved guest.cfg" "Failed to save domain"
refused "/usr/lib/xen-4.20/bin/xenctx $id | grep rip:" "Permission denied"
refused "xl console $id" "Could not read tty from store"
refused "xl setenforce 0" "error occurred while setting enforcing mode"
refused "grep -rlFf - /var/lib/ssc /var/log /run/ssc" ""
echo "(no file holds it)"

cat <<END

== The secret stayed with alice. The lab is still running:

  export PATH=$PWD/build/bin:\$PATH
  eval "\$(ssc-lab env alice)"     # or bob
  ssc console busybox             # Ctrl-] leaves; try: cat /tmp/secret
  ssc-lab ssh h1                  # root in Sdom0; try: sscadm list
  ssc-lab down                    # stop it; --purge deletes it too
END
