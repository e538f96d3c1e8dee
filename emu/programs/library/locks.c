/*
 * Mutexes, conditions and their kin.
 *
 * A lock keeps its state in glibc, and is only ever tried there, so recursive and error-checking ones behave as they
 * should. The waiting is the scheduler's. All clocks tell the same time, so it does not matter which a deadline is on.
 */
#include "lockstep.h"

#include <semaphore.h>

struct lock_kind {
    int (*try)(void *lock);
    bool exclusive;
};

static int try_mutex(void *lock)
{
    static const struct timespec long_ago;
    int error = REAL(pthread_mutex_trylock)(lock);

    /* Only a real attempt shows whether the mutex is of the kind that reports a second lock by its owner. */
    if (error == EBUSY && holds(current_thread(), lock) && REAL(pthread_mutex_timedlock)(lock, &long_ago) == EDEADLK)
        return EDEADLK;
    return error;
}

static int try_reading(void *lock)
{
    return REAL(pthread_rwlock_tryrdlock)(lock);
}

static int try_writing(void *lock)
{
    return REAL(pthread_rwlock_trywrlock)(lock);
}

static int try_spinlock(void *lock)
{
    return REAL(pthread_spin_trylock)(lock);
}

static const struct lock_kind MUTEX = {try_mutex, true};
static const struct lock_kind READING = {try_reading, false};
static const struct lock_kind WRITING = {try_writing, true};
static const struct lock_kind SPINLOCK = {try_spinlock, true};

/* One attempt, which gives nobody else the baton. */
static int try_once(const struct lock_kind *kind, void *lock)
{
    int error = kind->try(lock);

    if (!error || error == EOWNERDEAD)
        note_acquired(lock, kind->exclusive);
    return error;
}

static int try_lock(const struct lock_kind *kind, void *lock)
{
    maybe_preempt();
    int error = try_once(kind, lock);
    return error == EDEADLK ? EBUSY : error;
}

static int acquire(const struct lock_kind *kind, void *lock, int64_t deadline_ns)
{
    int error;

    maybe_preempt();
    while ((error = try_once(kind, lock)) == EBUSY) {
        /* glibc refuses a writer who asks again, and lets a reader who asks to write wait for ever. */
        if ((kind == &READING || kind == &WRITING) && holds(current_thread(), lock)) {
            if (try_reading(lock) == EBUSY)
                return EDEADLK;
            REAL(pthread_rwlock_unlock)(lock);
        }
        if (block((struct wait){FOR_LOCK, lock, deadline_ns, NULL}) == TIMED_OUT)
            return ETIMEDOUT;
    }
    return error;
}

static int after_unlock(const void *lock, int error)
{
    if (!error) {
        note_released(lock);
        wake_all(lock);
    }
    return error;
}

/* Mutexes */

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    return acquire(&MUTEX, mutex, NEVER);
}

int pthread_mutex_trylock(pthread_mutex_t *mutex)
{
    return try_lock(&MUTEX, mutex);
}

int pthread_mutex_timedlock(pthread_mutex_t *mutex, const struct timespec *time)
{
    return acquire(&MUTEX, mutex, deadline_at(time));
}

int pthread_mutex_clocklock(pthread_mutex_t *mutex, clockid_t clock UNUSED, const struct timespec *time)
{
    return acquire(&MUTEX, mutex, deadline_at(time));
}

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    return after_unlock(mutex, REAL(pthread_mutex_unlock)(mutex));
}

/* Read-write locks */

int pthread_rwlock_rdlock(pthread_rwlock_t *lock)
{
    return acquire(&READING, lock, NEVER);
}

int pthread_rwlock_tryrdlock(pthread_rwlock_t *lock)
{
    return try_lock(&READING, lock);
}

int pthread_rwlock_timedrdlock(pthread_rwlock_t *lock, const struct timespec *time)
{
    return acquire(&READING, lock, deadline_at(time));
}

int pthread_rwlock_clockrdlock(pthread_rwlock_t *lock, clockid_t clock UNUSED, const struct timespec *time)
{
    return acquire(&READING, lock, deadline_at(time));
}

int pthread_rwlock_wrlock(pthread_rwlock_t *lock)
{
    return acquire(&WRITING, lock, NEVER);
}

int pthread_rwlock_trywrlock(pthread_rwlock_t *lock)
{
    return try_lock(&WRITING, lock);
}

int pthread_rwlock_timedwrlock(pthread_rwlock_t *lock, const struct timespec *time)
{
    return acquire(&WRITING, lock, deadline_at(time));
}

int pthread_rwlock_clockwrlock(pthread_rwlock_t *lock, clockid_t clock UNUSED, const struct timespec *time)
{
    return acquire(&WRITING, lock, deadline_at(time));
}

int pthread_rwlock_unlock(pthread_rwlock_t *lock)
{
    return after_unlock(lock, REAL(pthread_rwlock_unlock)(lock));
}

/* Spinlocks */

int pthread_spin_lock(pthread_spinlock_t *lock)
{
    return acquire(&SPINLOCK, (void *)lock, NEVER);
}

int pthread_spin_trylock(pthread_spinlock_t *lock)
{
    return try_lock(&SPINLOCK, (void *)lock);
}

int pthread_spin_unlock(pthread_spinlock_t *lock)
{
    return after_unlock((void *)lock, REAL(pthread_spin_unlock)(lock));
}

/* Conditions have no state but their address. */

static int await_condition(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ns)
{
    int error = pthread_mutex_unlock(mutex);

    if (error)
        return error;
    enum outcome outcome = block((struct wait){FOR_CONDITION, condition, deadline_ns, NULL});
    acquire(&MUTEX, mutex, NEVER);
    if (outcome == CANCELLED)
        pthread_exit(PTHREAD_CANCELED);
    return outcome == TIMED_OUT ? ETIMEDOUT : 0;
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    return await_condition(condition, mutex, NEVER);
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *time)
{
    if (time->tv_nsec < 0 || time->tv_nsec >= NS_PER_S)
        return EINVAL;
    return await_condition(condition, mutex, deadline_at(time));
}

int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock UNUSED,
                           const struct timespec *time)
{
    return pthread_cond_timedwait(condition, mutex, time);
}

int pthread_cond_signal(pthread_cond_t *condition)
{
    wake_one(condition);
    return 0;
}

int pthread_cond_broadcast(pthread_cond_t *condition)
{
    wake_all(condition);
    return 0;
}

/* Semaphores */

static int await_semaphore(sem_t *semaphore, int64_t deadline_ns)
{
    maybe_preempt();
    while (sem_trywait(semaphore) < 0) {
        if (errno != EAGAIN)
            return -1;
        enum outcome outcome = block_or_exit((struct wait){FOR_SEMAPHORE, semaphore, deadline_ns, NULL});
        if (outcome != WOKEN)
            return failing_with(outcome == TIMED_OUT ? ETIMEDOUT : EINTR);
    }
    return 0;
}

int sem_wait(sem_t *semaphore)
{
    return await_semaphore(semaphore, NEVER);
}

int sem_timedwait(sem_t *semaphore, const struct timespec *time)
{
    return await_semaphore(semaphore, deadline_at(time));
}

int sem_clockwait(sem_t *semaphore, clockid_t clock UNUSED, const struct timespec *time)
{
    return await_semaphore(semaphore, deadline_at(time));
}

int sem_post(sem_t *semaphore)
{
    wake_all(semaphore);
    return REAL(sem_post)(semaphore);
}

/* Barriers cannot be tried, so their state is our own. */

struct barrier {
    unsigned count;
    unsigned arrived;
};

int pthread_barrier_init(pthread_barrier_t *barrier, const pthread_barrierattr_t *requested UNUSED, unsigned count)
{
    *(struct barrier *)barrier = (struct barrier){.count = count};
    return count ? 0 : EINVAL;
}

int pthread_barrier_destroy(pthread_barrier_t *barrier)
{
    return ((struct barrier *)barrier)->arrived ? EBUSY : 0;
}

int pthread_barrier_wait(pthread_barrier_t *barrier)
{
    struct barrier *state = (struct barrier *)barrier;

    if (++state->arrived < state->count) {
        block((struct wait){FOR_BARRIER, barrier, NEVER, NULL});
        return 0;
    }
    state->arrived = 0;
    wake_all(barrier);
    return PTHREAD_BARRIER_SERIAL_THREAD;
}
