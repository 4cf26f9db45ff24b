/* A virtual CPU and the thread that runs it. All calls are the control thread's. */
#pragma once

#include <signal.h>

#include "vmm/kvm.h"
#include "vmm/machine.h"

/* Does nothing but make KVM_RUN return. */
#define VCPU_KICK_SIGNAL SIGUSR1

/* Called on the vCPU's thread. */
struct vcpu_handlers {
    enum machine_stop (*io)(void *context, struct kvm_run *run);
    /* The vCPU will not run again. Takes over `error`, which may be NULL. */
    void (*stopped)(void *context, enum machine_stop stop, struct error *error);
    void *context;
};

struct vcpu;

/* It starts paused. `handlers` must outlive it. */
MUST_CHECK struct error *vcpu_new(int kvm_fd, int vm_fd, unsigned index,
                                  const struct vcpu_handlers *handlers, struct vcpu **vcpu);
int vcpu_fd(const struct vcpu *vcpu);

/* In two steps, so that all vCPUs stop together. A paused one is between two instructions. */
void vcpu_request_pause(struct vcpu *vcpu);
void vcpu_await_pause(struct vcpu *vcpu);

void vcpu_resume(struct vcpu *vcpu);
