"""Points, semaphores, fences and waiting. Sees a queue only as its timeline."""
