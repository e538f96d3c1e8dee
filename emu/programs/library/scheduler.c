/*
 * The scheduler: which thread has the baton, what the others wait for, and whether they can ever stop waiting.
 *
 * Every wait in the library ends up in `block`. That records what the thread waits for, and hands the baton to a
 * runnable thread that the seed chooses. If there is none, the thread keeps the baton and ends the process's turn,
 * again and again, until a MAD, a signal or a deadline has made one runnable.
 */
#include "lockstep.h"

#include <linux/futex.h>

#define PREEMPT_ONE_IN 8
#define SHORTEST_PAUSE_NS NS_PER_US
#define LONGEST_PAUSE_NS (10 * NS_PER_MS)
#define MAX_HOLDS 1024

static struct thread main_thread = {.number = 1};
struct thread *threads = &main_thread; /* Oldest first. */

static __thread struct thread *self __attribute__((tls_model("initial-exec")));
static struct thread *running = &main_thread;
static struct thread *leaving; /* It has passed on the baton for the last time, and may not be quite gone. */
static int64_t pause_ns = SHORTEST_PAUSE_NS;

/* Who holds which lock, the latest last. It serves only to find deadlocks. */
static struct hold {
    const void *lock;
    pthread_t thread;
} hold_list[MAX_HOLDS];
static size_t hold_count;

#define FOR_EACH(thread) for (struct thread *thread = threads; thread; thread = thread->next)

/* A sanitizer runs code of its own in a new thread, before that has entered the scheduler. */
bool is_scheduled(void)
{
    if (!self && syscall(SYS_gettid) == real_pid())
        self = &main_thread;
    return self != NULL;
}

struct thread *current_thread(void)
{
    if (!is_scheduled())
        fail(FAILURE_UNSCHEDULED, "has a thread that pthread_create did not start");
    return self;
}

struct thread *thread_numbered(pthread_t number)
{
    FOR_EACH (thread)
        if (thread->number == number)
            return thread;
    return NULL;
}

/* SplitMix64. */
uint64_t random_bits(void)
{
    static uint64_t draws;
    uint64_t bits = shared_page()->seed + ++draws * UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Locks and deadlocks */

static void drop_hold(size_t index)
{
    hold_list[index] = hold_list[--hold_count];
}

void note_acquired(const void *lock, bool exclusive)
{
    pthread_t me = current_thread()->number;

    /* Any other holder is left over from a lock that had this address before. */
    for (size_t i = hold_count; exclusive && i-- > 0;)
        if (hold_list[i].lock == lock && hold_list[i].thread != me)
            drop_hold(i);
    if (hold_count < MAX_HOLDS)
        hold_list[hold_count++] = (struct hold){lock, me};
}

void note_released(const void *lock)
{
    pthread_t me = current_thread()->number;
    size_t found = hold_count;

    /* Some programs release a lock that another thread took. */
    for (size_t i = 0; i < hold_count; i++)
        if (hold_list[i].lock == lock && (found == hold_count || hold_list[i].thread == me))
            found = i;
    if (found < hold_count)
        drop_hold(found);
}

bool holds(const struct thread *thread, const void *lock)
{
    for (size_t i = 0; i < hold_count; i++)
        if (hold_list[i].lock == lock && hold_list[i].thread == thread->number)
            return true;
    return false;
}

struct explanation {
    char text[900];
};

/* A deadlock's chain of waits is found from its end, so each clause goes in front. */
static void prepend_clause(struct explanation *why, const struct thread *thread, const char *what, pthread_t other)
{
    struct explanation rest = *why;
    char clause[100];

    snprintf(clause, sizeof(clause), what, other);
    snprintf(why->text, sizeof(why->text), "thread %lu waits for %s%s%.700s", thread->number, clause,
             *rest.text ? "; " : "", rest.text);
}

/* Whether the chain of those for whom `thread` waits comes back to `first`, or ends at a lock that was abandoned. */
static bool is_deadlocked(const struct thread *thread, const struct thread *first, struct explanation *why)
{
    const struct wait *wait = &thread->wait;

    if (thread->state != BLOCKED || wait->deadline_ns != NEVER)
        return false;
    if (wait->kind == FOR_THREAD) {
        const struct thread *other = wait->object;
        if (other != first && !is_deadlocked(other, first, why))
            return false;
        prepend_clause(why, thread, "thread %lu to end", other->number);
        return true;
    }
    for (size_t i = 0; wait->kind == FOR_LOCK && i < hold_count; i++) {
        if (hold_list[i].lock != wait->object)
            continue;
        const struct thread *other = thread_numbered(hold_list[i].thread);
        if (!other || other->state == EXITED) {
            prepend_clause(why, thread, "a lock that thread %lu held when it ended", hold_list[i].thread);
            return true;
        }
        if (other == first || is_deadlocked(other, first, why)) {
            prepend_clause(why, thread, "a lock that thread %lu holds", other->number);
            return true;
        }
    }
    return false;
}

/* A few threads can be deadlocked while the timers of the others go on. */
static void check_chain_from(const struct thread *thread)
{
    struct explanation why;

    why.text[0] = '\0';
    if (is_deadlocked(thread, thread, &why))
        fail(FAILURE_DEADLOCK, "%s", why.text);
}

static void explain_every_wait(struct explanation *why, const struct thread *thread)
{
    static const char *const objects[] = {
        [FOR_LOCK] = "a lock",           [FOR_BARRIER] = "a barrier",     [FOR_CONDITION] = "a condition",
        [FOR_THREAD] = "another to end", [FOR_SEMAPHORE] = "a semaphore",
    };

    if (thread->next)
        explain_every_wait(why, thread->next);
    if (thread->state == BLOCKED)
        prepend_clause(why, thread, objects[thread->wait.kind], 0);
}

/* Choosing who runs */

/* Has a thread look at its signals and its cancellation. Its wait goes on if they do not end it. */
void make_runnable(struct thread *thread)
{
    if (thread->state == BLOCKED)
        thread->state = RUNNABLE;
}

static void wake(struct thread *thread)
{
    thread->woken = true;
    make_runnable(thread);
}

static bool waits_for(const struct thread *thread, const void *object)
{
    return thread->wait.object == object && !thread->woken;
}

static bool is_runnable(const struct thread *thread, const void *unused UNUSED)
{
    return thread->state == RUNNABLE;
}

/* One of the threads that qualify, each as likely as the others. */
static struct thread *choose(bool (*qualifies)(const struct thread *, const void *), const void *object)
{
    struct thread *chosen = NULL;
    unsigned count = 0;

    FOR_EACH (thread)
        if (qualifies(thread, object) && (++count == 1 || random_bits() % count == 0))
            chosen = thread;
    return chosen;
}

void wake_all(const void *object)
{
    FOR_EACH (thread)
        if (waits_for(thread, object))
            wake(thread);
}

void wake_one(const void *object)
{
    struct thread *thread = choose(waits_for, object);

    if (thread)
        wake(thread);
}

static void end_due_waits(void)
{
    FOR_EACH (thread) {
        if (thread->state != BLOCKED)
            continue;
        if (thread->wait.is_over && thread->wait.is_over(thread->wait.object))
            wake(thread);
        else if (thread->wait.deadline_ns <= now_ns())
            make_runnable(thread);
    }
}

/* Every thread waits. `has_run` says whether any of them ran in this turn. */
static void end_turn(bool has_run)
{
    int64_t deadline_ns = NEVER;
    bool can_be_woken = alarm_is_set();
    bool polls = false;

    FOR_EACH (thread) {
        if (thread->state != BLOCKED)
            continue;
        if (thread->wait.deadline_ns < deadline_ns)
            deadline_ns = thread->wait.deadline_ns;
        can_be_woken |= thread->wait.kind >= FOR_TIME;
        polls |= thread->wait.is_over != NULL;
    }
    if (deadline_ns == NEVER && !can_be_woken) {
        struct explanation why = {""};
        explain_every_wait(&why, threads);
        fail(FAILURE_DEADLOCK, "%s", why.text);
    }
    link_wait(deadline_ns, has_run, polls);
}

static struct thread *next_to_run(void)
{
    struct thread *next = choose(is_runnable, NULL);

    for (bool has_run = true; !next; has_run = false) {
        end_due_waits();
        if (!(next = choose(is_runnable, NULL)))
            end_turn(has_run);
    }
    return next;
}

/* The baton */

static void give_baton(struct thread *thread)
{
    running = thread;
    __atomic_store_n(&thread->baton, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &thread->baton, FUTEX_WAKE_PRIVATE, 1);
}

static void await_baton(struct thread *me)
{
    while (!__atomic_exchange_n(&me->baton, 0, __ATOMIC_ACQUIRE))
        syscall(SYS_futex, &me->baton, FUTEX_WAIT_PRIVATE, 0, NULL);

    /* A thread frees its stack and its caches last of all. Running beside that would make addresses vary. */
    if (leaving) {
        struct thread *gone = leaving;
        leaving = NULL;
        REAL(pthread_join)(gone->handle, &gone->result);
        if (gone->detached)
            scheduler_forget(gone);
    }
}

static void switch_to(struct thread *me, struct thread *next)
{
    if (next != me) {
        give_baton(next);
        await_baton(me);
    }
}

void reset_pause(void)
{
    pause_ns = SHORTEST_PAUSE_NS;
}

/* A wait of no length takes a little time, and ever more while no MAD comes, so that a busy loop gets somewhere. */
static int64_t after_a_pause(void)
{
    int64_t deadline_ns = now_ns() + pause_ns;

    if (pause_ns < LONGEST_PAUSE_NS)
        pause_ns *= 2;
    return deadline_ns;
}

enum outcome block(struct wait wait)
{
    struct thread *me = current_thread();
    int saved_errno = errno;
    enum outcome outcome;

    if (me != running || me->state != RUNNABLE || link_is_busy())
        fail(FAILURE_UNSCHEDULED, "waits in the handler of a signal from outside the emulation");
    if (wait.deadline_ns <= now_ns())
        wait.deadline_ns = after_a_pause();
    for (me->woken = false;;) {
        me->wait = wait;
        if (me->woken || (wait.is_over && wait.is_over(wait.object))) {
            outcome = WOKEN;
        } else if (wait.kind >= FOR_CONDITION && is_cancelled(me)) {
            outcome = CANCELLED;
        } else if (wait.deadline_ns <= now_ns()) {
            outcome = TIMED_OUT;
        } else {
            REAL(pthread_sigmask)(SIG_BLOCK, NULL, &me->blocked_signals);
            me->state = BLOCKED;
            check_chain_from(me);
            switch_to(me, next_to_run());
            if (!take_signals(me) || wait.kind < FOR_SEMAPHORE || me->woken)
                continue;
            outcome = INTERRUPTED;
        }
        break;
    }
    me->wait = (struct wait){0};
    errno = saved_errno;
    return outcome;
}

/* For the waits that have nothing to put right before their thread is cancelled. */
enum outcome block_or_exit(struct wait wait)
{
    enum outcome outcome = block(wait);

    if (outcome == CANCELLED)
        pthread_exit(PTHREAD_CANCELED);
    return outcome;
}

/* Gives the baton away now and then, so that different seeds try different interleavings. */
void maybe_preempt(void)
{
    struct thread *me = current_thread();

    if (!threads->next || me != running || me->state != RUNNABLE || me->unpreemptible || link_is_busy())
        return;
    struct thread *next = random_bits() % PREEMPT_ONE_IN ? me : choose(is_runnable, NULL);
    if (next != me) {
        int saved_errno = errno;
        REAL(pthread_sigmask)(SIG_BLOCK, NULL, &me->blocked_signals);
        switch_to(me, next);
        take_signals(me);
        errno = saved_errno;
    }
}

/* Threads that come and go */

void scheduler_add(struct thread *thread)
{
    static pthread_t last_number = 1;
    struct thread **end = &threads;

    while (*end)
        end = &(*end)->next;
    *end = thread;
    thread->number = ++last_number;
}

/* The first thing that a new thread does. */
void scheduler_enter(struct thread *thread)
{
    self = thread;
    await_baton(thread);
    take_signals(thread);
}

/* The last thing that a thread does. */
void scheduler_leave(void)
{
    struct thread *me = current_thread();
    bool is_last = true;

    me->state = EXITED;
    wake_all(me);
    FOR_EACH (thread) {
        check_chain_from(thread);
        is_last &= thread->state == EXITED;
    }
    if (is_last) {
        me->state = RUNNABLE; /* It goes on to run the process's exit handlers. */
        return;
    }
    struct thread *next = next_to_run();
    leaving = me;
    give_baton(next);
}

void scheduler_forget(struct thread *thread)
{
    struct thread **place = &threads;

    while (*place != thread)
        place = &(*place)->next;
    *place = thread->next;
    if (thread != &main_thread)
        free(thread);
}

static void keep_only_this_thread(void)
{
    threads = running;
    threads->next = NULL;
}

__attribute__((constructor)) static void start_scheduler(void)
{
    pthread_atfork(NULL, NULL, keep_only_this_thread);
}
