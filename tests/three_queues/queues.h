#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <vulkan/vk_icd.h>

enum { FAMILIES = 3 };

typedef struct Batch Batch;
typedef struct Device Device;

/* A VkQueue points to one of these. */
typedef struct {
    VK_LOADER_DATA loader; /* the loader keeps its dispatch table in the first word */
    Device *device;
    Batch *first, *last; /* those that lavapipe has not been given yet */
    pthread_t thread;
} Queue;

/* What goes with one of lavapipe's devices. */
struct Device {
    Device *next;
    VkDevice handle;
    Queue queues[FAMILIES];

    pthread_mutex_t real_queue_lock; /* never held together with `lock` */
    VkQueue real_queue;

    pthread_mutex_t lock; /* guards the fields below, and each queue's batches */
    pthread_cond_t changed;
    void *timelines; /* a tsearch() tree, since a submit does not say which kind a semaphore is */
    uint64_t batches_submitted;
    VkResult error; /* of a batch whose submit had returned by then */
    bool stopping;
};

/* One of lavapipe's own entry points. */
extern PFN_vkGetDeviceProcAddr real_device_proc;
#define REAL(device, name) ((PFN_##name)real_device_proc(device, #name))

void start_queues(Device *device);
void stop_queues(Device *device);
void add_timeline(Device *device, VkSemaphore semaphore);
void remove_timeline(Device *device, VkSemaphore semaphore);

VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence);
VkResult QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *infos, VkFence fence);
VkResult QueuePresentKHR(VkQueue queue, const VkPresentInfoKHR *info);
VkResult QueueWaitIdle(VkQueue queue);
