#pragma once
#include <cstdint>
#include <cuda_runtime.h>

__host__ __device__ inline float shrink(float value, float limit) {
    return value > limit ? value - limit : value < -limit ? value + limit : 0;
}

void launch_shrink(const float *in, float *out, int64_t count, float limit, cudaStream_t stream);
