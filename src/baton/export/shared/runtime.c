/* What a shared library has in place of Python: it checks the sizes, and lends each call its memory and threads. */
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

$PRELUDE

/* The pool and the model are LLVM's objects. */
int32_t launch(int64_t *context, void *task, int64_t *words, int64_t count);
int64_t clock_ns(void);
void start_team(void *team, int64_t members);
int32_t $ENTRY(int64_t *context, int64_t *words);

int32_t $POLL(int64_t *context, int64_t *words) {
    return 0;
}

__asm__(".pushsection .rodata\n.balign $ALIGNMENT\nbaton_weights:\n.incbin " $WEIGHTS "\n.popsection");
extern const char baton_weights[] __attribute__((visibility("hidden")));

/* What one call uses. It is kept for the next, and its workers never end. */
struct workspace {
    struct workspace *next;
    void *team, *memory;
    int64_t threads, bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct workspace *idle;
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
static struct turn {
    const void *state;
    struct turn *next;
} *turns; /* The calls that are using a state now. */
static int32_t wanted_threads;
static __thread int64_t fault_value;

static void hold(void) {
    pthread_mutex_lock(&lock);
}

static void let_go(void) {
    pthread_mutex_unlock(&lock);
}

static void forget_workers(void) {
    idle = NULL;
    turns = NULL;
    turn_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    let_go();
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(hold, let_go, forget_workers);
}

/* Reads up to two numbers from a file of a control group, and gives their count. */
static int read_numbers(const char *mount, const char *group, const char *name, long long numbers[2]) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "/sys/fs/cgroup%s%s%s/%s", *mount ? "/" : "", mount, group, name) >= PATH_MAX)
        return 0;
    FILE *const file = fopen(path, "re");
    if (!file)
        return 0;
    const int count = fscanf(file, "%lld %lld", numbers, numbers + 1);
    fclose(file);
    return count;
}

/* `cores`, or fewer if the group or one above it has a quota. Version 2 has the empty mount. */
static long long within_quotas(long long cores, const char *mount, const char *path) {
    char group[PATH_MAX], *cut;
    snprintf(group, sizeof group, "%s", strcmp(path, "/") ? path : "");
    for (;; *cut = 0) {
        long long limit[3]; /* The quota, and its period. */
        const int found = *mount ? read_numbers(mount, group, "cpu.cfs_quota_us", limit) > 0 &&
                                       read_numbers(mount, group, "cpu.cfs_period_us", limit + 1) > 0
                                 : read_numbers(mount, group, "cpu.max", limit) == 2;
        if (found && limit[0] > 0 && limit[1] > 0 && limit[0] < cores * limit[1])
            cores = (limit[0] + limit[1] - 1) / limit[1];
        if (!(cut = strrchr(group, '/')))
            return cores;
    }
}

/* The same answer as `target.available_cores` in Python. */
static int32_t available_cores(void) {
    cpu_set_t allowed;
    long long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    cores = within_quotas(within_quotas(cores, "", "/"), "cpu", "/");
    FILE *const groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return (int32_t)cores;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) { /* As in "4:cpu,cpuacct:/a/b". */
        char *rest = line, listed[256];
        strsep(&rest, ":");
        const char *const controllers = strsep(&rest, ":"), *const path = strsep(&rest, "\n");
        if (!path)
            continue;
        snprintf(listed, sizeof listed, ",%s,", controllers);
        if (strstr(listed, ",cpu,"))
            cores = within_quotas(within_quotas(cores, "cpu", path), controllers, path);
        else if (!*controllers)
            cores = within_quotas(cores, "", path);
    }
    fclose(groups);
    return (int32_t)cores;
}

static void *allocate(int64_t bytes) {
    void *memory;
    return bytes < 0 || posix_memalign(&memory, $ALIGNMENT, (size_t)bytes + 1) ? NULL : memory;
}

static struct workspace *acquire(void) {
    hold();
    const int64_t threads = wanted_threads = wanted_threads ? wanted_threads : available_cores();
    struct workspace **link = &idle;
    while (*link && (*link)->threads != threads)
        link = &(*link)->next;
    struct workspace *found = *link;
    if (found)
        *link = found->next;
    let_go();
    if (found || !(found = calloc(1, sizeof *found)))
        return found;
    const int64_t team_bytes = $TEAM_BYTES + threads * $SHARE_BYTES;
    if (!(found->team = allocate(team_bytes))) {
        free(found);
        return NULL;
    }
    start_team(memset(found->team, 0, (size_t)team_bytes), found->threads = threads);
    return found;
}

static void release(struct workspace *workspace) {
    hold();
    workspace->next = idle;
    idle = workspace;
    let_go();
}

static inline struct turn **turn_of(const void *state) {
    struct turn **link = &turns;
    while (*link && (*link)->state != state)
        link = &(*link)->next;
    return link;
}

static inline void take_turn(struct turn *turn) {
    hold();
    while (*turn_of(turn->state))
        pthread_cond_wait(&turn_ended, &lock);
    *turn_of(turn->state) = turn;
    let_go();
}

static inline void end_turn(struct turn *turn) {
    hold();
    *turn_of(turn->state) = turn->next;
    pthread_cond_broadcast(&turn_ended);
    let_go();
}

/* Calls on one state take turns. This one's lasts until its function returns. */
#define TAKE_TURN(state) __attribute__((cleanup(end_turn))) struct turn turn = {state, NULL}; take_turn(&turn)

/* Puts tensors of these sizes one after the other in a block. One that is too small is replaced, with room to grow. */
static inline int lay_out(void **block, int64_t *bytes, const int64_t *sizes, int count, void **tensors) {
    int64_t total = 0;
    for (int i = 0; i < count; i++)
        total += (sizes[i] + $ALIGNMENT - 1) / $ALIGNMENT * $ALIGNMENT;
    if (!*block || *bytes < total) {
        free(*block);
        if (!(*block = allocate(*bytes = total + total / 4)))
            return 0;
    }
    for (int64_t i = 0, start = 0; i < count; start += (sizes[i++] + $ALIGNMENT - 1) / $ALIGNMENT * $ALIGNMENT)
        tensors[i] = (char *)*block + start;
    return 1;
}

static inline void exchange(void *blocks[2], int64_t bytes[2]) {
    void *const block = blocks[0];
    const int64_t size = bytes[0];
    blocks[0] = blocks[1], blocks[1] = block;
    bytes[0] = bytes[1], bytes[1] = size;
}

#if defined(__x86_64__)
#include <cpuid.h>

/* For the features that older compilers cannot ask about. The registers are numbered from EAX to EDX. */
static inline int cpuid_bit(unsigned leaf, unsigned subleaf, int register_number, int bit) {
    unsigned r[4];
    return __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3) && r[register_number] >> bit & 1;
}
#else
#include <sys/auxv.h>
#endif

/* Asking the CPU is slow in a virtual machine, so it is done once. */
static int is_cpu_suitable;

__attribute__((constructor)) static void check_cpu(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
#endif
    is_cpu_suitable = $CPU_CHECK;
}

/* `words` starts with the addresses of the tensors and ends with the sizes. */
static int32_t run(int64_t *words, int64_t arena_bytes, int64_t thread_bytes) {
    static const int32_t first_status[] = {$FIRST_STATUSES}; /* Of each step's faults, less one. */
    if (!is_cpu_suitable)
        return $WRONG_CPU;
    struct workspace *const workspace = acquire();
    if (!workspace)
        return $NO_MEMORY;
    const int64_t bytes = arena_bytes + workspace->threads * thread_bytes;
    if (!workspace->memory || workspace->bytes < bytes || bytes < 0) {
        free(workspace->memory);
        workspace->memory = allocate(workspace->bytes = bytes);
    }
    int32_t status = $NO_MEMORY;
    if (workspace->memory) {
        int64_t context[$WORDS] = {
            [$LAUNCH] = (intptr_t)launch,
            [$CLOCK] = (intptr_t)clock_ns,
            [$TEAM] = (intptr_t)workspace->team,
            [$THREAD_MEMORY] = (intptr_t)workspace->memory + arena_bytes,
            [$THREAD_BYTES] = thread_bytes,
        };
        words[$TENSORS] = (intptr_t)baton_weights;
        words[$TENSORS + 1] = (intptr_t)workspace->memory;
        if ((status = $ENTRY(context, words))) {
            status += first_status[context[$FAULT_STEP]];
            fault_value = context[$FAULT_VALUE];
        }
    }
    release(workspace);
    return status;
}

void ${PREFIX}_set_threads(int32_t threads) {
    hold();
    wanted_threads = threads < 0 ? 0 : threads > $MOST_THREADS ? $MOST_THREADS : threads;
    let_go();
}

const char *${PREFIX}_status_text(int32_t status) {
    static const char *const texts[] = {$STATUS_TEXTS};
    return (uint32_t)status < sizeof texts / sizeof *texts ? texts[status] : "an unknown status";
}

int64_t ${PREFIX}_fault_value(void) {
    return fault_value;
}

$FUNCTIONS
