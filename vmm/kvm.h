/* KVM's ioctls, with errors that name them. */
#pragma once

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/error.h"

#define KVM_CALL(fd, request, argument)                                                            \
    (ioctl(fd, request, argument) < 0 ? error_host(errno, #request) : NULL)
