/* A program that does one thing, well or badly, as its argument says. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

int umad_open_port(const char *ca, int port);
int umad_register(int fd, int class, int version, uint8_t rmpp, long *methods);
int umad_send(int fd, int agent, void *umad, int length, int timeout_ms, int retries);
int umad_recv(int fd, void *umad, int *length, int timeout_ms);
int umad_set_addr(void *umad, int lid, int qp, int sl, int qkey);
int umad_status(void *umad);
void *umad_get_mad(void *umad);

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int ends[2];
static char **arguments;
static uint64_t umad[64];

static void stamp(const char *what)
{
    struct timeval now;
    gettimeofday(&now, NULL);
    printf("%s %.3f\n", what, now.tv_sec - 1735689600 + now.tv_usec / 1e6);
}

static pthread_t start(void (*act)(void))
{
    pthread_t thread;
    pthread_create(&thread, NULL, (void *(*)(void *))act, NULL);
    return thread;
}

static void tick(void) { for (;;) sleep(1); }

/* Failures */

static void segfault(void) { puts("last words"); sleep(2); *(volatile int *)0 = 1; }
static void aborts(void) { abort(); }
static void recurse(void) { volatile char frame[512] = ""; recurse(); frame[0]++; }
static void overflow(void) { pthread_join(start(recurse), NULL); }
static void spin_alone(void) { for (volatile int forever = 1; forever;) continue; }
static void spin(void) { pthread_join(start(spin_alone), NULL); }
static void naps(void) { for (;;) usleep(1); }
static void hog(void) { for (;;) memset(malloc(1 << 20), 1, 1 << 20); }
static void leak(void) { for (;; sleep(1)) memset(malloc(1 << 22), 1, 1 << 22); }
static void lock_backwards(void) { pthread_mutex_lock(&second); sleep(1); pthread_mutex_lock(&first); }
static void lock_forwards(void) { pthread_mutex_lock(&first); sleep(2); pthread_mutex_lock(&second); }
static void crossed_locks(void) { start(lock_backwards); start(lock_forwards); tick(); }
static void relock(void) { start(tick); pthread_mutex_lock(&first); pthread_mutex_lock(&first); }
static void upgrade(void) { start(tick); pthread_rwlock_rdlock(&shared); pthread_rwlock_wrlock(&shared); }
static void lock_and_go(void) { pthread_mutex_lock(&first); sleep(2); }
static void abandoned(void) { start(tick); start(lock_and_go); sleep(1); pthread_mutex_lock(&first); }
static void await_condition(void) { pthread_mutex_lock(&first); pthread_cond_wait(&condition, &first); }
static void lost_wakeup(void) { pthread_join(start(await_condition), NULL); }
static void read_pipe(void) { char byte; pipe(ends); start(tick); read(ends[0], &byte, 1); }
static void timer(void) { timerfd_create(CLOCK_MONOTONIC, 0); }
static void device(void) { open("/dev/infiniband/no-such-umad", O_RDONLY); }
static void adapter_ioctl(void) { ioctl(-1, _IO(0x1b, 3)); }

/* What must work */

static void sleeps(void)
{
    struct epoll_event event;
    sleep(100), stamp("sleep");
    usleep(500000), stamp("usleep");
    nanosleep(&(struct timespec){1, 0}, NULL), stamp("nanosleep");
    poll(NULL, 0, 2000), stamp("poll");
    select(0, NULL, NULL, NULL, &(struct timeval){3, 0}), stamp("select");
    epoll_wait(epoll_create1(0), &event, 1, 4000), stamp("epoll");

    pthread_condattr_t monotonic;
    struct timespec until;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&condition, &monotonic);
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += 5;
    pthread_mutex_lock(&first);
    if (pthread_cond_timedwait(&condition, &first, &until) == ETIMEDOUT)
        stamp("condition");
}

static void busy_loops(void)
{
    for (time_t begun = time(NULL); time(NULL) < begun + 1;)
        poll(NULL, 0, 0);
    for (time_t begun = time(NULL); time(NULL) < begun + 1;)
        sched_yield();
}

static void post_and_write(void)
{
    sleep(1), sem_post(&semaphore);
    sleep(1), write(ends[1], "x", 1);
    sleep(1), pthread_barrier_wait(&barrier);
}

static void primitives(void)
{
    pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    int once = pthread_mutex_lock(&recursive), twice = pthread_mutex_lock(&recursive);
    pthread_mutex_lock(&checked);
    printf("recursive %d %d, checked %d\n", once, twice, pthread_mutex_lock(&checked) == EDEADLK);

    pipe(ends);
    sem_init(&semaphore, 0, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t helper = start(post_and_write);
    pthread_setname_np(helper, "helper");
    pthread_detach(helper);
    sem_wait(&semaphore), stamp("semaphore");
    poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1), stamp("pipe");
    pthread_barrier_wait(&barrier), stamp("barrier");

    void *result;
    pthread_t waiter = start(await_condition);
    sleep(1);
    pthread_cancel(waiter);
    pthread_join(waiter, &result);
    printf("cancelled %d\n", result == PTHREAD_CANCELED);
}

static void count(void)
{
    for (int i = 0; i < 30; i++) {
        pthread_mutex_lock(&first);
        printf("%lu", pthread_self());
        pthread_mutex_unlock(&first);
    }
}

static void race(void)
{
    pthread_t one = start(count), other = start(count);
    pthread_join(one, NULL);
    pthread_join(other, NULL);
    printf("\n%d %p %p\n", getpid(), (void *)&one, malloc(1));
}

static void heard(int number) { stamp(number == SIGHUP ? "hup" : "term"); }
static void handlers(void) { signal(SIGHUP, heard); signal(SIGTERM, heard); for (;;) printf("left %u\n", sleep(100)); }

static void awaits_signal(void)
{
    sigset_t set;
    int number;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    start(tick);
    sigwait(&set, &number), stamp(strsignal(number));
}

static void show_file(void)
{
    FILE *file = fopen(getenv("FILE"), "r");
    puts(file ? "found" : strerror(errno));
}

/* Asks for the NodeInfo behind a port, with garbage wherever an SMP has room for it. */
static void ask(void)
{
    int fd = umad_open_port(NULL, 0), agent = umad_register(fd, 0x81, 1, 0, NULL), length = 256;
    uint8_t *smp = umad_get_mad(umad);
    memset(smp + 36, 0xee, 220);
    memcpy(smp, "\1\x81\1\1\0\0\0\2" "\xaa\xaa\xaa\xaa\0\0\0\7" "\0\x11", 18);
    memset(smp + 32, 0xff, 4);
    smp[129] = 1, smp[130] = atoi(arguments[2]);
    umad_set_addr(umad, 0xffff, 0, 0, 0);
    umad_send(fd, agent, umad, 256, 250, 2);
    poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
    umad_recv(fd, umad, &length, 0);
    printf("status %d, TID ends in %d, ", umad_status(umad), smp[15]), stamp("at");
}

#define ACT(name) if (strcmp(words[1], #name) == 0) return name(), 0

int main(int count, char **words)
{
    arguments = words;
    ACT(segfault); ACT(aborts); ACT(overflow); ACT(spin); ACT(hog); ACT(leak); ACT(crossed_locks); ACT(relock);
    ACT(upgrade); ACT(abandoned); ACT(lost_wakeup); ACT(read_pipe); ACT(timer); ACT(device); ACT(adapter_ioctl);
    ACT(sleeps); ACT(primitives); ACT(race); ACT(handlers); ACT(awaits_signal); ACT(show_file); ACT(ask); ACT(tick);
    ACT(busy_loops); ACT(naps);
    return 2;
}
