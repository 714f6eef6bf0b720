/* What a shared library has in place of Python: it checks the sizes, and lends each call its memory and threads. */
#define _GNU_SOURCE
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
    let_go();
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(hold, let_go, forget_workers);
}

static int32_t available_cores(void) {
    cpu_set_t allowed;
    long long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed), quota, period;
    FILE *const limit = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (limit) {
        if (fscanf(limit, "%lld %lld", &quota, &period) == 2 && quota > 0 && quota < cores * period)
            cores = (quota + period - 1) / period;
        fclose(limit);
    }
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

#if defined(__x86_64__)
#include <cpuid.h>

static int has_avxvnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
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
