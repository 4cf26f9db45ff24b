#include "vmm/vcpu.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/thread.h"
#include "vmm/filters.h"

struct vcpu {
    unsigned index;
    int fd;
    struct kvm_run *run;
    const struct vcpu_handlers *handlers;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool should_run;
    bool is_running;
};

static void kicked(int signal)
{
}

static struct error *cannot_emulate(void)
{
    return error_guest("KVM cannot emulate an instruction");
}

static struct error *describe_failure(const struct vcpu *vcpu)
{
    const struct kvm_run *run = vcpu->run;
    if (run->exit_reason == KVM_EXIT_INTERNAL_ERROR &&
        run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION)
        return cannot_emulate();
    if (run->exit_reason == KVM_EXIT_INTERNAL_ERROR)
        return error_host(0, "KVM reports its internal error %u", run->internal.suberror);
    if (run->exit_reason == KVM_EXIT_FAIL_ENTRY)
        return error_host(0, "the processor refuses to enter the guest, for reason %#llx",
                          run->fail_entry.hardware_entry_failure_reason);
    return error_host(0, "KVM exits for the unexpected reason %u", run->exit_reason);
}

/*
 * Runs until KVM_RUN is interrupted, or the machine stops. KVM completes the instruction behind the
 * last I/O exit before it looks for signals and immediate_exit, so none is left half done.
 */
static enum machine_stop run_guest(struct vcpu *vcpu, struct error **error)
{
    enum machine_stop stop = MACHINE_NOT_STOPPED;
    while (!stop) {
        if (ioctl(vcpu->fd, KVM_RUN, 0) < 0) {
            if (errno == EINTR || errno == EAGAIN)
                break;
            /* On arm64: a device's register was accessed in a way that KVM cannot decode. */
            *error = errno == ENOSYS ? cannot_emulate() : error_host(errno, "KVM_RUN");
            return MACHINE_HYPERVISOR_ERROR;
        }
        uint32_t reason = vcpu->run->exit_reason;
        if (reason == KVM_EXIT_SHUTDOWN)
            return MACHINE_TRIPLE_FAULT;
        if (reason != KVM_EXIT_IO && reason != KVM_EXIT_MMIO && reason != KVM_EXIT_SYSTEM_EVENT) {
            *error = describe_failure(vcpu);
            return MACHINE_HYPERVISOR_ERROR;
        }
        stop = vcpu->handlers->io(vcpu->handlers->context, vcpu->run);
    }
    return stop;
}

static void wait_until_wanted(struct vcpu *vcpu, bool stopped)
{
    pthread_mutex_lock(&vcpu->lock);
    while (stopped || !vcpu->should_run) {
        vcpu->is_running = false;
        pthread_cond_broadcast(&vcpu->changed);
        pthread_cond_wait(&vcpu->changed, &vcpu->lock);
    }
    vcpu->is_running = true;
    __atomic_store_n(&vcpu->run->immediate_exit, 0, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&vcpu->lock);
}

static void *vcpu_main(void *argument)
{
    struct vcpu *vcpu = argument;
    prctl(PR_SET_NAME, "vcpu");
    struct error *error = confine_thread(&filter_vcpu);
    enum machine_stop stop = error ? MACHINE_HYPERVISOR_ERROR : MACHINE_NOT_STOPPED;
    while (!stop) {
        wait_until_wanted(vcpu, false);
        stop = run_guest(vcpu, &error);
    }
    vcpu->handlers->stopped(vcpu->handlers->context, stop,
                            error_wrap(error, "vCPU %u", vcpu->index));
    wait_until_wanted(vcpu, true);
    return NULL;
}

struct error *vcpu_new(int kvm_fd, int vm_fd, unsigned index, const struct vcpu_handlers *handlers,
                       struct vcpu **vcpu)
{
    if (sigaction(VCPU_KICK_SIGNAL,
                  &(struct sigaction){.sa_handler = kicked, .sa_flags = SA_RESTART}, NULL) < 0)
        return error_host(errno, "handle the signal that pauses a vCPU");
    int run_size = ioctl(kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0);
    AUTO_CLOSE int fd = run_size < 0 ? -1 : ioctl(vm_fd, KVM_CREATE_VCPU, (unsigned long)index);
    if (fd < 0)
        return error_host(errno, "create vCPU %u", index);
    struct kvm_run *run = mmap(NULL, (size_t)run_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (run == MAP_FAILED)
        return error_host(errno, "map vCPU %u", index);

    struct vcpu *new = *vcpu = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct vcpu){
        .index = index,
        .fd = TAKE_FD(fd),
        .run = run,
        .handlers = handlers,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    return thread_start(&new->thread, vcpu_main, new);
}

int vcpu_fd(const struct vcpu *vcpu)
{
    return vcpu->fd;
}

void vcpu_request_pause(struct vcpu *vcpu)
{
    pthread_mutex_lock(&vcpu->lock);
    vcpu->should_run = false;
    if (vcpu->is_running) {
        /* The signal is for a thread inside KVM_RUN, the flag for one about to enter it. */
        __atomic_store_n(&vcpu->run->immediate_exit, 1, __ATOMIC_RELAXED);
        pthread_kill(vcpu->thread, VCPU_KICK_SIGNAL);
    }
    pthread_mutex_unlock(&vcpu->lock);
}

void vcpu_await_pause(struct vcpu *vcpu)
{
    pthread_mutex_lock(&vcpu->lock);
    while (vcpu->is_running)
        pthread_cond_wait(&vcpu->changed, &vcpu->lock);
    pthread_mutex_unlock(&vcpu->lock);
}

void vcpu_resume(struct vcpu *vcpu)
{
    pthread_mutex_lock(&vcpu->lock);
    vcpu->should_run = true;
    pthread_mutex_unlock(&vcpu->lock);
    pthread_cond_broadcast(&vcpu->changed);
}
