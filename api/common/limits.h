/* The daemon's limits. GET /v1/info reports them, and docs/api.md lists them. */
#pragma once

#include "base/util.h"

#define LIMIT_NAME_BYTES 63
#define LIMIT_IMAGE_NAME_BYTES 255
#define LIMIT_PATH_BYTES 4095
#define LIMIT_USER_BYTES 255
#define LIMIT_SERVICE_BYTES 255
#define LIMIT_MAP_ENTRIES 4096
#define LIMIT_ENV_BYTES (256 * KIB)
#define LIMIT_LABEL_BYTES (64 * KIB)
#define LIMIT_IDEMPOTENCY_KEY_BYTES 255
#define LIMIT_PAGE_ITEMS 1000
#define LIMIT_PAGE_BYTES (4 * MIB) /* the item that passes it is the last */
#define LIMIT_HTTP_CONNECTIONS 4096
#define LIMIT_IDLE_CONNECTIONS 1024
#define LIMIT_FORK_COUNT 1024
#define LIMIT_BOOT_SNAPSHOTS 64
#define LIMIT_IMPORTS 16
#define LIMIT_KEPT_EVENTS 16384
#define LIMIT_USAGE_VMS 100

#define LIMIT_SECRETS 4096 /* of the operator */
#define LIMIT_TOKEN_SECRETS 64
#define LIMIT_SECRETS_PER_VM 64
#define LIMIT_SECRET_BYTES 8192
#define LIMIT_SECRET_LIST_BYTES                                                                    \
    (16 * KIB)            /* of its hosts, its methods, its paths or its labels                    \
                           */
#define LIMIT_HEADERS 128 /* that a VM's gateway sets */
#define LIMIT_HEADER_NAME_BYTES 255
#define LIMIT_HEADER_VALUE_BYTES 8192 /* without the values of the secrets that it names */
#define LIMIT_CA_FILE_BYTES (1 * MIB)

#define LIMIT_TOKENS 65536 /* live ones */
#define LIMIT_TOKEN_LIST_BYTES (64 * KIB)
#define LIMIT_TOKEN_IMPORTS 4
#define LIMIT_TOKEN_ARCHIVES 16 /* that are unpacked at once on a large host; more wait */
#define LIMIT_REQUESTS_PER_S 1000000
#define DEFAULT_REQUESTS_PER_S 1000
#define LIMIT_TOKEN_ANSWERS 4096            /* kept for Idempotency-Keys */
#define LIMIT_TOKEN_ANSWER_BYTES (64 * KIB) /* a larger one is made again of what it lists */
#define SNAPSHOT_RECORD_BYTES (64 * KIB)    /* charged for each, beside its labels and "env" */
#define DEFAULT_TOKEN_CONNECTIONS 256       /* or a quarter of a listener's */
#define DEFAULT_TOKEN_VCPUS_PER_PROCESSOR 8
#define DEFAULT_TOKEN_TTL_S 86400

#define LIMIT_SHARES 256 /* of one VM by one creator */
#define LIMIT_SHARE_RANGES 64
#define LIMIT_HOST_BYTES 255 /* of a share's "host", and of the front's URL */
#define LIMIT_URL_BYTES 300
#define DEFAULT_STORE_TIMEOUT_S 30
#define LIMIT_STORE_TIMEOUT_S 3600
#define LIMIT_OFFER_BYTES (32 * MIB) /* of a call between hosts */
#define LIMIT_SSH_KEYS 64            /* of one owner */
#define LIMIT_SSH_KEY_BYTES (16 * KIB)
#define LIMIT_SIGNATURE_TRIES_PER_S 20000 /* VMs against which signatures without one are held */
#define SIGNATURE_TOKEN_TTL_S 60

/* For a TLS handshake, and for each silence of a client that has shown no live token. */
#define LIMIT_UNAUTHENTICATED_S 10

/* Requests without a live token, from one peer and from all together. */
#define LIMIT_FAILURES_PER_S 1
#define LIMIT_FAILURES_BURST 20
#define LIMIT_ALL_FAILURES_PER_S 100

#define DEFAULT_AUDIT_MIB 1024
#define LIMIT_AUDIT_MIB (1024 * 1024)
#define LIMIT_NETWORK_RECORDS_PER_S 10 /* for each VM and outcome, after a burst of 1024 */

#define LIMIT_BODY_BYTES (1 * MIB)
#define LIMIT_OPEN_BODY_BYTES (32 * KIB) /* of a route that needs no token */
#define LIMIT_COMMAND_BODY_BYTES (192 * MIB)

/* Bodies and answers in memory: each request may hold the first, and all together a 16th of the
 * host's memory beyond that, within the other two. */
#define REQUEST_ALLOWANCE_BYTES (64 * KIB)
#define LIMIT_HELD_BYTES_LEAST (512 * MIB)
#define LIMIT_HELD_BYTES_MOST (4096 * MIB)

/* A mebibyte of arguments, and room for the command that takes them. */
#define LIMIT_ARGV_BYTES (1280 * KIB)
#define LIMIT_ARGUMENT_BYTES (128 * KIB - 1) /* Linux's MAX_ARG_STRLEN, without the NUL */
#define LIMIT_STDIN_BYTES (64 * MIB)
#define LIMIT_OUTPUT_BYTES (128 * MIB)
#define DEFAULT_OUTPUT_BYTES (10 * MIB)

#define LIMIT_TTL_S (INT64_C(366) * 24 * 3600)
#define LIMIT_TIMEOUT_MS (LIMIT_TTL_S * 1000)
#define LIMIT_BOOT_TIMEOUT_MS 3600000
#define DEFAULT_BOOT_TIMEOUT_MS 60000

/* How long an agent may be silent when it has nothing to wait for. */
#define AGENT_TIMEOUT_MS 120000

/* How long a VM's process may neither answer nor work. */
#define LIMIT_VM_TIMEOUT_S 3600
#define DEFAULT_VM_TIMEOUT_S 60

#define LIMIT_CLIENT_TIMEOUT_S 86400
#define DEFAULT_CLIENT_TIMEOUT_S 300

#define DEFAULT_STOP_TIMEOUT_MS 10000
#define LIMIT_STOP_TIMEOUT_MS 3600000

/* The reserve is this share of the state directory's disk, up to that size. */
#define DEFAULT_RESERVE_SHARE 20
#define DEFAULT_RESERVE_MIB_MOST 1024

#define LIMIT_VOLUMES 4096 /* of one owner */
#define LIMIT_VOLUME_MIB_LEAST 16
#define LIMIT_OWNER_VOLUME_VMS 4 /* that serve the files of volumes which no VM has; more wait */
#define LIMIT_VOLUME_WAIT_S 60   /* of a call for such a VM, and of a create for its calls to end */
#define VOLUME_VM_IDLE_MS 2000   /* for which it stays after its last call */

#define LIMIT_BUILDERS 12                    /* builds that run at once; more wait */
#define LIMIT_OWNER_BUILDERS 4               /* of those, for one owner */
#define LIMIT_OWNER_BUILDS 256               /* that run or wait */
#define LIMIT_BUILD_CONTEXT_BYTES (32 * GIB) /* of all those together */
#define LIMIT_BUILD_BASES 256
#define LIMIT_BUILD_S 86400
#define BUILDER_BOOT_TIMEOUT_MS 600000
#define DEFAULT_BUILD_VCPUS 8
#define DEFAULT_BUILD_MEMORY_MIB 8192
#define DEFAULT_BUILD_DISK_MIB 65536

#define DEFAULT_SCRUB_MIB_PER_S 8
#define LIMIT_SCRUB_MIB_PER_S 100000

#define DEFAULT_VCPUS 1
#define DEFAULT_MEMORY_MIB 256
#define DEFAULT_MAX_VMS 2048
#define DEFAULT_SPARES 32
#define LIMIT_SPARES 1024
