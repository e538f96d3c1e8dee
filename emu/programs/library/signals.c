/*
 * Signals in virtual time, and crashes.
 *
 * A real signal would start its handler on some sleeping thread, beside the one that has the baton. So signals travel
 * through emu, and the thread that is to take one raises it itself, in its turn.
 */
#include "lockstep.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>

#define CRASH_STACK_BYTES (64 * 1024)

static int64_t alarm_ns = NEVER;

static void direct_at(struct thread *thread, int number)
{
    thread->due_signals |= UINT64_C(1) << (number - 1);
    make_runnable(thread);
}

/* As in Linux, the main thread takes a signal if it can. */
void signal_arrived(int number)
{
    for (struct thread *thread = threads; thread; thread = thread->next) {
        if (thread->state != EXITED && !sigismember(&thread->blocked_signals, number)) {
            direct_at(thread, number);
            return;
        }
    }
    REAL(kill)(real_pid(), number); /* Every thread blocks it, so the kernel can keep it until one asks. */
}

/* Returns whether a handler has run. */
bool take_signals(struct thread *thread)
{
    bool handled = false;

    while (thread->due_signals) {
        int number = __builtin_ctzll(thread->due_signals) + 1;
        struct sigaction action = {.sa_handler = SIG_DFL};
        thread->due_signals &= thread->due_signals - 1;
        sigaction(number, NULL, &action);
        handled |= action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
                   !sigismember(&thread->blocked_signals, number);
        raise(number);
    }
    return handled;
}

/* Sending */

int kill(pid_t pid, int number)
{
    if (number < 0 || number >= NSIG)
        return failing_with(EINVAL);
    if (is_own_pid(pid)) {
        if (!number || !threads->next || link_is_busy())
            return REAL(kill)(real_pid(), number);
        struct thread *me = current_thread();
        pthread_sigmask(SIG_BLOCK, NULL, &me->blocked_signals);
        signal_arrived(number);
        take_signals(me);
        return 0;
    }
    int32_t request[] = {pid ? pid : -getpgrp(), number};
    if (!link_is_busy() && link_ask(CALL_KILL, request, sizeof(request)))
        return 0;
    return REAL(kill)(pid, number); /* It is meant for a process outside the program. */
}

int killpg(pid_t group, int number)
{
    return group < 0 ? failing_with(EINVAL) : kill(-group, number);
}

int pthread_kill(pthread_t thread_number, int number)
{
    struct thread *thread = thread_numbered(thread_number);

    if (!thread)
        return ESRCH;
    if (number < 0 || number >= NSIG)
        return EINVAL;
    if (number && thread == current_thread())
        raise(number);
    else if (number)
        direct_at(thread, number);
    return 0;
}

int pthread_sigqueue(pthread_t thread_number UNUSED, int number UNUSED, const union sigval value UNUSED)
{
    fail(FAILURE_UNSCHEDULED, "calls pthread_sigqueue");
}

/* Timers */

bool alarm_is_set(void)
{
    return alarm_ns != NEVER && alarm_ns > now_ns();
}

unsigned alarm(unsigned duration_s)
{
    unsigned left_s = alarm_is_set() ? (alarm_ns - now_ns() + NS_PER_S - 1) / NS_PER_S : 0;

    if (duration_s || left_s) {
        alarm_ns = duration_s ? now_ns() + duration_s * NS_PER_S : NEVER;
        link_call(CALL_ALARM, &alarm_ns, sizeof(alarm_ns));
    }
    return left_s;
}

/* The other timers would run on the wall clock. timeout(1) takes this answer, and turns to alarm. */
int timer_create(clockid_t clock UNUSED, struct sigevent *event UNUSED, timer_t *timer UNUSED)
{
    if (strcmp(program_invocation_short_name, "timeout") == 0)
        return failing_with(ENOSYS);
    fail(FAILURE_UNSCHEDULED, "calls timer_create");
}

int timerfd_create(int clock UNUSED, int flags UNUSED)
{
    fail(FAILURE_UNSCHEDULED, "calls timerfd_create");
}

int setitimer(__itimer_which_t which, const struct itimerval *timer, struct itimerval *before)
{
    if (which == ITIMER_REAL && timer && timerisset(&timer->it_value))
        fail(FAILURE_UNSCHEDULED, "calls setitimer");
    return REAL(setitimer)(which, timer, before);
}

/* Waiting */

int sigsuspend(const sigset_t *mask)
{
    /* This is how a shell waits for its children, whose SIGCHLD comes from the kernel. */
    if (!threads->next && has_children())
        return REAL(sigsuspend)(mask);
    return pselect(0, NULL, NULL, NULL, NULL, mask);
}

int pause(void)
{
    sigset_t mask;

    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigsuspend(&mask);
}

int sigwaitinfo(const sigset_t *set, siginfo_t *details)
{
    return sigtimedwait(set, details, NULL);
}

int sigwait(const sigset_t *set, int *number)
{
    while ((*number = sigtimedwait(set, NULL, NULL)) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

/* Crashes are reported from within, since the shell of a wrapper script would hide them. */

static void report_crash(int number)
{
    fail(FAILURE_CRASH, "%d", number);
}

/* The handler needs a stack of its own when the crash is an overflow of the thread's. */
void *crash_stack_open(void)
{
    stack_t stack;

    if (sigaltstack(NULL, &stack) < 0 || !(stack.ss_flags & SS_DISABLE))
        return NULL;
    stack = (stack_t){.ss_size = CRASH_STACK_BYTES};
    stack.ss_sp = mmap(NULL, stack.ss_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack.ss_sp == MAP_FAILED)
        return NULL;
    sigaltstack(&stack, NULL);
    return stack.ss_sp;
}

void crash_stack_close(void *stack)
{
    if (stack) {
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
        munmap(stack, CRASH_STACK_BYTES);
    }
}

static void forget_alarm(void)
{
    alarm_ns = NEVER;
}

__attribute__((constructor)) static void catch_crashes(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
    const struct sigaction report = {.sa_handler = report_crash, .sa_flags = SA_ONSTACK};

    crash_stack_open();
    for (size_t i = 0; i < LENGTH(crashes); i++) {
        struct sigaction present;
        if (sigaction(crashes[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL) /* A sanitizer's is better. */
            sigaction(crashes[i], &report, NULL);
    }
    prctl(PR_SET_PTRACER, shared_page()->emu_pid); /* So that emu's gdb may attach where Yama would forbid it. */
    pthread_atfork(NULL, NULL, forget_alarm);
}
