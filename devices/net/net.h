/* virtio-net (virtio 1.2, section 5.1), with checksum and segmentation offloads both ways. */
#pragma once

#include "base/rate.h"
#include "devices/virtio/device.h"

/*
 * `link_fd`, borrowed, carries one frame behind a 12-byte virtio header in each read and write: a
 * TAP device, which is told what offloads the guest takes, or a packet socket. With -1 the device
 * is unconnected, and drops what the guest sends.
 */
MUST_CHECK struct error *net_new(struct loop *loop, int link_fd, struct virtio_device **device);

/*
 * From now on frames wait while there is no link, and `wanted` is called, perhaps many times, until
 * net_set_link has brought one.
 */
void net_call_for_links(struct virtio_device *device, void (*wanted)(void *context), void *context);

/* Replaces the link with the borrowed packet socket `link_fd`. Not from a callback of the loop. */
MUST_CHECK struct error *net_set_link(struct virtio_device *device, int link_fd);

/* For each direction. An operation is a frame, which with the offloads holds up to 64 KiB. */
void net_set_rate(struct virtio_device *device, struct rate rate);
