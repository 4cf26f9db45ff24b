#pragma once

#include "base/error.h"

/* kvm_probe, with the paths of the device and of the processor's description. */
MUST_CHECK struct error *kvm_probe_at(const char *device, const char *cpuinfo);
