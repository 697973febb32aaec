/* The limit: the same driver calls with no Python between them. The caller builds the structs and
   looks the entry points up, so this needs no Vulkan headers. */
#include <stdint.h>

typedef int (*Submit)(void *queue, uint32_t count, const void *infos, void *fence);
typedef int (*Wait)(void *device, const void *info, uint64_t timeout);
typedef int (*Begin)(void *commands, const void *info);
typedef int (*End)(void *commands);

/* `values` are the fields that rise with each submit. `wait` may be null. */
int submit(int count, Submit submit, void *queue, void *info, uint64_t **values, int value_count,
           Wait wait, void *device, void *wait_info) {
    int result = 0;
    for (int i = 0; i < count && !result; i++) {
        for (int v = 0; v < value_count; v++) ++*values[v];
        result = submit(queue, 1, info, 0);
        if (wait && !result) result = wait(device, wait_info, UINT64_MAX);
    }
    return result;
}

/* Each of the `count` command buffers in turn goes into `slot`, a field of the submit. */
int record_and_submit(int count, Submit submit, void *queue, void *info, uint64_t *value,
                      Begin begin, void *begin_info, End end, void **ring, void **slot) {
    int result = 0;
    for (int i = 0; i < count && !result; i++) {
        *slot = ring[i];
        ++*value;
        result = begin(*slot, begin_info) | end(*slot) | submit(queue, 1, info, 0);
    }
    return result;
}
