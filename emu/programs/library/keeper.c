/*
 * The keeper starts a program, adopts whatever that leaves behind, and ends it all when emu asks or dies.
 *
 *     keeper EMU_PID REPORT_FD LIBRARY COMMAND...
 *
 * When the last process has gone, it writes the wait status of the first to REPORT_FD. SIGTERM ends it.
 */
#define _GNU_SOURCE

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define EMU_DIED SIGHUP
#define STATUS_CANNOT_RUN 127
#define STACK_BYTES (8 << 20)
#define RDMA_IOCTL_TYPE 0x1b
#define LOW_WORD (BYTE_ORDER == BIG_ENDIAN ? 4 : 0)

static _Noreturn void give_up(const char *what)
{
    fprintf(stderr, "emu: %s: %s\n", what, strerror(errno));
    _exit(STATUS_CANNOT_RUN);
}

/*
 * No MAD leaves a real adapter before an ioctl has registered an agent. This filter answers all such ioctls with
 * SIGSYS, in every descendant, even one that the library is not loaded into. It also takes the power out of setuid.
 */
static void forbid_real_adapters(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1]) + LOW_WORD),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xff00),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RDMA_IOCTL_TYPE << 8, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {.len = sizeof(steps) / sizeof(steps[0]), .filter = steps};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
        return;
    if (access("/dev/infiniband", F_OK) == 0)
        give_up("cannot shield this machine's InfiniBand adapters");
}

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) == 0 && value <= limit.rlim_max) {
        limit.rlim_cur = value;
        setrlimit(resource, &limit);
    }
}

static _Noreturn void become_program(const char *library, char **command)
{
    sigset_t none;

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    /* Addresses show in logs. Some containers forbid this, and then only they vary. */
    personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE);
    set_limit(RLIMIT_STACK, STACK_BYTES);
    set_limit(RLIMIT_CORE, 0);
    forbid_real_adapters();
    setenv("LD_PRELOAD", library, 1);
    execvp(command[0], command);
    give_up(command[0]);
}

/* The children of each process that dies become ours, and are found in the next round. */
static void kill_descendants(void)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/task/%d/children", getpid());
    do {
        FILE *children = fopen(path, "r");
        if (!children)
            return;
        for (int pid; fscanf(children, "%d", &pid) == 1;) {
            kill(-pid, SIGKILL);
            kill(pid, SIGKILL);
        }
        fclose(children);
    } while (wait(NULL) > 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

int main(int count, char **words)
{
    if (count < 5)
        return STATUS_CANNOT_RUN;
    pid_t emu = atoi(words[1]);
    int report_fd = atoi(words[2]);
    int first_status = 0;
    sigset_t awaited;

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, EMU_DIED);
    sigprocmask(SIG_SETMASK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL);
    fcntl(report_fd, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, EMU_DIED);
    if (getppid() != emu)
        return STATUS_CANNOT_RUN;

    pid_t first = fork();
    if (first < 0)
        give_up("fork");
    if (first == 0)
        become_program(words[3], words + 4);

    int heard;
    while ((heard = sigwaitinfo(&awaited, NULL)) != SIGTERM && heard != EMU_DIED) {
        int status;
        pid_t pid;
        while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
            if (pid == first)
                first_status = status;
        if (pid < 0)
            send(report_fd, &first_status, sizeof(first_status), MSG_NOSIGNAL);
    }
    kill_descendants();
    if (heard == EMU_DIED && getenv("EMU_FOLDER")) /* Nobody else is left to remove it. */
        nftw(getenv("EMU_FOLDER"), remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    return 128 + heard;
}
