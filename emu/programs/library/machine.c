/* What would differ from one machine or one run to the next: files, process ids, processors and chance. */
#include "lockstep.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#define PROCESSORS 2 /* OpenSM starts a dispatcher thread for each. */
#define DEVICES "/dev/infiniband/"
#define LOGS "/var/log/"

static char **command;
static pid_t virtual_pid;

/* Shells and their helpers keep their true ids and see the machine's files, as scripts expect. */
static bool uses_infiniband;

/* Files */

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool command_names_folder_of(const char *path)
{
    size_t length = strrchr(path, '/') - path;

    for (char **word = command; *word; word++)
        if (memmem(*word, strlen(*word), path, length) && word != command)
            return true;
    return false;
}

/* These are the files that OpenSM and the diagnostics open without being told to. */
static bool is_opened_by_default(const char *path)
{
    static const char *const folders[] = {
        "/etc/opensm/", "/etc/rdma/", "/etc/infiniband-diags/", "/usr/local/etc/opensm/",
        "/usr/local/etc/infiniband-diags/",
    };
    static const char *const names[] = {
        "opensm.conf",        "partitions.conf",         "qos-policy.conf", "torus-2QoS.conf",
        "prefix-routes.conf", "per-module-logging.conf", "ibdiag.conf",     "ib-node-name-map",
    };

    for (size_t i = 0; i < LENGTH(folders); i++)
        for (size_t j = 0; starts_with(path, folders[i]) && j < LENGTH(names); j++)
            if (strcmp(path + strlen(folders[i]), names[j]) == 0)
                return true;
    return starts_with(path, LOGS);
}

/* The machine's settings and logs are replaced by files of the same name in the private folder. */
static const char *redirected(const char *path, char private_path[PATH_MAX])
{
    if (!path)
        return path;
    if (starts_with(path, DEVICES))
        fail(FAILURE_UNSCHEDULED, "opens %s without the shared libibumad", path);
    if (starts_with(path, "/sys/class/infiniband")) {
        if (uses_infiniband || !starts_with(path, "/sys/class/infiniband_mad"))
            return FOLDER "/no adapter";
        fail(FAILURE_UNSCHEDULED, "looks for adapters without the shared libibumad");
    }
    if (!uses_infiniband || !is_opened_by_default(path) || command_names_folder_of(path))
        return path;
    snprintf(private_path, PATH_MAX, FOLDER "%s", strrchr(path, '/'));
    return private_path;
}

static int open_file(int folder, const char *path, int flags, mode_t mode)
{
    char private_path[PATH_MAX];

    if (path && strcmp(path, ISSM_PATH) == 0)
        return issm_open(flags);
    return syscall(SYS_openat, folder, redirected(path, private_path), flags, mode);
}

/* The mode is there only if the flags call for one. */
#define MODE_AFTER(flags)                                                                                              \
    ({                                                                                                                 \
        va_list rest;                                                                                                  \
        va_start(rest, flags);                                                                                         \
        mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;                \
        va_end(rest);                                                                                                  \
        mode;                                                                                                          \
    })

int open(const char *path, int flags, ...)
{
    return open_file(AT_FDCWD, path, flags, MODE_AFTER(flags));
}

int openat(int folder, const char *path, int flags, ...)
{
    return open_file(folder, path, flags, MODE_AFTER(flags));
}

/* This is what a fortified program calls. */
int __open_2(const char *path, int flags)
{
    return open_file(AT_FDCWD, path, flags, 0);
}

FILE *fopen(const char *path, const char *mode)
{
    char private_path[PATH_MAX];
    return REAL(fopen)(redirected(path, private_path), mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
int openat64(int folder, const char *path, int flags, ...) __attribute__((alias("openat")));
int __open64_2(const char *path, int flags) __attribute__((alias("__open_2")));
FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));

int close(int fd)
{
    if (fd == FOLDER_FD || link_owns(fd)) /* A daemon closes every number. */
        return failing_with(EBADF);
    issm_note_close(fd);
    return REAL(close)(fd);
}

/* OpenSM syncs its cache after every sweep, which would take longer than the sweep. */

int fsync(int fd)
{
    return fcntl(fd, F_GETFD) < 0 ? -1 : 0;
}

int fdatasync(int fd)
{
    return fsync(fd);
}

/* Logs */

/* The machine's own log must not tell of subnets that do not exist. */

void syslog(int priority UNUSED, const char *format UNUSED, ...) {}
void vsyslog(int priority UNUSED, const char *format UNUSED, va_list arguments UNUSED) {}
void __syslog_chk(int priority UNUSED, int flag UNUSED, const char *format UNUSED, ...) {}
void __vsyslog_chk(int priority UNUSED, int flag UNUSED, const char *format UNUSED, va_list arguments UNUSED) {}

static void tell_emu_of_log(const char *path, bool appends)
{
    struct {
        int64_t start;
        char path[PATH_MAX];
    } request = {0};
    struct stat status;

    if (appends && stat(path, &status) == 0)
        request.start = status.st_size;
    snprintf(request.path, sizeof(request.path), "%s", path);
    link_call(CALL_LOG, &request, sizeof(request.start) + strlen(request.path));
}

/*
 * OpenSM opens its log by this function of libopensm, whether a flag, a file or the default named it. Each line is
 * flushed, so that the log is whole however the program ends.
 */
int osm_log_init_v2(void *log, int flush UNUSED, uint8_t levels, const char *path, unsigned long limit, int appends)
{
    char private_path[PATH_MAX];

    if (path && strcmp(path, "-") != 0 && strcmp(path, "stdout") != 0 && strcmp(path, "stderr") != 0) {
        if (shared_page()->private_log || redirected(path, private_path) != path)
            path = FOLDER "/opensm.log";
        tell_emu_of_log(path, appends);
    }
    /* If a plugin brought libopensm in, it is not among the libraries that follow ours. */
    __typeof__(osm_log_init_v2) *real = REAL(osm_log_init_v2);
    Dl_info caller;
    if (!real && dladdr(__builtin_return_address(0), &caller))
        real = dlsym(dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), __func__);
    return real(log, true, levels, path, limit, appends);
}

/* Processes */

/* libibmad draws its TIDs from the id. emu gives out ids above the kernel's limit, so none is another process's. */
pid_t getpid(void)
{
    if (uses_infiniband && !virtual_pid && !link_is_busy())
        virtual_pid = link_ask(CALL_PID, "", 0);
    return virtual_pid ? virtual_pid : real_pid();
}

bool is_own_pid(pid_t pid)
{
    return pid == real_pid() || (pid && pid == virtual_pid);
}

static void forget_pid(void)
{
    virtual_pid = 0;
}

static char own_path[PATH_MAX];

/* A program that is started without this library would run on the wall clock, and look for a real adapter. */
static void check_preload(const char *path, char *const environment[])
{
    for (char *const *entry = environment; entry && *entry; entry++)
        if (starts_with(*entry, "LD_PRELOAD=") && strstr(*entry, own_path))
            return;
    fail(FAILURE_UNSCHEDULED, "starts %s without the LD_PRELOAD that it was given", path);
}

int execve(const char *path, char *const words[], char *const environment[])
{
    check_preload(path, environment);
    return syscall(SYS_execve, path, words, environment);
}

int execv(const char *path, char *const words[])
{
    return execve(path, words, environ);
}

int execvp(const char *name, char *const words[])
{
    check_preload(name, environ);
    return execvpe(name, words, environ);
}

/* Names, processors and chance */

/* ibping and ibsysstat put these two on the wire. */

int gethostname(char *name, size_t size)
{
    if (!uses_infiniband)
        return REAL(gethostname)(name, size);
    snprintf(name, size, "localhost");
    return 0;
}

int getdomainname(char *name, size_t size)
{
    if (!uses_infiniband)
        return REAL(getdomainname)(name, size);
    snprintf(name, size, "(none)");
    return 0;
}

int get_nprocs(void)
{
    return PROCESSORS;
}

long sysconf(int name)
{
    return name == _SC_NPROCESSORS_ONLN ? PROCESSORS : REAL(sysconf)(name);
}

/* Helpers such as mktemp need names that no other run has. */
ssize_t getrandom(void *buffer, size_t size, unsigned flags)
{
    if (!uses_infiniband)
        return syscall(SYS_getrandom, buffer, size, flags);
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)buffer)[i] = random_bits();
    return size;
}

static void open_folder(void)
{
    const char *folder = getenv("EMU_FOLDER");
    int fd = folder ? syscall(SYS_openat, AT_FDCWD, folder, O_PATH | O_DIRECTORY) : -1;

    if (fd >= 0) {
        dup3(fd, FOLDER_FD, O_CLOEXEC);
        syscall(SYS_close, fd);
    }
}

/* OpenSM's console would poll an empty input without end, so it gets one at which nobody ever types. */
static void silence_empty_input(void)
{
    struct stat input, empty;

    if (fstat(STDIN_FILENO, &input) == 0 && stat("/dev/null", &empty) == 0 && input.st_rdev == empty.st_rdev) {
        int silent = eventfd(0, EFD_NONBLOCK);
        dup2(silent, STDIN_FILENO);
        syscall(SYS_close, silent);
    }
}

/* glibc hands a constructor the arguments of main. */
__attribute__((constructor)) static void start_machine(int count UNUSED, char **words)
{
    Dl_info library;

    command = words;
    if (dladdr(own_path, &library))
        snprintf(own_path, sizeof(own_path), "%s", library.dli_fname);
    open_folder();
    pthread_atfork(NULL, NULL, forget_pid);
    uses_infiniband = dlsym(RTLD_NEXT, "umad_init") != NULL;
    dlerror();
    if (uses_infiniband) {
        setvbuf(stdout, NULL, _IOLBF, 0); /* As on a terminal, so that what it printed survives a crash. */
        silence_empty_input();
    }
}
