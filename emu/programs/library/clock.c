/* The time, and the calls that wait for it or for descriptors. Every clock shows a fixed date plus emu's time. */
#include "lockstep.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>

#define EPOCH_S INT64_C(1735689600) /* 1 January 2025, 00:00 UTC */
#define HORIZON_S (NEVER / NS_PER_S / 4)
#define FREE_LOOKS 32

static const struct timespec no_time;

static struct timespec timespec_of(int64_t time_ns)
{
    return (struct timespec){.tv_sec = time_ns / NS_PER_S, .tv_nsec = time_ns % NS_PER_S};
}

static bool is_valid(const struct timespec *time)
{
    return time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < NS_PER_S;
}

int64_t deadline_at(const struct timespec *time)
{
    if (!time || time->tv_sec > HORIZON_S)
        return NEVER;
    return time->tv_sec < EPOCH_S ? 0 : (time->tv_sec - EPOCH_S) * NS_PER_S + time->tv_nsec;
}

int64_t deadline_after(const struct timespec *duration)
{
    if (!duration || duration->tv_sec > HORIZON_S)
        return NEVER;
    return now_ns() + duration->tv_sec * NS_PER_S + duration->tv_nsec;
}

int64_t deadline_after_ms(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : now_ns() + timeout_ms * NS_PER_MS;
}

static struct timespec time_until(int64_t deadline_ns)
{
    return timespec_of(deadline_ns > now_ns() ? deadline_ns - now_ns() : 0);
}

/* Telling the time */

static struct timespec date(void)
{
    return timespec_of(EPOCH_S * NS_PER_S + now_ns());
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    bool counts_computing = clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID;

    *time = counts_computing ? no_time : date();
    return 0;
}

clock_t clock(void)
{
    return 0;
}

int timespec_get(struct timespec *time, int base)
{
    *time = date();
    return base;
}

/* glibc has declared this in two ways, and allows the null pointer that both rule out. */
int virtual_gettimeofday(struct timeval *time, struct timezone *zone) __asm__("gettimeofday");
int virtual_gettimeofday(struct timeval *time, struct timezone *zone)
{
    struct timespec now = date();

    if (time)
        TIMESPEC_TO_TIMEVAL(time, &now);
    if (zone)
        *zone = (struct timezone){0};
    return 0;
}

time_t time(time_t *copy)
{
    time_t seconds = date().tv_sec;

    if (copy)
        *copy = seconds;
    return seconds;
}

/* Sleeping */

int clock_nanosleep(clockid_t clock UNUSED, int flags, const struct timespec *time, struct timespec *left)
{
    if (!is_valid(time))
        return EINVAL;
    int64_t deadline_ns = flags & TIMER_ABSTIME ? deadline_at(time) : deadline_after(time);
    if (block_or_exit((struct wait){FOR_TIME, NULL, deadline_ns, NULL}) != INTERRUPTED)
        return 0;
    if (left && !(flags & TIMER_ABSTIME))
        *left = time_until(deadline_ns);
    return EINTR;
}

int nanosleep(const struct timespec *duration, struct timespec *left)
{
    int error = clock_nanosleep(CLOCK_MONOTONIC, 0, duration, left);
    return error ? failing_with(error) : 0;
}

int usleep(useconds_t duration_us)
{
    struct timespec duration = timespec_of(duration_us * NS_PER_US);
    return nanosleep(&duration, NULL);
}

unsigned sleep(unsigned duration_s)
{
    struct timespec duration = {.tv_sec = duration_s};
    return nanosleep(&duration, &duration) < 0 ? duration.tv_sec : 0;
}

/* Waiting for descriptors or signals: the real call is made without waiting, whenever something may have changed. */

struct watch {
    int (*look)(void *arguments); /* It returns as the real call does, and 0 if there is nothing yet. */
    void *arguments;
    int result;
    int error;
};

static bool has_result(void *object)
{
    struct watch *watch = object;

    update_port_descriptors();
    watch->result = watch->look(watch->arguments);
    watch->error = errno;
    return watch->result != 0;
}

/* A look without a timeout takes no time, but a loop of them must let the clock and the other threads move. */
static bool is_busy_loop(void)
{
    static int64_t instant_ns;
    static unsigned looks;

    if (instant_ns != now_ns()) {
        instant_ns = now_ns();
        looks = 0;
    }
    return ++looks > FREE_LOOKS;
}

static int watch_until(int64_t deadline_ns, const sigset_t *mask, int (*look)(void *), void *arguments)
{
    struct watch watch = {.look = look, .arguments = arguments};
    sigset_t usual_mask;

    if (!has_result(&watch)) {
        if (mask && REAL(ppoll)(NULL, 0, &no_time, mask) < 0) /* A signal was waiting for this mask. */
            return -1;
        if (deadline_ns <= now_ns() && !is_busy_loop())
            return 0;
        pthread_sigmask(SIG_SETMASK, mask, &usual_mask);
        enum outcome outcome = block_or_exit((struct wait){FOR_DESCRIPTORS, &watch, deadline_ns, has_result});
        pthread_sigmask(SIG_SETMASK, &usual_mask, NULL);
        if (outcome == INTERRUPTED)
            return failing_with(EINTR);
    }
    return watch.result < 0 ? failing_with(watch.error) : watch.result;
}

struct poll_arguments {
    struct pollfd *fds;
    nfds_t count;
};

static int look_by_poll(void *arguments)
{
    struct poll_arguments *poll_of = arguments;
    return REAL(poll)(poll_of->fds, poll_of->count, 0);
}

/* glibc declares the array as one that poll only writes, and gcc then warns of every use of it. */
int virtual_poll(struct pollfd *fds, nfds_t count, int timeout_ms) __asm__("poll");
int virtual_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    return watch_until(deadline_after_ms(timeout_ms), NULL, look_by_poll, &(struct poll_arguments){fds, count});
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    return watch_until(deadline_after(timeout), mask, look_by_poll, &(struct poll_arguments){fds, count});
}

/* These two are what a fortified program calls. */

int __poll_chk(struct pollfd *fds, nfds_t count, int timeout_ms, size_t size UNUSED)
{
    return virtual_poll(fds, count, timeout_ms);
}

int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask,
                size_t size UNUSED)
{
    return ppoll(fds, count, timeout, mask);
}

struct select_arguments {
    int count;
    fd_set *sets[3];
    fd_set asked[3]; /* Each look overwrites the sets. */
    size_t set_bytes;
};

static int look_by_select(void *arguments)
{
    struct select_arguments *of = arguments;

    for (size_t i = 0; i < LENGTH(of->sets); i++)
        if (of->sets[i])
            memcpy(of->sets[i], &of->asked[i], of->set_bytes);
    return REAL(pselect)(of->count, of->sets[0], of->sets[1], of->sets[2], &no_time, NULL);
}

int pselect(int count, fd_set *readable, fd_set *writable, fd_set *exceptional, const struct timespec *timeout,
            const sigset_t *mask)
{
    struct select_arguments arguments = {.count = count, .sets = {readable, writable, exceptional}};

    if (count < 0 || count > FD_SETSIZE)
        return failing_with(EINVAL);
    arguments.set_bytes = (count + NFDBITS - 1) / NFDBITS * sizeof(fd_mask);
    for (size_t i = 0; i < LENGTH(arguments.sets); i++)
        if (arguments.sets[i])
            memcpy(&arguments.asked[i], arguments.sets[i], arguments.set_bytes);
    return watch_until(deadline_after(timeout), mask, look_by_select, &arguments);
}

int select(int count, fd_set *readable, fd_set *writable, fd_set *exceptional, struct timeval *timeout)
{
    struct timespec duration;

    if (!timeout)
        return pselect(count, readable, writable, exceptional, NULL, NULL);
    TIMEVAL_TO_TIMESPEC(timeout, &duration);
    int64_t deadline_ns = deadline_after(&duration);
    int result = pselect(count, readable, writable, exceptional, &duration, NULL);
    duration = time_until(deadline_ns);
    TIMESPEC_TO_TIMEVAL(timeout, &duration);
    return result;
}

struct epoll_arguments {
    int fd;
    struct epoll_event *events;
    int count;
};

static int look_by_epoll(void *arguments)
{
    struct epoll_arguments *of = arguments;
    return REAL(epoll_wait)(of->fd, of->events, of->count, 0);
}

int epoll_pwait(int fd, struct epoll_event *events, int count, int timeout_ms, const sigset_t *mask)
{
    struct epoll_arguments arguments = {fd, events, count};
    return watch_until(deadline_after_ms(timeout_ms), mask, look_by_epoll, &arguments);
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout_ms)
{
    return epoll_pwait(fd, events, count, timeout_ms, NULL);
}

struct signal_arguments {
    const sigset_t *set;
    siginfo_t *details;
};

static int look_for_signal(void *arguments)
{
    struct signal_arguments *of = arguments;
    int number = REAL(sigtimedwait)(of->set, of->details, &no_time);
    return number < 0 && errno == EAGAIN ? 0 : number;
}

int sigtimedwait(const sigset_t *set, siginfo_t *details, const struct timespec *timeout)
{
    int number = watch_until(deadline_after(timeout), NULL, look_for_signal, &(struct signal_arguments){set, details});
    return number ? number : failing_with(EAGAIN);
}
