/*
 * libibumad, for a machine with one adapter, of which the program sees the port that it was started at.
 *
 * The structures restate that library's binary interface. What the kernel would do with a MAD is done by emu; here
 * each open port only has a queue of those that have arrived. A function that fails returns minus the error.
 */
#include "lockstep.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#define CA_NAME "emu0"
#define NAME_BYTES 20
#define PORTS_PER_CA 10
#define AGENTS_PER_PORT 32
#define MAX_OPEN_PORTS 64
#define MAX_PKEYS 32
#define MAD_BYTES 256
#define MAD_HEADER_BYTES 24
#define CLASS_LID_ROUTED 0x01
#define CLASS_DIRECTED 0x81
#define FIRST_CLASS_WITH_OUI 0x30
#define LAST_CLASS_WITH_OUI 0x4f
#define GSI_QKEY 0x80010000
#define USER_RMPP 1
#define ISSM_RETRY_NS (100 * NS_PER_MS)

struct umad_address {
    uint32_t qpn; /* This, the key, the LID and the flow label are big-endian. */
    uint32_t qkey;
    uint16_t lid;
    uint8_t sl;
    uint8_t path_bits;
    uint8_t grh_present;
    uint8_t gid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t gid[16];
    uint32_t flow_label;
    uint16_t pkey_index;
    uint8_t reserved[6];
};

struct umad {
    uint32_t agent;
    uint32_t status;
    uint32_t timeout_ms;
    uint32_t retries;
    uint32_t length;
    struct umad_address address;
    uint8_t mad[];
};

struct umad_port {
    char ca_name[NAME_BYTES];
    int number;
    unsigned lid;
    unsigned lmc;
    unsigned sm_lid;
    unsigned sm_sl;
    unsigned state;
    unsigned physical_state;
    unsigned rate_gbps;
    uint32_t capabilities; /* This and the next two are big-endian. */
    uint64_t gid_prefix;
    uint64_t guid;
    unsigned pkey_count;
    uint16_t *pkeys;
    char link_layer[NAME_BYTES];
};

struct umad_ca {
    char name[NAME_BYTES];
    unsigned node_type;
    int port_count;
    char firmware_version[20];
    char type[40];
    char hardware_version[20];
    uint64_t node_guid; /* Both are big-endian. */
    uint64_t system_guid;
    struct umad_port *ports[PORTS_PER_CA];
};

struct umad_ca_pair {
    char smi_name[NAME_BYTES];
    uint32_t smi_port;
    char gsi_name[NAME_BYTES];
    uint32_t gsi_port;
};

struct umad_device_node {
    struct umad_device_node *next;
    const char *name;
};

struct umad_registration {
    uint8_t management_class;
    uint8_t class_version;
    uint32_t flags;
    uint64_t methods[2];
    uint32_t oui;
    uint8_t rmpp_version;
};

/* emu's answer to CALL_PORT, in place of sysfs. */
struct port_facts {
    uint64_t node_guid, system_guid, port_guid, gid_prefix;
    uint32_t node_type, device_id, revision;
    uint32_t number, lid, lmc, sm_lid, sm_sl, state, physical_state, rate_gbps, capabilities;
    uint16_t pkeys[MAX_PKEYS];
};

struct queued_mad {
    struct queued_mad *next;
    uint32_t length;
    struct umad umad;
};

static struct open_port {
    bool is_open;
    bool is_inherited;
    bool fd_is_readable;
    int fd; /* An eventfd, so that the program can poll it. */
    uint32_t agents;
    struct queued_mad *first;
    struct queued_mad *last;
} open_ports[MAX_OPEN_PORTS];

static int issm_fd = -1;
static pid_t issm_holder;

static int minus_errno(int error)
{
    errno = error;
    return -error;
}

int umad_init(void)
{
    return 0;
}

int umad_done(void)
{
    return 0;
}

/* The adapter and its port */

static struct port_facts port_facts(void)
{
    return *(const struct port_facts *)link_call(CALL_PORT, "", 0);
}

/* No name and port 0 stand for any. */
static int check_port(const struct port_facts *facts, const char *ca_name, int number)
{
    if (ca_name && strcmp(ca_name, CA_NAME) != 0)
        return minus_errno(ENODEV);
    return number && number != (int)facts->number ? minus_errno(EIO) : 0;
}

static int describe_port(const struct port_facts *facts, struct umad_port *port)
{
    *port = (struct umad_port){
        .ca_name = CA_NAME,
        .number = facts->number,
        .lid = facts->lid,
        .lmc = facts->lmc,
        .sm_lid = facts->sm_lid,
        .sm_sl = facts->sm_sl,
        .state = facts->state,
        .physical_state = facts->physical_state,
        .rate_gbps = facts->rate_gbps,
        .capabilities = htobe32(facts->capabilities),
        .gid_prefix = htobe64(facts->gid_prefix),
        .guid = htobe64(facts->port_guid),
        .pkey_count = MAX_PKEYS,
        .pkeys = malloc(sizeof(facts->pkeys)),
        .link_layer = "InfiniBand",
    };
    if (!port->pkeys)
        return minus_errno(ENOMEM);
    memcpy(port->pkeys, facts->pkeys, sizeof(facts->pkeys));
    return 0;
}

int umad_get_port(const char *ca_name, int number, struct umad_port *port)
{
    struct port_facts facts = port_facts();
    return check_port(&facts, ca_name, number) ?: describe_port(&facts, port);
}

int umad_release_port(struct umad_port *port)
{
    if (!port)
        return minus_errno(ENODEV);
    free(port->pkeys);
    port->pkeys = NULL;
    port->pkey_count = 0;
    return 0;
}

int umad_get_ca(const char *ca_name, struct umad_ca *ca)
{
    struct port_facts facts = port_facts();

    if (check_port(&facts, ca_name, 0))
        return -errno;
    *ca = (struct umad_ca){
        .name = CA_NAME,
        .node_type = facts.node_type,
        .port_count = facts.number,
        .firmware_version = "1.0.0",
        .node_guid = htobe64(facts.node_guid),
        .system_guid = htobe64(facts.system_guid),
    };
    snprintf(ca->type, sizeof(ca->type), "MT%u", facts.device_id);
    snprintf(ca->hardware_version, sizeof(ca->hardware_version), "%x", facts.revision);
    struct umad_port *port = ca->ports[facts.number] = malloc(sizeof(*port));
    return port ? describe_port(&facts, port) : minus_errno(ENOMEM);
}

int umad_release_ca(struct umad_ca *ca)
{
    if (!ca)
        return minus_errno(ENODEV);
    for (size_t i = 0; i < LENGTH(ca->ports); i++) {
        if (ca->ports[i])
            umad_release_port(ca->ports[i]);
        free(ca->ports[i]);
        ca->ports[i] = NULL;
    }
    return 0;
}

int umad_get_ca_portguids(const char *ca_name, uint64_t *guids, int room)
{
    struct port_facts facts = port_facts();
    int count = facts.number + 1;

    if (check_port(&facts, ca_name, 0))
        return -errno;
    if (guids) {
        if (room < count)
            return minus_errno(ENOMEM);
        memset(guids, 0, count * sizeof(*guids));
        guids[facts.number] = htobe64(facts.port_guid);
    }
    return count;
}

int umad_get_cas_names(char names[][NAME_BYTES], int room)
{
    if (room > 0)
        strcpy(names[0], CA_NAME);
    return room > 0;
}

struct umad_device_node *umad_get_ca_device_list(void)
{
    struct umad_device_node *node = calloc(1, sizeof(*node));

    if (node)
        node->name = CA_NAME;
    return node;
}

int umad_sort_ca_device_list(struct umad_device_node **list UNUSED, size_t length UNUSED)
{
    return 0; /* It has one entry. */
}

void umad_free_ca_device_list(struct umad_device_node *list)
{
    free(list);
}

int umad_get_smi_gsi_pair_by_ca_name(const char *ca_name, uint8_t number, struct umad_ca_pair *pair,
                                     unsigned needs_smi UNUSED)
{
    struct port_facts facts = port_facts();

    *pair = (struct umad_ca_pair){CA_NAME, facts.number, CA_NAME, facts.number};
    return check_port(&facts, ca_name, number);
}

int umad_get_smi_gsi_pairs(struct umad_ca_pair pairs[], size_t room)
{
    return room > 0 && umad_get_smi_gsi_pair_by_ca_name(NULL, 0, pairs, true) == 0;
}

/* A manager holds the issm device open, which sets IsSM in the port's capabilities. */

int umad_get_issm_path(const char *ca_name, int number, char path[], int room)
{
    struct port_facts facts = port_facts();

    snprintf(path, room, "%s", ISSM_PATH);
    return check_port(&facts, ca_name, number);
}

int issm_open(int flags)
{
    while (!link_ask(CALL_CLAIM, &(int32_t){true}, sizeof(int32_t))) {
        if (flags & O_NONBLOCK)
            return failing_with(EAGAIN);
        if (block_or_exit((struct wait){FOR_TIME, NULL, now_ns() + ISSM_RETRY_NS, NULL}) == INTERRUPTED)
            return failing_with(EINTR);
    }
    issm_holder = real_pid();
    issm_fd = eventfd(0, EFD_CLOEXEC);
    return issm_fd;
}

void issm_note_close(int fd)
{
    if (fd >= 0 && fd == issm_fd && real_pid() == issm_holder) {
        issm_fd = -1;
        link_call(CALL_CLAIM, &(int32_t){false}, sizeof(int32_t));
    }
}

/* Open ports and their agents */

static struct open_port *port_at(int fd)
{
    for (struct open_port *port = open_ports; port < open_ports + MAX_OPEN_PORTS; port++) {
        if (!port->is_open || port->fd != fd)
            continue;
        if (port->is_inherited)
            fail(FAILURE_UNSCHEDULED, "uses a port that was opened before a fork");
        return port;
    }
    return NULL;
}

static bool has_agent(const struct open_port *port, int agent)
{
    return port && agent >= 0 && agent < AGENTS_PER_PORT && (port->agents >> agent & 1);
}

/* emu knows an agent by one number for the whole process. */
static uint32_t agent_key(const struct open_port *port, int agent)
{
    return (port - open_ports) * AGENTS_PER_PORT + agent;
}

int umad_open_port(const char *ca_name, int number)
{
    struct port_facts facts = port_facts();

    if (check_port(&facts, ca_name, number))
        return -errno;
    for (struct open_port *port = open_ports; port < open_ports + MAX_OPEN_PORTS; port++) {
        if (!port->is_open) {
            int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
            *port = (struct open_port){.is_open = fd >= 0, .fd = fd};
            return fd >= 0 ? fd : -errno;
        }
    }
    return minus_errno(EMFILE);
}

int umad_open_smi_port(const char *ca_name, int number)
{
    return umad_open_port(ca_name, number);
}

int umad_get_fd(int fd)
{
    return fd;
}

/* Unlike the others, this one returns the error itself. */
int umad_register2(int fd, struct umad_registration *registration, uint32_t *agent)
{
    struct open_port *port = port_at(fd);

    if (!port || !registration || !agent)
        return EINVAL;
    if (port->agents == UINT32_MAX)
        return ENOMEM;
    int free_agent = __builtin_ctz(~port->agents);
    struct {
        uint64_t methods[2];
        uint32_t agent;
        uint32_t oui;
        uint16_t management_class;
        uint16_t class_version;
        uint32_t uses_rmpp;
    } request = {
        .methods = {registration->methods[0], registration->methods[1]},
        .agent = agent_key(port, free_agent),
        .oui = registration->oui,
        .management_class = registration->management_class,
        .class_version = registration->class_version,
        .uses_rmpp = registration->rmpp_version && !(registration->flags & USER_RMPP),
    };
    if (!link_ask(CALL_REGISTER, &request, sizeof(request)))
        return EINVAL;
    port->agents |= UINT32_C(1) << free_agent;
    *agent = free_agent;
    return 0;
}

static int register_agent(int fd, struct umad_registration registration, const long *methods)
{
    uint32_t agent;

    if (methods)
        memcpy(registration.methods, methods, sizeof(registration.methods));
    return umad_register2(fd, &registration, &agent) ? minus_errno(EPERM) : (int)agent;
}

int umad_register(int fd, int management_class, int class_version, uint8_t rmpp_version, long *methods)
{
    struct umad_registration registration = {
        .management_class = management_class,
        .class_version = class_version,
        .oui = 0x001405, /* OpenIB's. */
        .rmpp_version = rmpp_version,
    };
    return register_agent(fd, registration, methods);
}

int umad_register_oui(int fd, int management_class, uint8_t rmpp_version, uint8_t oui[3], long *methods)
{
    if (management_class < FIRST_CLASS_WITH_OUI || management_class > LAST_CLASS_WITH_OUI)
        return minus_errno(EINVAL);
    struct umad_registration registration = {
        .management_class = management_class,
        .class_version = 1,
        .oui = oui[0] << 16 | oui[1] << 8 | oui[2],
        .rmpp_version = rmpp_version,
    };
    return register_agent(fd, registration, methods);
}

int umad_unregister(int fd, int agent)
{
    struct open_port *port = port_at(fd);

    if (!has_agent(port, agent))
        return minus_errno(EINVAL);
    port->agents &= ~(UINT32_C(1) << agent);
    link_call(CALL_UNREGISTER, &(uint32_t){agent_key(port, agent)}, sizeof(uint32_t));
    return 0;
}

static void drop_first_mad(struct open_port *port)
{
    struct queued_mad *queued = port->first;

    port->first = queued->next;
    free(queued);
}

int umad_close_port(int fd)
{
    struct open_port *port = port_at(fd);

    if (!port)
        return minus_errno(EINVAL);
    while (port->agents)
        umad_unregister(fd, __builtin_ctz(port->agents));
    while (port->first)
        drop_first_mad(port);
    port->is_open = false;
    wake_all(port);
    return close(fd);
}

/* Sending and receiving */

int umad_send(int fd, int agent, struct umad *umad, int length, int timeout_ms, int retries)
{
    struct open_port *port = port_at(fd);

    if (!has_agent(port, agent) || length < MAD_HEADER_BYTES)
        return minus_errno(EIO);
    umad->agent = agent;
    umad->timeout_ms = timeout_ms;
    umad->retries = retries;
    uint32_t header[] = {agent_key(port, agent), be16toh(umad->address.lid), timeout_ms, retries};
    char *message = link_append(MESSAGE_SEND, sizeof(header) + length);
    memcpy(message, header, sizeof(header));
    memcpy(message + sizeof(header), umad->mad, length);
    maybe_preempt();
    return 0;
}

void mad_arrived(uint32_t agent, uint32_t status, uint16_t lid, const uint8_t *mad, uint32_t length)
{
    struct open_port *port = &open_ports[agent / AGENTS_PER_PORT];
    struct queued_mad *queued = malloc(sizeof(*queued) + length);
    bool is_smp = mad[1] == CLASS_LID_ROUTED || mad[1] == CLASS_DIRECTED;

    if (!queued)
        return;
    queued->next = NULL;
    queued->length = length;
    queued->umad = (struct umad){
        .agent = agent % AGENTS_PER_PORT,
        .status = status,
        .length = sizeof(struct umad) + length,
        .address = {.qpn = htobe32(!is_smp), .qkey = htobe32(is_smp ? 0 : GSI_QKEY), .lid = htobe16(lid)},
    };
    memcpy(queued->umad.mad, mad, length);
    *(port->first ? &port->last->next : &port->first) = queued;
    port->last = queued;
    reset_pause();
    wake_all(port);
}

/* Few programs poll a port themselves, so its descriptor is brought up to date only when one may. */
void update_port_descriptors(void)
{
    for (struct open_port *port = open_ports; port < open_ports + MAX_OPEN_PORTS; port++) {
        if (!port->is_open || port->is_inherited || port->fd_is_readable == (port->first != NULL))
            continue;
        port->fd_is_readable = !port->fd_is_readable;
        if (port->fd_is_readable)
            eventfd_write(port->fd, 1);
        else
            eventfd_read(port->fd, &(eventfd_t){0});
    }
}

int umad_poll(int fd, int timeout_ms)
{
    struct open_port *port = port_at(fd);
    int64_t deadline_ns = deadline_after_ms(timeout_ms);

    pthread_testcancel();
    while (port && port->is_open && !port->first) {
        enum outcome outcome = block_or_exit((struct wait){FOR_MAD, port, deadline_ns, NULL});
        if (outcome != WOKEN)
            return minus_errno(outcome == TIMED_OUT ? ETIMEDOUT : EIO);
    }
    return port && port->is_open ? 0 : minus_errno(EIO);
}

int umad_recv(int fd, struct umad *umad, int *length, int timeout_ms)
{
    if (!umad || !length || *length < 0)
        return minus_errno(EINVAL);
    int error = umad_poll(fd, timeout_ms);
    if (error)
        return error == -ETIMEDOUT && !timeout_ms ? minus_errno(EWOULDBLOCK) : error;

    struct open_port *port = port_at(fd);
    const struct queued_mad *queued = port->first;
    uint32_t room = *length;
    if (room < queued->length && room < MAD_BYTES)
        return minus_errno(EINVAL);
    /* A caller with too little room gets the start and the length, and the MAD stays for its next try. */
    memcpy(umad, &queued->umad, sizeof(*umad) + (room < queued->length ? MAD_BYTES : queued->length));
    *length = queued->length;
    if (room < queued->length)
        return minus_errno(ENOSPC);
    drop_first_mad(port);
    errno = 0;
    return umad->agent;
}

/* The fields of a buffer */

size_t umad_size(void)
{
    return sizeof(struct umad);
}

void *umad_get_mad(struct umad *umad)
{
    return umad->mad;
}

struct umad_address *umad_get_mad_addr(struct umad *umad)
{
    return &umad->address;
}

int umad_status(struct umad *umad)
{
    return umad->status;
}

int umad_get_pkey(struct umad *umad)
{
    return umad->address.pkey_index;
}

int umad_set_pkey(struct umad *umad, int index)
{
    umad->address.pkey_index = index;
    return 0;
}

int umad_set_addr_net(struct umad *umad, uint16_t lid, uint32_t qpn, int sl, uint32_t qkey)
{
    umad->address.lid = lid;
    umad->address.qpn = qpn;
    umad->address.sl = sl;
    umad->address.qkey = qkey;
    return 0;
}

int umad_set_addr(struct umad *umad, int lid, int qpn, int sl, int qkey)
{
    return umad_set_addr_net(umad, htobe16(lid), htobe32(qpn), sl, htobe32(qkey));
}

int umad_set_grh(struct umad *umad, const struct umad_address *route)
{
    umad->address.grh_present = route != NULL;
    if (route) {
        umad->address.gid_index = route->gid_index;
        umad->address.hop_limit = route->hop_limit;
        umad->address.traffic_class = route->traffic_class;
        umad->address.flow_label = htobe32(route->flow_label);
        memcpy(umad->address.gid, route->gid, sizeof(route->gid));
    }
    return 0;
}

static void leave_ports_to_parent(void)
{
    for (size_t i = 0; i < MAX_OPEN_PORTS; i++)
        open_ports[i].is_inherited = true;
}

__attribute__((constructor)) static void start_umad(void)
{
    pthread_atfork(NULL, NULL, leave_ports_to_parent);
}
