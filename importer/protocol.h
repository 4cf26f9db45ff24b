/*
 * What the daemon and cloche-importer say to each other. Each process does one job, and both are of
 * the same build, so nothing here has a version.
 *
 * On the control socket the importer reports its confinement, and gets its job with a stream
 * socket. The daemon writes the upload into that stream. The importer writes messages back, framed
 * as the agent's are (rootfs/protocol/channel.h). The last is DONE, or FAILED with CODE, TEXT and,
 * as EXIT_CODE, an errno.
 *
 * It can open no file. It asks for one with IMPORTER_WANTS_FILE, and the daemon answers on the
 * control socket.
 */
#pragma once

#include <limits.h>

#include "rootfs/protocol/protocol.h"

#define IMPORTER_CONTROL_FD 3
#define IMPORTER_WANTS_FILE MESSAGE_READ
#define IMPORTER_MESSAGE_MAX (4 * MIB + KIB) /* a manifest, in its frame */

enum importer_task {
    /*
     * Wants the file for the image, and then scratch files. DONE has the configuration as BYTES,
     * and each of the archive's names for the image as a TEXT.
     */
    IMPORTER_IMAGE,

    /*
     * Turns a tar into the ENTRY and DATA messages of the agent's WRITE_TREE. If an ACL names
     * somebody, it wants the guest's /etc/passwd and then its /etc/group.
     */
    IMPORTER_ARCHIVE,

    /* Sends the manifest as DATA. Then it fills one file after another, until it is given none. */
    IMPORTER_EXPORT,
};

struct importer_job {
    enum importer_task task;

    /* For an image. See struct import. */
    uint64_t bytes_max;
    char architecture[16], reference[PATH_MAX];

    /* For an archive. */
    bool keeps_owners, keeps_holes;
};

/* All of the process's address space. */
static inline uint64_t importer_memory_bytes(const struct importer_job *job)
{
    return job->task == IMPORTER_IMAGE ? 2 * GIB : 512 * MIB;
}

struct importer_file {
    uint64_t bytes_max; /* of data, for a file of an export */
};
