/*
 * virtio-balloon (virtio 1.2, section 5.5), for free page reporting alone: what the guest has freed
 * goes back to the host. The balloon itself is never inflated.
 */
#pragma once

#include "devices/virtio/device.h"

MUST_CHECK struct error *balloon_new(struct loop *loop, struct virtio_device **device);
