/* A stand-in for NVIDIA's NVML library, with two GPUs. The file "on-gpu" in the working directory
 * has the pid that holds 512 MiB on the first. Pid 1 is on both, and is nobody's job. */
#include <stdint.h>
#include <stdio.h>

typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } process;
typedef struct { unsigned gpu, memory; } utilization;

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) { *device = index + 1; return 0; }
int nvmlDeviceGetName(uintptr_t device, char *name, unsigned size) { return snprintf(name, size, "Model %d", (int)device) < 0; }
int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned size) { return snprintf(uuid, size, "GPU-%d0ff-ee", (int)device) < 0; }
int nvmlDeviceGetMemoryInfo(uintptr_t device, unsigned long long *memory) { memory[0] = memory[1] = (16ULL << 30) * device; memory[2] = 0; return 0; }
int nvmlDeviceGetUtilizationRates(uintptr_t device, utilization *use) { *use = (utilization){device == 1 ? 75 : 100, 5}; return 0; }
int nvmlDeviceGetPowerUsage(uintptr_t device, unsigned *milliwatts) { *milliwatts = device == 1 ? 120500 : 300000; return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, process *all) {
    if (*count < 2) return 7;
    all[0] = (process){1, 1 << 30};
    all[1] = (process){0, 512 << 20};
    FILE *file = fopen("on-gpu", "r");
    *count = 1 + (device == 1 && file && fscanf(file, "%u", &all[1].pid) == 1);
    if (file) fclose(file);
    return 0;
}
