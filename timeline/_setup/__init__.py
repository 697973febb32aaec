"""Making an instance, choosing a GPU, and making a `VkDevice` on that GPU."""
