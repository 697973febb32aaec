/* Three queues that share lavapipe's one.
 *
 * A batch that waits on lavapipe's queue holds up everything behind it. So each of our queues has
 * a thread, which keeps a batch until it can run without waiting, and only then passes it on. The
 * other queues overtake it meanwhile, as they do on a GPU. */

#include "queues.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t SLICE_NS = 100000000; /* how long a waiting thread may overlook `stopping` */

struct Batch {
    Batch *next;
    uint64_t number; /* in the order of submission to the device */
    VkSubmitInfo2 info;
    VkFence fence;
};

/* Kinds of semaphore */

static int compare(const void *a, const void *b) { return (a > b) - (a < b); }

void add_timeline(Device *device, VkSemaphore semaphore) {
    pthread_mutex_lock(&device->lock);
    tsearch(semaphore, &device->timelines, compare);
    pthread_mutex_unlock(&device->lock);
}

void remove_timeline(Device *device, VkSemaphore semaphore) {
    pthread_mutex_lock(&device->lock);
    tdelete(semaphore, &device->timelines, compare);
    pthread_mutex_unlock(&device->lock);
}

/* Holding batches back. Each of these functions is called with the device's lock. */

static bool signal_is_held(Device *device, VkSemaphore binary, uint64_t before) {
    for (Queue *queue = device->queues; queue < device->queues + FAMILIES; queue++)
        for (Batch *batch = queue->first; batch && batch->number < before; batch = batch->next)
            for (uint32_t i = 0; i < batch->info.signalSemaphoreInfoCount; i++)
                if (batch->info.pSignalSemaphoreInfos[i].semaphore == binary) return true;
    return false;
}

/* The host cannot wait for a binary semaphore. It is enough that lavapipe gets the signal first. */
static void await_binary(Device *device, VkSemaphore binary, uint64_t before) {
    while (!device->stopping && signal_is_held(device, binary, before))
        pthread_cond_wait(&device->changed, &device->lock);
}

static void await_timeline(Device *device, VkSemaphore timeline, uint64_t value) {
    VkSemaphoreWaitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
        .semaphoreCount = 1,
        .pSemaphores = &timeline,
        .pValues = &value,
    };
    VkResult result = VK_TIMEOUT;
    while (!device->stopping && result == VK_TIMEOUT) {
        pthread_mutex_unlock(&device->lock);
        result = REAL(device->handle, vkWaitSemaphores)(device->handle, &info, SLICE_NS);
        pthread_mutex_lock(&device->lock);
    }
}

static void await_semaphores(Device *device, const Batch *batch) {
    for (uint32_t i = 0; i < batch->info.waitSemaphoreInfoCount; i++) {
        const VkSemaphoreSubmitInfo *wait = &batch->info.pWaitSemaphoreInfos[i];
        if (tfind(wait->semaphore, &device->timelines, compare))
            await_timeline(device, wait->semaphore, wait->value);
        else
            await_binary(device, wait->semaphore, batch->number);
    }
}

static void await_empty(Queue *queue) {
    while (queue->first) pthread_cond_wait(&queue->device->changed, &queue->device->lock);
}

static void pass_on(Device *device, const Batch *batch) {
    pthread_mutex_unlock(&device->lock);
    pthread_mutex_lock(&device->real_queue_lock);
    VkResult result =
        REAL(device->handle, vkQueueSubmit2)(device->real_queue, 1, &batch->info, batch->fence);
    pthread_mutex_unlock(&device->real_queue_lock);
    pthread_mutex_lock(&device->lock);
    if (result != VK_SUCCESS) device->error = VK_ERROR_DEVICE_LOST;
}

static void drop_first(Queue *queue) {
    Batch *batch = queue->first;
    queue->first = batch->next;
    free((void *)batch->info.pWaitSemaphoreInfos);
    free((void *)batch->info.pCommandBufferInfos);
    free((void *)batch->info.pSignalSemaphoreInfos);
    free(batch);
    pthread_cond_broadcast(&queue->device->changed);
}

/* The threads */

static void *serve(void *argument) {
    Queue *queue = argument;
    Device *device = queue->device;
    pthread_mutex_lock(&device->lock);
    while (queue->first || !device->stopping) {
        if (!queue->first) {
            pthread_cond_wait(&device->changed, &device->lock);
            continue;
        }
        await_semaphores(device, queue->first);
        if (!device->stopping) pass_on(device, queue->first);
        drop_first(queue);
    }
    pthread_mutex_unlock(&device->lock);
    return NULL;
}

void start_queues(Device *device) {
    REAL(device->handle, vkGetDeviceQueue)(device->handle, 0, 0, &device->real_queue);
    pthread_mutex_init(&device->real_queue_lock, NULL);
    pthread_mutex_init(&device->lock, NULL);
    pthread_cond_init(&device->changed, NULL);
    for (Queue *queue = device->queues; queue < device->queues + FAMILIES; queue++) {
        set_loader_magic_value(queue);
        queue->device = device;
        pthread_create(&queue->thread, NULL, serve, queue);
    }
}

void stop_queues(Device *device) {
    pthread_mutex_lock(&device->lock);
    device->stopping = true;
    pthread_cond_broadcast(&device->changed);
    pthread_mutex_unlock(&device->lock);
    for (int family = 0; family < FAMILIES; family++)
        pthread_join(device->queues[family].thread, NULL);
}

/* Entry points */

static void *copy(const void *items, size_t count, size_t size) {
    return count ? memcpy(malloc(count * size), items, count * size) : NULL;
}
#define COPY(items, count) copy(items, count, sizeof *(items))

static VkResult append(Queue *queue, VkSubmitInfo2 info, VkFence fence) {
    info.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2;
    info.pNext = NULL;
    info.pWaitSemaphoreInfos = COPY(info.pWaitSemaphoreInfos, info.waitSemaphoreInfoCount);
    info.pCommandBufferInfos = COPY(info.pCommandBufferInfos, info.commandBufferInfoCount);
    info.pSignalSemaphoreInfos = COPY(info.pSignalSemaphoreInfos, info.signalSemaphoreInfoCount);

    Device *device = queue->device;
    Batch *batch = malloc(sizeof *batch);
    pthread_mutex_lock(&device->lock);
    *batch = (Batch){.number = device->batches_submitted++, .info = info, .fence = fence};
    if (queue->first)
        queue->last->next = batch;
    else
        queue->first = batch;
    queue->last = batch;
    VkResult result = device->error;
    pthread_cond_broadcast(&device->changed);
    pthread_mutex_unlock(&device->lock);
    return result;
}

VkResult QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *infos, VkFence fence) {
    for (uint32_t i = 0; i + 1 < count; i++) append((Queue *)queue, infos[i], VK_NULL_HANDLE);
    return append((Queue *)queue, count ? infos[count - 1] : (VkSubmitInfo2){0}, fence);
}

static void describe(VkSemaphoreSubmitInfo *infos, uint32_t count, const VkSemaphore *semaphores,
                     const uint64_t *values) {
    for (uint32_t i = 0; i < count; i++)
        infos[i] = (VkSemaphoreSubmitInfo){
            .sType = VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO,
            .semaphore = semaphores[i],
            .value = values ? values[i] : 0,
            .stageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT,
        };
}

static VkResult append_old_style(Queue *queue, VkSubmitInfo info, VkFence fence) {
    const VkTimelineSemaphoreSubmitInfo *values = info.pNext;
    while (values && values->sType != VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO)
        values = values->pNext;

    /* One more than needed, since an array may not be empty. */
    VkSemaphoreSubmitInfo waits[info.waitSemaphoreCount + 1];
    VkSemaphoreSubmitInfo signals[info.signalSemaphoreCount + 1];
    VkCommandBufferSubmitInfo commands[info.commandBufferCount + 1];
    describe(waits, info.waitSemaphoreCount, info.pWaitSemaphores,
             values ? values->pWaitSemaphoreValues : NULL);
    describe(signals, info.signalSemaphoreCount, info.pSignalSemaphores,
             values ? values->pSignalSemaphoreValues : NULL);
    for (uint32_t i = 0; i < info.commandBufferCount; i++)
        commands[i] = (VkCommandBufferSubmitInfo){
            .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO,
            .commandBuffer = info.pCommandBuffers[i],
        };
    VkSubmitInfo2 new_style = {
        .waitSemaphoreInfoCount = info.waitSemaphoreCount,
        .pWaitSemaphoreInfos = waits,
        .commandBufferInfoCount = info.commandBufferCount,
        .pCommandBufferInfos = commands,
        .signalSemaphoreInfoCount = info.signalSemaphoreCount,
        .pSignalSemaphoreInfos = signals,
    };
    return append(queue, new_style, fence);
}

/* The library never calls this, but a layer that instruments shaders does. */
VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    for (uint32_t i = 0; i + 1 < count; i++)
        append_old_style((Queue *)queue, infos[i], VK_NULL_HANDLE);
    return append_old_style((Queue *)queue, count ? infos[count - 1] : (VkSubmitInfo){0}, fence);
}

/* Blocks until the work before it has been passed on. Vulkan allows a present to block. */
VkResult QueuePresentKHR(VkQueue queue, const VkPresentInfoKHR *info) {
    Device *device = ((Queue *)queue)->device;
    pthread_mutex_lock(&device->lock);
    await_empty((Queue *)queue);
    for (uint32_t i = 0; i < info->waitSemaphoreCount; i++)
        await_binary(device, info->pWaitSemaphores[i], device->batches_submitted);
    pthread_mutex_unlock(&device->lock);

    pthread_mutex_lock(&device->real_queue_lock);
    VkResult result = REAL(device->handle, vkQueuePresentKHR)(device->real_queue, info);
    pthread_mutex_unlock(&device->real_queue_lock);
    return result;
}

VkResult QueueWaitIdle(VkQueue queue) {
    Device *device = ((Queue *)queue)->device;
    pthread_mutex_lock(&device->lock);
    await_empty((Queue *)queue);
    pthread_mutex_unlock(&device->lock);

    pthread_mutex_lock(&device->real_queue_lock);
    VkResult result = REAL(device->handle, vkQueueWaitIdle)(device->real_queue);
    pthread_mutex_unlock(&device->real_queue_lock);
    return result;
}
