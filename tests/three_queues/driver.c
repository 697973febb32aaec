/* A Vulkan driver that is lavapipe, but with a graphics, a compute-only and a transfer-only family.
 *
 * Every handle but a queue is lavapipe's own, so only the calls that name a family or a queue come
 * here. Lavapipe ignores the families in barriers and in shared resources, and those go straight
 * to it. The validation layer sees three families, and checks them as it would on a GPU. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "queues.h"

#define EXPORTED __attribute__((visibility("default")))

static const VkQueueFlags FAMILY_FLAGS[FAMILIES] = {
    VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT,
    VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT,
    VK_QUEUE_TRANSFER_BIT,
};

/* Lavapipe's entry points. They are the same for every instance. */
static PFN_vkGetInstanceProcAddr real_instance_proc;
static PFN_vkGetInstanceProcAddr real_physical_device_proc;
static PFN_vkGetPhysicalDeviceQueueFamilyProperties real_families;
static PFN_vkGetPhysicalDeviceQueueFamilyProperties2 real_families2;
static PFN_vkGetPhysicalDeviceSurfaceSupportKHR real_surface_support;
static PFN_vkCreateDevice real_create_device;
PFN_vkGetDeviceProcAddr real_device_proc;

static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static Device *devices;

/* Families */

static bool count_families(uint32_t *count, const void *properties) {
    if (!properties || *count > FAMILIES) *count = FAMILIES;
    return properties != NULL;
}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice gpu, uint32_t *count,
                                                   VkQueueFamilyProperties *properties) {
    if (!count_families(count, properties)) return;
    for (uint32_t family = 0; family < *count; family++) {
        real_families(gpu, &(uint32_t){1}, &properties[family]);
        properties[family].queueFlags = FAMILY_FLAGS[family];
    }
}

static void GetPhysicalDeviceQueueFamilyProperties2(VkPhysicalDevice gpu, uint32_t *count,
                                                    VkQueueFamilyProperties2 *properties) {
    if (!count_families(count, properties)) return;
    for (uint32_t family = 0; family < *count; family++) {
        real_families2(gpu, &(uint32_t){1}, &properties[family]);
        properties[family].queueFamilyProperties.queueFlags = FAMILY_FLAGS[family];
    }
}

static VkResult GetPhysicalDeviceSurfaceSupportKHR(VkPhysicalDevice gpu, uint32_t family,
                                                   VkSurfaceKHR surface, VkBool32 *supported) {
    VkResult result = real_surface_support(gpu, 0, surface, supported);
    if (!(FAMILY_FLAGS[family] & VK_QUEUE_GRAPHICS_BIT)) *supported = VK_FALSE;
    return result;
}

/* Devices */

static Device *find(VkDevice handle) {
    pthread_mutex_lock(&devices_lock);
    Device *device = devices;
    while (device->handle != handle) device = device->next;
    pthread_mutex_unlock(&devices_lock);
    return device;
}

static VkResult CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkDevice *handle) {
    VkDeviceQueueCreateInfo queue = info->pQueueCreateInfos[0];
    queue.queueFamilyIndex = 0;
    VkDeviceCreateInfo with_one_queue = *info;
    with_one_queue.queueCreateInfoCount = 1;
    with_one_queue.pQueueCreateInfos = &queue;
    VkResult result = real_create_device(gpu, &with_one_queue, allocator, handle);
    if (result != VK_SUCCESS) return result;

    Device *device = calloc(1, sizeof *device);
    device->handle = *handle;
    start_queues(device);
    pthread_mutex_lock(&devices_lock);
    device->next = devices;
    devices = device;
    pthread_mutex_unlock(&devices_lock);
    return VK_SUCCESS;
}

static void DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
    Device *device = find(handle);
    stop_queues(device);
    pthread_mutex_lock(&devices_lock);
    Device **link = &devices;
    while (*link != device) link = &(*link)->next;
    *link = device->next;
    pthread_mutex_unlock(&devices_lock);
    free(device);
    REAL(handle, vkDestroyDevice)(handle, allocator);
}

static void GetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue *queue) {
    *queue = (VkQueue)&find(device)->queues[family];
}

static void GetDeviceQueue2(VkDevice device, const VkDeviceQueueInfo2 *info, VkQueue *queue) {
    GetDeviceQueue(device, info->queueFamilyIndex, info->queueIndex, queue);
}

static VkResult DeviceWaitIdle(VkDevice device) {
    VkResult result = VK_SUCCESS;
    for (int family = 0; family < FAMILIES && result == VK_SUCCESS; family++)
        result = QueueWaitIdle((VkQueue)&find(device)->queues[family]);
    return result;
}

/* A device's objects */

static VkResult CreateCommandPool(VkDevice device, const VkCommandPoolCreateInfo *info,
                                  const VkAllocationCallbacks *allocator, VkCommandPool *pool) {
    VkCommandPoolCreateInfo in_the_real_family = *info;
    in_the_real_family.queueFamilyIndex = 0;
    return REAL(device, vkCreateCommandPool)(device, &in_the_real_family, allocator, pool);
}

static VkResult CreateSemaphore(VkDevice device, const VkSemaphoreCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkSemaphore *semaphore) {
    const VkSemaphoreTypeCreateInfo *type = info->pNext;
    while (type && type->sType != VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO) type = type->pNext;
    VkResult result = REAL(device, vkCreateSemaphore)(device, info, allocator, semaphore);
    if (result == VK_SUCCESS && type && type->semaphoreType == VK_SEMAPHORE_TYPE_TIMELINE)
        add_timeline(find(device), *semaphore);
    return result;
}

static void DestroySemaphore(VkDevice device, VkSemaphore semaphore,
                             const VkAllocationCallbacks *allocator) {
    remove_timeline(find(device), semaphore);
    REAL(device, vkDestroySemaphore)(device, semaphore, allocator);
}

/* Lavapipe would write a queue's name or label into what it takes for a queue of its own. */
static VkResult SetDebugUtilsObjectNameEXT(VkDevice device,
                                           const VkDebugUtilsObjectNameInfoEXT *info) {
    if (info->objectType == VK_OBJECT_TYPE_QUEUE) return VK_SUCCESS;
    return REAL(device, vkSetDebugUtilsObjectNameEXT)(device, info);
}

static void QueueBeginDebugUtilsLabelEXT(VkQueue queue, const VkDebugUtilsLabelEXT *label) {}
static void QueueInsertDebugUtilsLabelEXT(VkQueue queue, const VkDebugUtilsLabelEXT *label) {}
static void QueueEndDebugUtilsLabelEXT(VkQueue queue) {}

/* Handing out entry points */

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

/* `keep` says where to keep lavapipe's function, for those that REAL() cannot find. */
#define OURS(name, keep) {"vk" #name, "vk" #name "KHR", (PFN_vkVoidFunction)name, keep}
static const struct {
    const char *name, *alias;
    PFN_vkVoidFunction function;
    void *keep;
} ENTRY_POINTS[] = {
    OURS(GetPhysicalDeviceQueueFamilyProperties, &real_families),
    OURS(GetPhysicalDeviceQueueFamilyProperties2, &real_families2),
    OURS(GetPhysicalDeviceSurfaceSupportKHR, &real_surface_support),
    OURS(CreateDevice, &real_create_device),
    OURS(GetDeviceProcAddr, &real_device_proc),
    OURS(DestroyDevice, NULL),
    OURS(GetDeviceQueue, NULL),
    OURS(GetDeviceQueue2, NULL),
    OURS(DeviceWaitIdle, NULL),
    OURS(CreateCommandPool, NULL),
    OURS(CreateSemaphore, NULL),
    OURS(DestroySemaphore, NULL),
    OURS(SetDebugUtilsObjectNameEXT, NULL),
    OURS(QueueBeginDebugUtilsLabelEXT, NULL),
    OURS(QueueInsertDebugUtilsLabelEXT, NULL),
    OURS(QueueEndDebugUtilsLabelEXT, NULL),
    OURS(QueueSubmit, NULL),
    OURS(QueueSubmit2, NULL),
    OURS(QueuePresentKHR, NULL),
    OURS(QueueWaitIdle, NULL),
};

static PFN_vkVoidFunction ours_or(PFN_vkVoidFunction real, const char *name) {
    for (size_t i = 0; real && i < sizeof ENTRY_POINTS / sizeof *ENTRY_POINTS; i++) {
        if (strcmp(name, ENTRY_POINTS[i].name) && strcmp(name, ENTRY_POINTS[i].alias)) continue;
        if (ENTRY_POINTS[i].keep) memcpy(ENTRY_POINTS[i].keep, &real, sizeof real);
        return ENTRY_POINTS[i].function;
    }
    return real;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return ours_or(real_device_proc(device, name), name);
}

EXPORTED PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    return ours_or(real_instance_proc(instance, name), name);
}

EXPORTED PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
    return ours_or(real_physical_device_proc(instance, name), name);
}

/* The loader calls this before anything else. */
EXPORTED VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    const char *path = getenv("THREE_QUEUES_LAVAPIPE");
    void *lavapipe = path ? dlopen(path, RTLD_NOW) : NULL;
    if (!lavapipe) {
        fprintf(stderr, "three queues: %s\n", path ? dlerror() : "set THREE_QUEUES_LAVAPIPE");
        return VK_ERROR_INCOMPATIBLE_DRIVER;
    }
    real_instance_proc = dlsym(lavapipe, "vk_icdGetInstanceProcAddr");
    real_physical_device_proc = dlsym(lavapipe, "vk_icdGetPhysicalDeviceProcAddr");
    if (!real_physical_device_proc) real_physical_device_proc = real_instance_proc;
    /* From version 7 on, the loader may ask lavapipe for the functions above, and pass ours by. */
    if (*version > 6) *version = 6;
    PFN_vkNegotiateLoaderICDInterfaceVersion negotiate = dlsym(lavapipe, __func__);
    return negotiate(version);
}
