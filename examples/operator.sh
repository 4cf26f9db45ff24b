#!/bin/bash
# An operator's session with curl and jq, against the daemon at $CLOCHE_SOCKET: a VM, a token for an
# agent, a call that needs approval, a rewind, and the record of it all.
set -euo pipefail

api() {
    curl --silent --show-error --unix-socket "$CLOCHE_SOCKET" "http://localhost/v1$1" "${@:2}"
}

as_agent() {
    api "$@" --header @<(echo "Authorization: Bearer $token")
}

vm=$(api /vms -d '{"name": "demo", "rules": [{"tool": "exec", "match": "rm *", "action": "ask"}]}' |
    jq --raw-output --exit-status .id)
api /vms/demo/files?path=/notes -X PUT --data-binary 'precious'
snapshot=$(api /vms/demo/snapshots -X POST | jq --raw-output .id)
token=$(api /tokens -d '{"name": "demo-agent", "vm": "demo", "scopes": ["exec"], "ttl_s": 600}' |
    jq --raw-output .token)

as_agent /vms/demo -X DELETE | jq --raw-output '"delete: " + .error.code'
as_agent /vms/demo/exec -d '{"cmd": "rm /notes"}' | jq --raw-output '"rm: exit code \(.exit_code)"' &
until approval=$(api /approvals | jq --raw-output --exit-status '.approvals[0].id'); do
    sleep 0.1
done
api "/approvals/$approval" -d '{"approve": true}' >/dev/null
wait

api /vms/demo/reset -X POST >/dev/null
echo "after the reset: $(api /vms/demo/files?path=/notes)"
api "/audit?vm=$vm&type=approval" | jq --raw-output '.audit[] | "\(.outcome) by \(.actor_name // .actor)"'

api /tokens/demo-agent -X DELETE
api /vms/demo -X DELETE
api "/snapshots/$snapshot" -X DELETE
