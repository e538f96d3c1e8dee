/* Starting, joining and cancelling threads. The program knows each by its number, and never sees glibc's handle. */
#include "lockstep.h"

#include <limits.h>
#include <sched.h>

static pthread_key_t exit_key;
static __thread void *crash_stack;

/*
 * However a thread ends, glibc calls the destructors of its keys, in several rounds. The program's own may take locks,
 * so this one puts itself off until the last round.
 */
static void on_thread_exit(void *round)
{
    if ((uintptr_t)round < PTHREAD_DESTRUCTOR_ITERATIONS) {
        pthread_setspecific(exit_key, (char *)round + 1);
        return;
    }
    crash_stack_close(crash_stack);
    scheduler_leave();
}

static void hook_thread_exit(void)
{
    pthread_setspecific(exit_key, (void *)1);
}

static void *run_thread(void *argument)
{
    struct thread *me = argument;

    scheduler_enter(me);
    crash_stack = crash_stack_open();
    hook_thread_exit();
    return me->start(me->argument);
}

/* Every thread is joinable in glibc's eyes, since the scheduler waits for each to be gone. */
static int start_joinable(struct thread *thread, const pthread_attr_t *requested)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    if (requested) {
        size_t stack_bytes;
        int detach_state;
        pthread_attr_getstacksize(requested, &stack_bytes);
        pthread_attr_setstacksize(&attributes, stack_bytes);
        pthread_attr_getdetachstate(requested, &detach_state);
        thread->detached = detach_state == PTHREAD_CREATE_DETACHED;
    }
    int error = REAL(pthread_create)(&thread->handle, &attributes, run_thread, thread);
    pthread_attr_destroy(&attributes);
    return error;
}

int pthread_create(pthread_t *number, const pthread_attr_t *requested, void *(*start)(void *), void *argument)
{
    static bool has_key;
    struct thread *thread = calloc(1, sizeof(*thread));

    if (!thread)
        return EAGAIN;
    if (!has_key) {
        has_key = true;
        pthread_key_create(&exit_key, on_thread_exit);
        hook_thread_exit();
    }
    current_thread()->handle = REAL(pthread_self)();
    thread->start = start;
    thread->argument = argument;
    REAL(pthread_sigmask)(SIG_BLOCK, NULL, &thread->blocked_signals);
    int error = start_joinable(thread, requested);
    if (error) {
        free(thread);
        return error;
    }
    scheduler_add(thread);
    *number = thread->number;
    maybe_preempt();
    return 0;
}

pthread_t pthread_self(void)
{
    return is_scheduled() ? current_thread()->number : REAL(pthread_self)();
}

static int join(pthread_t number, void **result, int64_t deadline_ns)
{
    struct thread *thread = thread_numbered(number);

    if (!thread)
        return ESRCH;
    if (thread == current_thread())
        return EDEADLK;
    if (thread->detached)
        return EINVAL;
    while (thread->state != EXITED)
        if (block_or_exit((struct wait){FOR_THREAD, thread, deadline_ns, NULL}) == TIMED_OUT)
            return ETIMEDOUT;
    if (result)
        *result = thread->result;
    scheduler_forget(thread);
    return 0;
}

int pthread_join(pthread_t number, void **result)
{
    return join(number, result, NEVER);
}

int pthread_timedjoin_np(pthread_t number, void **result, const struct timespec *time)
{
    return join(number, result, deadline_at(time));
}

int pthread_clockjoin_np(pthread_t number, void **result, clockid_t clock UNUSED, const struct timespec *time)
{
    return join(number, result, deadline_at(time));
}

int pthread_tryjoin_np(pthread_t number, void **result)
{
    int error = join(number, result, now_ns());
    return error == ETIMEDOUT ? EBUSY : error;
}

int pthread_detach(pthread_t number)
{
    struct thread *thread = thread_numbered(number);

    if (!thread)
        return ESRCH;
    thread->detached = true;
    if (thread->state == EXITED)
        scheduler_forget(thread);
    return 0;
}

/* glibc would cancel by a signal, at a moment of its own. Here the thread exits at its next wait. */
int pthread_cancel(pthread_t number)
{
    struct thread *thread = thread_numbered(number);

    if (!thread)
        return ESRCH;
    thread->cancelled = true;
    make_runnable(thread);
    return 0;
}

bool is_cancelled(const struct thread *thread)
{
    int state = PTHREAD_CANCEL_DISABLE;

    if (thread->cancelled) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
        pthread_setcancelstate(state, NULL);
    }
    return state == PTHREAD_CANCEL_ENABLE;
}

void pthread_exit(void *result)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL); /* Its clean-up handlers may wait. */
    REAL(pthread_exit)(result);
    __builtin_unreachable();
}

void pthread_testcancel(void)
{
    maybe_preempt();
    if (is_cancelled(current_thread()))
        pthread_exit(PTHREAD_CANCELED);
}

int sched_yield(void)
{
    block((struct wait){FOR_TIME, NULL, now_ns(), NULL});
    return 0;
}

/* A second caller would wait inside glibc, with the baton, so the first keeps it. */
int pthread_once(pthread_once_t *once, void (*routine)(void))
{
    struct thread *me = current_thread();

    me->unpreemptible++;
    int error = REAL(pthread_once)(once, routine);
    me->unpreemptible--;
    return error;
}

/* The other functions that take a thread need only its handle. */
#define BY_HANDLE(function, parameters, ...)                                                                           \
    int function parameters                                                                                            \
    {                                                                                                                  \
        if (number == pthread_self())                                                                                  \
            return REAL(function)(REAL(pthread_self)(), __VA_ARGS__);                                                  \
        struct thread *thread = thread_numbered(number);                                                               \
        if (!thread || thread->state == EXITED)                                                                        \
            return ESRCH;                                                                                              \
        return REAL(function)(thread->handle, __VA_ARGS__);                                                            \
    }

BY_HANDLE(pthread_getattr_np, (pthread_t number, pthread_attr_t *attributes), attributes)
BY_HANDLE(pthread_getname_np, (pthread_t number, char *name, size_t size), name, size)
BY_HANDLE(pthread_setname_np, (pthread_t number, const char *name), name)
BY_HANDLE(pthread_getaffinity_np, (pthread_t number, size_t size, cpu_set_t *cpus), size, cpus)
BY_HANDLE(pthread_setaffinity_np, (pthread_t number, size_t size, const cpu_set_t *cpus), size, cpus)
BY_HANDLE(pthread_getschedparam, (pthread_t number, int *policy, struct sched_param *values), policy, values)
BY_HANDLE(pthread_setschedparam, (pthread_t number, int policy, const struct sched_param *values), policy, values)
BY_HANDLE(pthread_setschedprio, (pthread_t number, int priority), priority)
BY_HANDLE(pthread_getcpuclockid, (pthread_t number, clockid_t *clock), clock)
