/*
 * Lock step: an unmodified program, run on emu's clock.
 *
 * This library is preloaded into every process of a program. It stands in for libibumad, and for those parts of libc
 * that wait or tell the time. Three rules then make one seed give one run.
 *
 * 1. One thread runs at a time. The threads are real, but each sleeps until it is handed the baton. The baton moves
 *    when its holder has to wait, and now and then at a lock or a send. The seed chooses who gets it.
 *
 * 2. Computing takes no time. The clock is a number in a page that emu writes, and it stands still while any thread
 *    can run.
 *
 * 3. The program and emu take turns. When every thread waits, the last one sends emu the MADs of this turn and the
 *    earliest deadline. emu runs the fabric until that deadline, or until a MAD or a signal arrives, and answers.
 *
 * Each process has a link of its own. A shell and its helpers mostly never use theirs: they run freely, and emu lets
 * time pass only when every process waits, be it on its link or for another process.
 *
 *   link.c          the messages to and from emu          threads.c    starting, joining and cancelling threads
 *   scheduler.c     the baton, waits and deadlocks        locks.c      mutexes, conditions and their kin
 *   clock.c         the time, sleeps and polls            signals.c    signals in virtual time, and crashes
 *   umad.c          libibumad                             machine.c    what would differ between machines
 *
 * keeper.c is not part of the library. It starts the program, and sees to it that no process outlives emu. emu's side
 * of the turns is in ../driver.py.
 *
 * The baton is also the lock on all of this library's data. Other libraries' constructors may call in before ours has
 * run, so that data is valid from the start. Our symbols carry no version, and so match whichever version of glibc or
 * libibumad the program was linked with. Condition variables, whose layout differs by version, are never passed on.
 */
#pragma once

#undef _FORTIFY_SOURCE /* It would define, inline, some of the functions that are replaced here. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if !defined(__GLIBC__) || !defined(__LP64__)
#error "lock step needs glibc on a 64-bit machine"
#endif

/* glibc's function of that name, which one of ours hides. */
#define REAL(function)                                                                                                 \
    ({                                                                                                                 \
        static __typeof__(function) *real;                                                                             \
        if (!real)                                                                                                     \
            real = (__typeof__(function) *)dlsym(RTLD_NEXT, #function);                                                \
        real;                                                                                                          \
    })

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)
#define NEVER INT64_MAX

/* Every process has the private folder open under one unlikely number, so that its true name shows nowhere. */
#define FOLDER_FD 937
#define FOLDER "/proc/self/fd/937"

#pragma GCC visibility push(hidden)

/* Sets errno and returns -1, as a system call does that has failed. */
static inline int failing_with(int error)
{
    errno = error;
    return -1;
}

static inline pid_t real_pid(void)
{
    return syscall(SYS_getpid);
}

/* link.c. The numbers and the layouts are also in processes.py, driver.py and umad.py. */

struct shared_page {
    volatile int64_t now_ns;
    uint64_t seed;
    uint32_t emu_pid;
    uint32_t private_log; /* OpenSM logs into the folder, whatever it is told. */
};

enum message {
    MESSAGE_SEND,    /* A MAD. It waits for the next call to take it along. */
    CALL_WAIT,       /* End this turn. The answer begins the next. */
    CALL_FLUSH,      /* Only take the MADs along. */
    CALL_FAIL,       /* The program cannot go on. No answer comes. */
    CALL_PID,        /* Give this process a repeatable id. */
    CALL_KILL,       /* Signal other processes of the program. */
    CALL_ALARM,      /* Set the time of SIGALRM. */
    CALL_LOG,        /* OpenSM is opening this log. */
    CALL_PORT,       /* Describe the port, as sysfs would. */
    CALL_REGISTER,   /* Add a MAD agent. */
    CALL_UNREGISTER, /* Remove one. */
    CALL_CLAIM,      /* Open or close the issm device. */
};

enum failure { FAILURE_CRASH, FAILURE_DEADLOCK, FAILURE_UNSCHEDULED };

const struct shared_page *shared_page(void);
void *link_append(enum message kind, size_t size);
const void *link_call(enum message kind, const void *request, size_t size);
int32_t link_ask(enum message kind, const void *request, size_t size);
void link_wait(int64_t deadline_ns, bool has_run, bool polls);
bool link_is_busy(void);
bool link_owns(int fd);
bool has_children(void);
_Noreturn void fail(enum failure kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline int64_t now_ns(void)
{
    return shared_page()->now_ns;
}

/* scheduler.c */

enum wait_kind {
    FOR_LOCK,
    FOR_BARRIER,
    FOR_CONDITION, /* From here on, a wait is a cancellation point. */
    FOR_THREAD,
    FOR_SEMAPHORE, /* From here on, a signal's handler ends it too. */
    FOR_TIME,      /* From here on, it may be ended from outside the process, and so is no part of a deadlock. */
    FOR_MAD,
    FOR_DESCRIPTORS,
};

struct wait {
    enum wait_kind kind;
    void *object;
    int64_t deadline_ns;
    bool (*is_over)(void *object); /* For what nobody announces by `wake_all`. Any thread may call it. */
};

enum outcome { WOKEN, TIMED_OUT, INTERRUPTED, CANCELLED };

struct thread {
    struct thread *next;
    pthread_t number; /* It is what the program knows the thread by, since OpenSM logs that. */
    pthread_t handle;
    uint32_t baton;
    enum { RUNNABLE, BLOCKED, EXITED } state;
    struct wait wait;
    bool woken;
    bool cancelled;
    bool detached;
    unsigned unpreemptible;
    sigset_t blocked_signals; /* As they were when it last gave up the baton. */
    uint64_t due_signals;
    void *(*start)(void *);
    void *argument;
    void *result;
};

extern struct thread *threads;

bool is_scheduled(void);
struct thread *current_thread(void);
struct thread *thread_numbered(pthread_t number);
void scheduler_add(struct thread *thread);
void scheduler_enter(struct thread *thread);
void scheduler_leave(void);
void scheduler_forget(struct thread *thread);
uint64_t random_bits(void);
enum outcome block(struct wait wait);
enum outcome block_or_exit(struct wait wait);
void maybe_preempt(void);
void make_runnable(struct thread *thread);
void wake_all(const void *object);
void wake_one(const void *object);
void reset_pause(void);
void note_acquired(const void *lock, bool exclusive);
void note_released(const void *lock);
bool holds(const struct thread *thread, const void *lock);

/* threads.c */

bool is_cancelled(const struct thread *thread);

/* clock.c */

int64_t deadline_at(const struct timespec *time);
int64_t deadline_after(const struct timespec *duration);
int64_t deadline_after_ms(int timeout_ms);

/* signals.c */

void signal_arrived(int number);
bool take_signals(struct thread *thread);
bool alarm_is_set(void);
void *crash_stack_open(void);
void crash_stack_close(void *stack);

/* umad.c */

#define ISSM_PATH "/dev/infiniband/issm0"

void mad_arrived(uint32_t agent, uint32_t status, uint16_t lid, const uint8_t *mad, uint32_t length);
void update_port_descriptors(void);
int issm_open(int flags);
void issm_note_close(int fd);

/* machine.c */

bool is_own_pid(pid_t pid);

#pragma GCC visibility pop
