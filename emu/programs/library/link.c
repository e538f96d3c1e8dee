/*
 * The link to emu: a stream socket on which a process makes one call at a time, and the page that holds the clock.
 *
 * A call is a frame: a header, the MADs sent since the last call, and the call's own message. Its answer is a length
 * and that many bytes. Both ends are on one machine, so numbers are in its byte order.
 */
#include "lockstep.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define STATUS_ORPHANED 125

struct frame_header {
    uint32_t size; /* With this header. */
    uint32_t has_forked;
    uint64_t peak_memory_kb;
};

struct message_header {
    uint32_t kind;
    uint32_t size; /* Without this header, and without the padding to a multiple of 8. */
};

struct received_header {
    uint32_t agent;
    uint32_t status;
    uint32_t lid;
    uint32_t length; /* The MAD follows, padded to a multiple of 8. */
};

struct buffer {
    char *bytes;
    size_t used;
    size_t capacity;
};

static int link_fd = -1;
static bool busy;
static struct buffer outgoing = {.used = sizeof(struct frame_header)};
static struct buffer incoming;

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

/* emu has gone, or has let go of this program. */
static _Noreturn void exit_orphaned(void)
{
    _exit(STATUS_ORPHANED);
}

const struct shared_page *shared_page(void)
{
    static const struct shared_page *page;
    static const struct shared_page blank;

    if (!page) {
        const char *path = getenv("EMU_PAGE");
        if (!path) /* A sanitizer asks for the time before libc has an environment. */
            return &blank;
        int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
        page = mmap(NULL, sizeof(*page), PROT_READ, MAP_SHARED, fd, 0);
        if (page == MAP_FAILED)
            exit_orphaned();
        syscall(SYS_close, fd);
    }
    return page;
}

/* Buffers stay out of the program's heap, which a signal's handler must not touch. */
static void reserve(struct buffer *buffer, size_t size)
{
    if (size <= buffer->capacity)
        return;
    size_t capacity = 2 * size + 0x10000;
    char *bytes = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        abort();
    if (buffer->bytes) {
        memcpy(bytes, buffer->bytes, buffer->used);
        munmap(buffer->bytes, buffer->capacity);
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity;
}

/* The address is kept, since a program may clear its environment. */
static const struct sockaddr_un *emu_address(void)
{
    static struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *name = address.sun_path + 1; /* The leading NUL marks the abstract namespace. */

    if (!*name && getenv("EMU_LINK"))
        strncpy(name, getenv("EMU_LINK"), sizeof(address.sun_path) - 2);
    return &address;
}

static int connect_to_emu(void)
{
    const struct sockaddr_un *address = emu_address();
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (connect(fd, (const struct sockaddr *)address, size) < 0)
        exit_orphaned();
    int high_fd = fcntl(fd, F_DUPFD_CLOEXEC, FOLDER_FD + 1); /* Shells assign the low numbers as they please. */
    syscall(SYS_close, fd);
    return high_fd;
}

static void send_all(int fd, const void *bytes, size_t size)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t count = send(fd, (const char *)bytes + sent, size - sent, MSG_NOSIGNAL);
        if (count >= 0)
            sent += count;
        else if (errno != EINTR)
            exit_orphaned();
    }
}

static void receive_answer(void)
{
    uint64_t size = sizeof(size);

    for (incoming.used = 0; incoming.used < size;) {
        reserve(&incoming, size);
        ssize_t count = recv(link_fd, incoming.bytes + incoming.used, incoming.capacity - incoming.used, 0);
        if (count > 0)
            incoming.used += count;
        else if (count == 0 || errno != EINTR)
            exit_orphaned();
        if (incoming.used >= sizeof(size))
            memcpy(&size, incoming.bytes, sizeof(size));
    }
}

bool has_children(void)
{
    siginfo_t child;
    return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Whether emu has to look for other processes. A child that has come and gone may have left children of its own. */
static bool has_forked(void)
{
    static long faults_before;
    struct rusage children;

    getrusage(RUSAGE_CHILDREN, &children);
    bool has_reaped = children.ru_minflt != faults_before;
    faults_before = children.ru_minflt;
    return has_reaped || has_children();
}

/* Adds a message to the next frame, and returns the place for its bytes. */
void *link_append(enum message kind, size_t size)
{
    struct message_header header = {.kind = kind, .size = size};
    size_t start = outgoing.used + sizeof(header);

    reserve(&outgoing, start + padded(size));
    memcpy(outgoing.bytes + outgoing.used, &header, sizeof(header));
    outgoing.used = start + padded(size);
    return outgoing.bytes + start;
}

/* Returns the answer, which lasts until the next call. */
const void *link_call(enum message kind, const void *request, size_t size)
{
    int saved_errno = errno;
    struct rusage usage;

    busy = true;
    if (link_fd < 0)
        link_fd = connect_to_emu();
    memcpy(link_append(kind, size), request, size);
    getrusage(RUSAGE_SELF, &usage);
    struct frame_header header = {.size = outgoing.used, .has_forked = has_forked(), .peak_memory_kb = usage.ru_maxrss};
    memcpy(outgoing.bytes, &header, sizeof(header));
    send_all(link_fd, outgoing.bytes, outgoing.used);
    outgoing.used = sizeof(header);
    receive_answer();
    busy = false;
    errno = saved_errno;
    return incoming.bytes + sizeof(uint64_t);
}

/* A call whose answer is one number. */
int32_t link_ask(enum message kind, const void *request, size_t size)
{
    return *(const int32_t *)link_call(kind, request, size);
}

/* Ends this turn. The next one begins with the signals and the MADs that have arrived meanwhile. */
void link_wait(int64_t deadline_ns, bool has_run, bool polls)
{
    struct {
        int64_t deadline_ns;
        uint32_t has_run;
        uint32_t polls;
    } request = {deadline_ns, has_run, polls};

    const uint64_t *signals = link_call(CALL_WAIT, &request, sizeof(request));
    for (const char *at = (const char *)(signals + 1); at < incoming.bytes + incoming.used;) {
        const struct received_header *header = (const struct received_header *)at;
        mad_arrived(header->agent, header->status, header->lid, (const uint8_t *)(header + 1), header->length);
        at += sizeof(*header) + padded(header->length);
    }
    for (uint64_t due = *signals; due; due &= due - 1)
        signal_arrived(__builtin_ctzll(due) + 1);
}

/* True only in the handler of a signal that did not come by the link. */
bool link_is_busy(void)
{
    return busy;
}

bool link_owns(int fd)
{
    return fd >= 0 && fd == link_fd;
}

/*
 * Tells emu why the program cannot go on, and stays, so that emu can take a backtrace. It uses a connection of its own,
 * since it may be called in the middle of a call, or in the child of a vfork.
 */
void fail(enum failure kind, const char *format, ...)
{
    struct {
        struct frame_header frame;
        struct message_header message;
        uint32_t kind;
        char reason[1020];
    } report = {
        .frame.size = sizeof(report),
        .message = {.kind = CALL_FAIL, .size = sizeof(report.kind) + sizeof(report.reason)},
        .kind = kind,
    };
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(report.reason, sizeof(report.reason), format, arguments);
    va_end(arguments);
    int fd = connect_to_emu();
    send_all(fd, &report, sizeof(report));
    while (recv(fd, &report, 1, 0) < 0 && errno == EINTR)
        continue;
    exit_orphaned();
}

static void leave_link_to_parent(void)
{
    if (link_fd >= 0)
        syscall(SYS_close, link_fd);
    link_fd = -1;
    outgoing.used = sizeof(struct frame_header);
}

__attribute__((constructor)) static void open_link(void)
{
    shared_page();
    emu_address();
    pthread_atfork(NULL, NULL, leave_link_to_parent);
}

__attribute__((destructor)) static void flush_at_exit(void)
{
    if (outgoing.used > sizeof(struct frame_header) && !busy)
        link_call(CALL_FLUSH, "", 0);
}
