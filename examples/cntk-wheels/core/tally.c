#include "tally.h"

long long sum_of_squares(int n) {
    long long sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 1; i <= n; i++) sum += (long long)i * i;
    return sum;
}

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>

int gpu_count(void) {
    int count;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
#else
int gpu_count(void) { return -1; }
#endif
