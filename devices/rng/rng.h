/* virtio-rng (virtio 1.2, section 5.4): the host's random bytes. */
#pragma once

#include "devices/virtio/device.h"

MUST_CHECK struct error *rng_new(struct loop *loop, struct virtio_device **device);
